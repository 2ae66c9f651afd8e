"""Choosing each convolution's tiles, by an estimate of the time that each choice would take."""

import math
from dataclasses import replace
from functools import cache
from itertools import product

from avfeat.engines.rewrites.winograd import Axis, Plan

# The most points on an axis when one, two or three axes are tiled. The axes' rounding errors multiply.
_MAX_POINTS_FP32 = 14, 10, 10
_MAX_POINTS_BF16 = 8, 6, 4
_MAX_CONVOLUTIONS = 16  # in place of one
_MAX_WEIGHTS = 52e6  # in one layer, transformed; more would take longer to load than a short job gains
_WORTH_IT = 0.85  # Tiles must cost less than this share of the direct convolution.

# Seconds on one core. Only the ratios matter; they were fitted on AVX2 and hold on AVX-512.
_MULTIPLY_ADD = 1 / 47e9
_FETCH_WEIGHT = 4 / 7e9  # from main memory
_MOVE_IN_CACHE = 4 / 9e9  # reading or writing one number
_MOVE_PAST_CACHE = 4 / 6e9
_CALL = 1e-4  # one more convolution in the graph, which must also be loaded
_CACHE_NUMBERS = 1.5e6
_FULL_ROW = 5  # A convolution with fewer outputs in a row leaves registers idle.
_BF16_GAIN = 2  # in multiplying and in fetching weights


@cache  # A network repeats its layers' shapes.
def best_plan(axes: tuple[Axis, ...], batch: int, in_channels: int, out_channels: int, bf16: bool) -> Plan | None:
    """The cheapest tiles for a convolution, or None if it is best left direct. `bf16` says whether that is allowed."""

    def cost(plan: Plan) -> float:
        return _seconds_per_sample(plan, in_channels, out_channels)

    plans = (
        Plan(tiled_axes, samples, half)
        for tiled_axes in product(*map(_tile_choices, axes))
        for samples in sorted({1, batch})
        for half in sorted({False, bf16})
    )
    best = min(filter(_is_allowed, plans), key=cost, default=None)
    if best and cost(best) < _WORTH_IT * cost(Plan(axes, batch, bf16)):
        return best
    return None


def _tile_choices(axis: Axis) -> list[Axis]:
    if axis.stride > 1 or axis.taps == 1:
        return [axis]
    largest = min(_MAX_POINTS_FP32[0] - axis.taps + 1, axis.outputs)
    return [axis, *(replace(axis, tile=tile) for tile in range(2, largest + 1))]


def _is_allowed(plan: Plan) -> bool:
    points = [axis.points for axis in plan.tiled]
    if not points:
        return False
    limits = _MAX_POINTS_BF16 if plan.bf16 else _MAX_POINTS_FP32
    return max(points) <= limits[len(points) - 1] and (plan.pointwise or math.prod(points) <= _MAX_CONVOLUTIONS)


def _seconds_per_sample(plan: Plan, in_channels: int, out_channels: int) -> float:
    points = math.prod(axis.points for axis in plan.axes)
    tiles = math.prod(axis.tiles for axis in plan.axes)
    direct_taps = math.prod(min(axis.taps, axis.length) for axis in plan.direct)
    weights = points * direct_taps * in_channels * out_channels
    slowdown = 1 if plan.pointwise else max(_FULL_ROW / plan.direct[-1].outputs, 1)
    seconds = weights * (tiles * slowdown * _MULTIPLY_ADD + _FETCH_WEIGHT / plan.samples)
    if plan.bf16:
        seconds /= _BF16_GAIN
    if not plan.tiled:
        return seconds
    if weights > _MAX_WEIGHTS:
        return math.inf
    if not plan.pointwise:
        seconds += _CALL * points / plan.samples
    strides = math.prod(axis.stride for axis in plan.direct)
    seconds += _transform_seconds(plan, in_channels * tiles * strides, [len(axis.reads()) for axis in plan.tiled])
    return seconds + _transform_seconds(plan, out_channels * tiles, [axis.tile for axis in plan.tiled])


def _transform_seconds(plan: Plan, tiles: int, sizes: list[int]) -> float:
    """To turn `tiles` tiles, whose sides are `sizes`, into points or back. Memory bounds it, so only moves count."""
    points = math.prod(axis.points for axis in plan.axes)
    numbers = float(tiles * math.prod(sizes))
    already_in_order = plan.samples == 1 and plan.tiled == [plan.axes[0]] and plan.axes[0].tiles == 1
    moves = 0.0 if already_in_order else numbers
    for axis, size in zip(plan.tiled, sizes, strict=True):
        transformed = numbers * axis.points / size
        moves += numbers + transformed
        numbers = transformed
    if plan.bf16:
        moves += numbers  # converting
    fits_cache = plan.samples * tiles * points <= _CACHE_NUMBERS
    return moves * (_MOVE_IN_CACHE if fits_cache else _MOVE_PAST_CACHE)
