"""Exact rewrites of an OpenVINO graph with fixed shapes, chosen by each layer's shape and not by the network's name."""

from typing import Any

import numpy as np
import openvino.opset13 as ops
from openvino.utils.node_factory import NodeFactory

from avfeat.engines.convolutions import drop_idle_taps, plain_axes, winograd
from avfeat.engines.nodes import channels_first, channels_last, constant, floats, reshape
from avfeat.engines.winograd import best_tiles

_ELEMENTWISE = ("Add", "Multiply", "Relu", "Gelu", "Swish")


def rewrite(model: Any) -> None:
    layouts = _ChannelsLast()
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind == "Convolution":
            _replace_convolution(node, layouts)
        elif kind in ("Add", "Multiply", "Relu") and layouts.follows(node):
            # Bias, shortcut and ReLU stay channels-last too, so that they fuse and the transposes cancel.
            layouts.replace(node, getattr(ops, kind.lower())(*map(layouts.of, node.input_values())))
        elif kind == "STFT":
            _replace_stft(node)
        elif kind == "Gather":
            _pick_token_early(node, model)
    model.validate_nodes_and_infer_types()


class _ChannelsLast:
    """Remembers which (batch, channels, ...) tensors also exist as (batch, ..., channels)."""

    def __init__(self) -> None:
        self._twins: dict[str, Any] = {}

    def of(self, value: Any) -> Any:
        node = value.get_node()
        if node.get_type_name() == "Transpose" and np.array_equal(constant(node, 1), [0, 4, 1, 2, 3]):
            return node.input_value(0)
        return self._twins.get(node.get_name()) or channels_last(value)

    def follows(self, node: Any) -> bool:
        values = node.input_values()
        return any(v.get_node().get_name() in self._twins for v in values) and len({len(v.shape) for v in values}) == 1

    def replace(self, node: Any, twin: Any) -> None:
        usual = channels_first(twin)
        node.output(0).replace(usual.output(0))
        self._twins[usual.get_name()] = twin


def _replace_convolution(node: Any, layouts: _ChannelsLast) -> None:
    x, kernel, axes = node.input_value(0), constant(node, 1), plain_axes(node)
    if axes and (plan := best_tiles(axes, x.shape[0], kernel.shape[1], len(kernel))):
        layouts.replace(node, winograd(layouts.of(x), kernel, *plan))
    else:
        drop_idle_taps(node)


def _replace_stft(node: Any) -> None:
    """OpenVINO's STFT takes 6 s for one Whisper window; gathering the frames for its RDFT takes milliseconds."""
    signal, (window, size, hop) = node.input_value(0), (constant(node, place) for place in (1, 2, 3))
    if window is None or size is None or hop is None or len(window) != size or len(signal.shape) != 2:
        return
    starts = np.arange(0, signal.shape[1] - size + 1, hop)
    frames = ops.gather(signal, (starts[:, None] + np.arange(size)).astype(np.int32), 1)
    if size & (size - 1):  # Its RDFT is fast only at powers of two.
        basis = np.fft.rfft(np.diag(window.astype(float))).view(float)
        spectrum = reshape(ops.matmul(frames, floats(basis), False, False), [signal.shape[0], len(starts), -1, 2])
    else:
        spectrum = ops.rdft(ops.multiply(frames, floats(window)), [2])
    node.output(0).replace(
        (ops.transpose(spectrum, [0, 2, 1, 3]) if node.get_attributes()["transpose_frames"] else spectrum).output(0)
    )


def _pick_token_early(node: Any, model: Any) -> None:
    """Where one of (batch, tokens, width) is kept, the layers since tokens last mixed need compute no other."""
    index, axis = constant(node, 1), constant(node, 2)
    if index is None or index.ndim or axis != 1 or len(node.get_input_shape(0)) != 3:
        return
    narrowed = {node.get_name()}  # the layers whose other tokens nothing reads
    for each in reversed(model.get_ordered_ops()):
        if (
            _inputs_by_token(each)
            and {use.get_node().get_name() for use in each.output(0).get_target_inputs()} <= narrowed
        ):
            narrowed.add(each.get_name())
    picked: dict[str, Any] = {}

    def pick(value: Any) -> Any:
        source = value.get_node()
        if len(value.shape) < 2 or list(value.shape)[-2] == 1:  # It is broadcast.
            return value
        if (name := source.get_name()) not in narrowed:
            return ops.gather(value, index[None], -2).output(0)
        if name not in picked:
            inputs, count = source.input_values(), _inputs_by_token(source)
            picked[name] = _copy(source, [*map(pick, inputs[:count]), *inputs[count:]])
        return picked[name]

    node.output(0).replace(reshape(pick(node.input_value(0)), list(node.shape)).output(0))


def _inputs_by_token(node: Any) -> int:
    """How many of a layer's first inputs it reads a token at a time; 0 if it may mix tokens."""
    kind = node.get_type_name()
    if kind == "MatMul":
        return int(not node.get_attributes()["transpose_a"] and len(node.get_input_shape(1)) == 2)
    if kind == "MVN":
        return int(any(np.array_equal(constant(node, 1), [last]) for last in (-1, len(node.shape) - 1)))
    return node.get_input_size() if kind in _ELEMENTWISE else 0


def _copy(node: Any, inputs: list[Any]) -> Any:
    return NodeFactory("opset13").create(node.get_type_name(), inputs, node.get_attributes()).output(0)
