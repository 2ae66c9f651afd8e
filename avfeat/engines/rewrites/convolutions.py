"""Replacing a graph's convolutions by cheaper graphs with the same result."""

from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.rewrites.costs import best_plan
from avfeat.engines.rewrites.nodes import channels_first, channels_last, constant_input, fp32_constant
from avfeat.engines.rewrites.stems import paired_convolution, suits_pairing
from avfeat.engines.rewrites.tiling import tiled_convolution
from avfeat.engines.rewrites.winograd import Axis

_BETWEEN_CONVOLUTIONS = {"Add": ops.add, "Multiply": ops.multiply, "Relu": ops.relu}


def rewrite_convolutions(model: Any, bf16: bool) -> None:
    layouts = _Layouts()
    nodes = model.get_ordered_ops()[::-1]
    while nodes:
        node = nodes.pop()  # so that a replaced layer's weights are freed
        kind = node.get_type_name()
        if kind == "Convolution":
            _replace_convolution(node, layouts, bf16)
        elif kind in _BETWEEN_CONVOLUTIONS and layouts.reads_channels_last(node):
            # Bias, shortcut and ReLU stay channels-last too, so that they fuse and the transposes cancel.
            inputs = [layouts.channels_last(value) for value in node.input_values()]
            layouts.replace(node, _BETWEEN_CONVOLUTIONS[kind](*inputs))


class _Layouts:
    """The graph is channels-first, and tiled convolutions are channels-last. This remembers the values that exist in
    both layouts, so that a run of such layers transposes only at its ends."""

    def __init__(self) -> None:
        self._channels_last: dict[str, Any] = {}  # by the name of the node that gives the channels-first value

    def channels_last(self, value: Any) -> Any:
        node = value.get_node()
        if node.get_name() in self._channels_last:
            return self._channels_last[node.get_name()]
        if node.get_type_name() == "Transpose" and np.array_equal(constant_input(node, 1), [0, 4, 1, 2, 3]):
            return node.input_value(0)  # Frames arrive channels-last.
        return channels_last(value)

    def reads_channels_last(self, node: Any) -> bool:
        values = node.input_values()
        same_rank = len({len(value.shape) for value in values}) == 1
        return same_rank and any(value.get_node().get_name() in self._channels_last for value in values)

    def replace(self, node: Any, result: Any) -> None:
        """Replace `node` by `result`, which holds the same numbers channels-last."""
        usual = channels_first(result)
        node.output(0).replace(usual.output(0))
        self._channels_last[usual.get_name()] = result


def _replace_convolution(node: Any, layouts: _Layouts, bf16: bool) -> None:
    x, kernel, options = node.input_value(0), constant_input(node, 1), node.get_attributes()
    batch, _, *lengths = x.shape
    is_plain = (
        set(options["dilations"]) == {1}
        and options["auto_pad"] == "explicit"
        and options["pads_begin"] == options["pads_end"]
    )
    if kernel is None or not is_plain or len(lengths) > 3:
        return
    out_channels, in_channels, *taps = kernel.shape
    axes = tuple(Axis(*each) for each in zip(lengths, taps, options["strides"], options["pads_begin"], strict=True))
    if plan := best_plan(axes, batch, in_channels, out_channels, bf16):
        layouts.replace(node, tiled_convolution(layouts.channels_last(x), kernel, plan))
    elif bf16 and suits_pairing(kernel, axes):
        node.output(0).replace(paired_convolution(layouts.channels_last(x), kernel, axes).output(0))
    else:
        _drop_idle_taps(node, kernel, axes)


def _drop_idle_taps(node: Any, kernel: np.ndarray, axes: tuple[Axis, ...]) -> None:
    """Along an axis of length 1, as time is in ResNet3D's last stage, all taps but one meet only padding."""
    taps, padding = [], []
    for axis in axes:
        is_single = axis.length == 1 and axis.outputs == 1
        taps.append(slice(axis.padding, axis.padding + 1) if is_single else slice(None))
        padding.append(0 if is_single else axis.padding)
    smaller = kernel[(slice(None), slice(None), *taps)]
    if 0 < smaller.size < kernel.size:
        strides, dilations = [axis.stride for axis in axes], [1] * len(axes)
        replacement = ops.convolution(node.input_value(0), fp32_constant(smaller), strides, padding, padding, dilations)
        node.output(0).replace(replacement.output(0))
