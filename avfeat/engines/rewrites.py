"""Exact rewrites of an OpenVINO graph with fixed shapes, chosen by each layer's shape and not by the network's name."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.winograd import Axis, best_tiles


def rewrite(model: Any) -> None:
    layouts = _ChannelsLast()
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind == "Convolution" and (plan := _plan(node)):
            layouts.replace(node, _winograd(layouts.of(node.input_value(0)), _constant(node, 1), *plan))
        elif kind == "Convolution":
            _drop_idle_taps(node)
        elif kind in ("Add", "Multiply", "Relu") and layouts.follows(node):
            # Bias, shortcut and ReLU stay channels-last too, so that they fuse and the transposes cancel.
            layouts.replace(node, getattr(ops, kind.lower())(*map(layouts.of, node.input_values())))
        elif kind == "STFT":
            _replace_stft(node)
    model.validate_nodes_and_infer_types()


class _ChannelsLast:
    """Remembers which (batch, channels, ...) tensors also exist as (batch, ..., channels)."""

    def __init__(self) -> None:
        self._twins: dict[str, Any] = {}

    def of(self, value: Any) -> Any:
        node = value.get_node()
        if node.get_type_name() == "Transpose" and np.array_equal(_constant(node, 1), [0, 4, 1, 2, 3]):
            return node.input_value(0)
        return self._twins.get(node.get_name()) or _channels_last(value)

    def follows(self, node: Any) -> bool:
        values = node.input_values()
        return any(v.get_node().get_name() in self._twins for v in values) and len({len(v.shape) for v in values}) == 1

    def replace(self, node: Any, twin: Any) -> None:
        usual = _channels_first(twin)
        node.output(0).replace(usual.output(0))
        self._twins[usual.get_name()] = twin


def _plan(node: Any) -> tuple[list[Axis], int] | None:
    options, (batch, before, *lengths) = node.get_attributes(), node.get_input_shape(0)
    plain = set(options["dilations"]) == {1} and options["pads_begin"] == options["pads_end"]
    if not plain or len(lengths) > 3 or options["auto_pad"] != "explicit" or _constant(node, 1) is None:
        return None
    after, _, *taps = node.get_input_shape(1)
    axes = [Axis(*each) for each in zip(lengths, taps, options["strides"], options["pads_begin"], strict=True)]
    return best_tiles(axes, batch, before, after)


def _winograd(x: Any, kernel: Any, axes: Sequence[Axis], together: int) -> Any:
    """A convolution of channels-last `x`, on `together` samples at a time."""
    tiled = [place for place, axis in enumerate(axes) if axis.tile]
    direct = [axis for axis in axes if not axis.tile]
    inward, of_kernel, outward = zip(*(axes[place].matrices() for place in tiled), strict=True)
    after, before = kernel.shape[:2]
    kernel = np.moveaxis(kernel, [2 + place for place in tiled], range(len(tiled)))
    for number, matrix in enumerate(of_kernel):
        kernel = matrix.astype(np.float32) @ kernel.reshape(
            math.prod(map(len, of_kernel[:number])), matrix.shape[1], -1
        )
    kernel = kernel.reshape(-1, after, before, *(axis.taps for axis in direct))
    points = len(kernel)
    if pointwise := all(axis.pointwise for axis in direct):
        weights = [_floats(kernel.reshape(points, after, before))]
    else:  # With one direct axis, the tiles serve as a second, which gives the convolution's loops more to work on.
        weights = [_floats(own[:, :, None] if len(direct) == 1 else own) for own in kernel]
    reads, writes = (
        _tiling(together, axes, tables) for tables in zip(*((a.reads(), a.writes()) for a in axes), strict=True)
    )

    def convolve(x: Any) -> Any:
        """Transform the tiles, multiply each point by its own weights, transform back."""
        x = _transform(_take(x, reads), inward)
        if pointwise:
            x = ops.matmul(_reshape(x, [points, -1, before]), weights[0], False, True)
        else:
            x = _reshape(x, [*[points] * (len(direct) == 1), -1, *(axis.length for axis in direct), before])
            left = [Axis(1, 1, 1, 0), *direct][-2:]
            x = ops.concat(
                [_convolve(*pair, left) for pair in zip(ops.split(x, 0, points).outputs(), weights, strict=True)], 0
            )
        x = _take(_reshape(_transform(x, outward), [-1, after]), np.argsort(writes)[np.count_nonzero(writes < 0) :])
        return _reshape(x, [together, *(axis.outputs for axis in axes), after])

    parts = x.shape[0] // together
    return convolve(x) if parts == 1 else ops.concat([convolve(part) for part in ops.split(x, 0, parts).outputs()], 0)


def _tiling(batch: int, axes: Sequence[Axis], tables: Sequence[np.ndarray]) -> np.ndarray:
    """For each row in the order (places in a tile, batch, tiles, direct axes), its number in the plain order, or -1."""
    rows = np.arange(batch * math.prod(sizes := [table.max() + 1 for table in tables])).reshape(batch, *sizes)
    rows = np.pad(rows, [(0, 0)] + [(0, 1)] * len(axes), constant_values=-1)
    for place, table in reversed(list(enumerate(tables))):
        rows = rows.take(table, 1 + place)
    tiled_first = sorted(range(len(axes)), key=lambda place: not axes[place].tile)
    return rows.transpose(*range(1, 2 * len(axes), 2), 0, *(2 * place + 2 for place in tiled_first)).ravel()


def _transform(x: Any, matrices: Sequence[np.ndarray]) -> Any:
    """Multiply each of the leading dimensions by its matrix."""
    done = 1
    for matrix in matrices:
        x = ops.matmul(_floats(matrix), _reshape(x, [done, matrix.shape[1], -1]), False, False)
        done *= len(matrix)
    return x


def _take(x: Any, rows: np.ndarray) -> Any:
    """The rows of channels that `rows` names; zeros for -1, as OpenVINO gives for an index out of range."""
    count = math.prod(list(x.shape)[:-1])
    if np.array_equal(rows, np.arange(count)):
        return x
    run = np.gcd.reduce([count, len(rows), *np.flatnonzero(np.diff(rows) != (rows[1:] >= 0)) + 1, *rows[:1].clip(0)])
    run = run if not (rows[::run].clip(0) % run).any() else 1  # Rows that stay together are copied together.
    return ops.gather(
        _reshape(x, [count // run, -1]), np.where(rows < 0, count, rows)[::run].astype(np.int32) // np.int32(run), 0
    )


def _convolve(x: Any, kernel: Any, axes: Sequence[Axis]) -> Any:
    strides, padding = [axis.stride for axis in axes], [axis.padding for axis in axes]
    return _channels_last(ops.convolution(_channels_first(x), kernel, strides, padding, padding, [1, 1]))


def _channels_last(x: Any) -> Any:
    """OpenVINO's convolutions hold their data channels-last already. It notices, and moves nothing, only if the
    transpose comes with a reshape that joins or parts exactly two dimensions."""
    batch, channels, *sizes = x.shape
    x = _reshape(x, [batch, channels, *sizes[:-2], -1])
    return _reshape(ops.transpose(x, [0, *range(2, len(x.shape)), 1]), [batch, *sizes, channels])


def _channels_first(x: Any) -> Any:
    batch, *sizes, channels = x.shape
    x = _reshape(x, [batch, *sizes[:-2], -1, channels])
    return _reshape(ops.transpose(x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)]), [batch, channels, *sizes])


def _drop_idle_taps(node: Any) -> None:
    """Along an axis of length 1, as time is in ResNet3D's last stage, only one tap ever meets data."""
    options, kernel, lengths = node.get_attributes(), _constant(node, 1), list(node.get_input_shape(0))[2:]
    lone = [
        length == outputs == 1 and pad > 0
        for length, outputs, pad in zip(lengths, list(node.shape)[2:], options["pads_begin"], strict=True)
    ]
    if kernel is not None and any(lone) and set(options["dilations"]) == {1} and options["auto_pad"] == "explicit":
        taps = [
            slice(pad, pad + 1) if cut else slice(None) for cut, pad in zip(lone, options["pads_begin"], strict=True)
        ]
        pads = [np.where(lone, 0, options[side]).tolist() for side in ("pads_begin", "pads_end")]
        smaller = ops.convolution(
            node.input_value(0), _floats(kernel[..., *taps]), options["strides"], *pads, options["dilations"]
        )
        node.output(0).replace(smaller.output(0))


def _replace_stft(node: Any) -> None:
    """OpenVINO's STFT takes 6 s for one Whisper window; gathering the frames for its RDFT takes milliseconds."""
    signal, (window, size, hop) = node.input_value(0), (_constant(node, place) for place in (1, 2, 3))
    if window is None or size is None or hop is None or len(window) != size or len(signal.shape) != 2:
        return
    starts = np.arange(0, signal.shape[1] - size + 1, hop)
    frames = ops.gather(signal, (starts[:, None] + np.arange(size)).astype(np.int32), 1)
    spectrum = ops.rdft(ops.multiply(frames, _floats(window)), [2])
    node.output(0).replace(
        (ops.transpose(spectrum, [0, 2, 1, 3]) if node.get_attributes()["transpose_frames"] else spectrum).output(0)
    )


def _constant(node: Any, place: int) -> Any:
    source = node.input_value(place).get_node()
    return source.get_data() if source.get_type_name() == "Constant" else None


def _floats(array: np.ndarray) -> Any:
    return ops.constant(np.ascontiguousarray(array, np.float32))


def _reshape(x: Any, shape: Sequence[int]) -> Any:
    return ops.reshape(x, list(shape), False)
