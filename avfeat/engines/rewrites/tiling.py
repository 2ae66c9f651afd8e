"""The graph that computes one convolution by Winograd's method. `winograd` explains the method and its words.

Data is channels-last, so it is a list of *rows*: one vector of channels for each sample and position. Cutting it into
tiles only copies rows, and each transform is a small matrix times a very wide one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.rewrites.nodes import (
    BF16,
    FP32,
    bf16_constant,
    channels_first,
    channels_last,
    fp32_constant,
    keep_fp32,
    reshape,
)
from avfeat.engines.rewrites.winograd import Axis, Plan

_SINGLE = Axis(length=1, taps=1, stride=1, padding=0)


def tiled_convolution(x: Any, kernel: np.ndarray, plan: Plan) -> Any:
    """From (batch, *lengths, in channels) to (batch, *outputs, out channels). `kernel` is (out, in, *taps)."""
    out_channels, in_channels = kernel.shape[:2]
    matrices = [axis.matrices() for axis in plan.tiled]
    weights = _weights(_transformed_kernel(kernel, plan), plan)
    input_rows = _rows_in_tile_order(plan, [axis.reads() for axis in plan.axes])
    written = _rows_in_tile_order(plan, [axis.writes() for axis in plan.axes])
    output_rows = np.argsort(written)[np.count_nonzero(written < 0) :]  # back to plain order, less what overhangs

    def convolve(samples: Any) -> Any:
        points = _transform(_take_rows(samples, input_rows), [each.inputs for each in matrices])
        if plan.bf16:
            products = ops.convert(_multiply(ops.convert(points, BF16), weights, plan, in_channels), FP32)
        else:
            products = _multiply(points, weights, plan, in_channels)
        tiles = _transform(products, [each.outputs for each in matrices])
        rows = _take_rows(reshape(tiles, [-1, out_channels]), output_rows)
        return reshape(rows, [plan.samples, *(axis.outputs for axis in plan.axes), out_channels])

    parts = x.shape[0] // plan.samples
    if parts == 1:
        return convolve(x)
    return ops.concat([convolve(part) for part in ops.split(x, 0, parts).outputs()], 0)


def _transformed_kernel(kernel: np.ndarray, plan: Plan) -> np.ndarray:
    """From (out, in, *taps) to (points, out, in, *taps of the direct axes)."""
    channels = kernel.shape[:2]
    tiled_dimensions = [2 + position for position, axis in enumerate(plan.axes) if axis.tile]
    kernel = np.moveaxis(kernel, tiled_dimensions, range(len(tiled_dimensions)))
    points = 1
    for axis in plan.tiled:
        kernel = axis.matrices().kernel.astype(np.float32) @ kernel.reshape(points, axis.taps, -1)
        points *= axis.points
    return kernel.reshape(points, *channels, *(axis.taps for axis in plan.direct))


def _weights(kernel: np.ndarray, plan: Plan) -> list[Any]:
    """One stack of matrices for all points, or else a two-dimensional kernel for each."""
    constant = bf16_constant if plan.bf16 else fp32_constant
    if plan.pointwise:
        return [constant(kernel.reshape(kernel.shape[:3]))]
    if len(plan.direct) == 1:
        kernel = kernel[:, :, :, None]
    return [constant(own) for own in kernel]


def _multiply(x: Any, weights: list[Any], plan: Plan, channels: int) -> Any:
    """Multiply each point by its own weights. The points lead, in `x` and in the result."""
    points = math.prod(axis.points for axis in plan.tiled)
    if plan.pointwise:
        product = ops.matmul(reshape(x, [points, -1, channels]), weights[0], False, True)
        return product if plan.bf16 else keep_fp32(product)
    if len(plan.direct) == 1:
        # The tiles serve as a second axis, which gives the convolution's loops more to work on.
        axes, x = [_SINGLE, *plan.direct], reshape(x, [points, -1, plan.direct[0].length, channels])
    else:
        axes, x = plan.direct, reshape(x, [-1, *(axis.length for axis in plan.direct), channels])
    strides, padding = [axis.stride for axis in axes], [axis.padding for axis in axes]
    products = []
    for point, kernel in zip(ops.split(x, 0, points).outputs(), weights, strict=True):
        product = ops.convolution(channels_first(point), kernel, strides, padding, padding, [1, 1])
        products.append(channels_last(product if plan.bf16 else keep_fp32(product)))
    return ops.concat(products, 0)


def _transform(x: Any, matrices: Sequence[np.ndarray]) -> Any:
    """Multiply the first dimension by the first matrix, the second by the second, and so on."""
    done = 1
    for matrix in matrices:
        x = keep_fp32(ops.matmul(fp32_constant(matrix), reshape(x, [done, matrix.shape[1], -1]), False, False))
        done *= len(matrix)
    return x


def _rows_in_tile_order(plan: Plan, positions: Sequence[np.ndarray]) -> np.ndarray:
    """The rows' numbers, ordered as (place in a tile, sample, tile, direct axes); -1 where there is no row.

    `positions` holds a (places in a tile, tiles) table for each axis.
    """
    lengths = [table.max() + 1 for table in positions]
    rows = np.arange(plan.samples * math.prod(lengths)).reshape(plan.samples, *lengths)
    rows = np.pad(rows, [(0, 0)] + [(0, 1)] * len(lengths), constant_values=-1)  # so that position -1 gives -1
    for number in reversed(range(len(lengths))):
        rows = rows.take(positions[number], axis=1 + number)
    # Now the dimensions are the sample, then a place and a tile for each axis.
    places = [1 + 2 * number for number in range(len(lengths))]
    tiled_first = sorted(range(len(lengths)), key=lambda number: not plan.axes[number].tile)
    return rows.transpose(*places, 0, *(2 + 2 * number for number in tiled_first)).ravel()


def _take_rows(x: Any, rows: np.ndarray) -> Any:
    """The rows that `rows` names. For -1 it gives zeros, as OpenVINO does for any index out of range."""
    count = math.prod(list(x.shape)[:-1])
    if np.array_equal(rows, np.arange(count)):
        return x
    block = _block_length(rows, count)
    blocks = np.where(rows < 0, count, rows)[::block] // block
    return ops.gather(reshape(x, [count // block, -1]), blocks.astype(np.int32), 0)


def _block_length(rows: np.ndarray, count: int) -> int:
    """The length of the blocks of neighbouring rows that always move together, and so can be copied as one."""
    expected_steps = np.where(rows[1:] >= 0, 1, 0)  # to the next row, or from one -1 to another
    breaks = np.flatnonzero(np.diff(rows) != expected_steps) + 1
    length = int(np.gcd.reduce([count, len(rows), *breaks, max(rows[0], 0)]))
    aligned = not (rows[::length].clip(0) % length).any()
    return length if aligned else 1
