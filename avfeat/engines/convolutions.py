"""Cheaper graphs for one convolution, each with the same result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.nodes import channels_first, channels_last, constant, floats, reshape
from avfeat.engines.winograd import Axis


def plain_axes(node: Any) -> list[Axis] | None:
    """None unless the convolution is of the usual kind."""
    options, (_, _, *lengths) = node.get_attributes(), node.get_input_shape(0)
    plain = set(options["dilations"]) == {1} and options["pads_begin"] == options["pads_end"]
    if not plain or len(lengths) > 3 or options["auto_pad"] != "explicit" or constant(node, 1) is None:
        return None
    _, _, *taps = node.get_input_shape(1)
    return [Axis(*each) for each in zip(lengths, taps, options["strides"], options["pads_begin"], strict=True)]


def winograd(x: Any, kernel: Any, axes: Sequence[Axis], together: int) -> Any:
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
        weights = [floats(kernel.reshape(points, after, before))]
    else:  # With one direct axis, the tiles serve as a second, which gives the convolution's loops more to work on.
        weights = [floats(own[:, :, None] if len(direct) == 1 else own) for own in kernel]
    reads, writes = (
        _tiling(together, axes, tables) for tables in zip(*((a.reads(), a.writes()) for a in axes), strict=True)
    )

    def convolve(x: Any) -> Any:
        """Transform the tiles, multiply each point by its own weights, transform back."""
        x = _transform(_take(x, reads), inward)
        if pointwise:
            x = ops.matmul(reshape(x, [points, -1, before]), weights[0], False, True)
        else:
            x = reshape(x, [*[points] * (len(direct) == 1), -1, *(axis.length for axis in direct), before])
            left = [Axis(1, 1, 1, 0), *direct][-2:]
            x = ops.concat(
                [_convolve(*pair, left) for pair in zip(ops.split(x, 0, points).outputs(), weights, strict=True)],
                0,
            )
        x = _take(reshape(_transform(x, outward), [-1, after]), np.argsort(writes)[np.count_nonzero(writes < 0) :])
        return reshape(x, [together, *(axis.outputs for axis in axes), after])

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
        x = ops.matmul(floats(matrix), reshape(x, [done, matrix.shape[1], -1]), False, False)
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
        reshape(x, [count // run, -1]), np.where(rows < 0, count, rows)[::run].astype(np.int32) // np.int32(run), 0
    )


def _convolve(x: Any, kernel: Any, axes: Sequence[Axis]) -> Any:
    strides, padding = [axis.stride for axis in axes], [axis.padding for axis in axes]
    return channels_last(ops.convolution(channels_first(x), kernel, strides, padding, padding, [1, 1]))


def drop_idle_taps(node: Any) -> None:
    """Along an axis of length 1, as time is in ResNet3D's last stage, only one tap ever meets data."""
    options, kernel, lengths = node.get_attributes(), constant(node, 1), list(node.get_input_shape(0))[2:]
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
            node.input_value(0), floats(kernel[..., *taps]), options["strides"], *pads, options["dilations"]
        )
        node.output(0).replace(smaller.output(0))
