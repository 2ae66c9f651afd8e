"""Winograd's minimal filtering (Lavin and Gray, 2016): its matrices, and which layers it makes faster.

Along one axis, m outputs of a kernel of r taps take m + r - 1 multiplications instead of m * r. Each axis of a
convolution may be treated so, or left direct.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

_MOST_POINTS = 14, 10, 10  # on an axis, when one, two or three are transformed: rounding errors multiply

# The cost model, in seconds on one core. Only the ratios matter; they were fitted on AVX2 and hold on AVX-512.
_MULTIPLY = 1 / 47e9  # a multiply-add
_MOVE = 4 / 9e9, 4 / 6e9  # reading or writing a number, within the cache and past it
_CACHE_NUMBERS = 1.5e6
_FETCH = 4 / 7e9  # a weight, from main memory
_CALL = 1e-4  # one more convolution in the graph, which must also be loaded
_MOST_CONVOLUTIONS = 16
_FULL_ROW = 5  # A convolution with fewer outputs in a row leaves registers idle.
_MOST_WEIGHTS = 52e6  # in one layer, transformed; more would cost more to load than a short job gains
_WORTH = 0.85


@dataclass(frozen=True)
class Axis:
    length: int  # of the input
    taps: int
    stride: int
    padding: int
    tile: int = 0  # m; 0 leaves the axis direct

    @property
    def outputs(self) -> int:
        return (self.length + 2 * self.padding - self.taps) // self.stride + 1

    @property
    def points(self) -> int:
        return self.tile + self.taps - 1 if self.tile else 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // (self.tile or 1))

    @property
    def pointwise(self) -> bool:
        return (self.taps, self.stride, self.padding) == (1, 1, 0)

    def reads(self) -> np.ndarray:
        """(places in a tile, tiles): the input's position, or -1 in the padding. A lone tile leaves its padding out."""
        if self.tiles == 1 and self.tile:
            return np.arange(self.length)[:, None]
        return (
            _positions(self.points, self.tile, self.tiles, self.padding, self.length)
            if self.tile
            else np.arange(self.length)[None]
        )

    def writes(self) -> np.ndarray:
        """(places in a tile, tiles): the output's position, or -1 past its end."""
        return _positions(self.tile or 1, self.tile or 1, self.tiles, 0, self.outputs)

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What multiplies a tile of input, the kernel, and their product: the paper's B', G and A'."""

        # Points at equal angles on the projective line lose far less to rounding than the usual 0, 1, 2, 1/2.
        angles = np.pi * np.arange(self.points)[:, None] / self.points

        def evaluate(size: int) -> np.ndarray:
            return np.sin(angles) ** np.arange(size) * np.cos(angles) ** np.arange(size)[::-1]

        inward = np.linalg.inv(evaluate(self.points)).T
        inward = inward[:, self.padding : self.padding + self.length] if self.tiles == 1 else inward
        return inward, evaluate(self.taps), evaluate(self.tile).T


def _positions(size: int, step: int, tiles: int, padding: int, length: int) -> np.ndarray:
    positions = np.arange(size)[:, None] + step * np.arange(tiles) - padding
    return np.where((positions >= 0) & (positions < length), positions, -1)


def best_tiles(axes: Sequence[Axis], batch: int, before: int, after: int) -> tuple[list[Axis], int] | None:
    """The cheapest tiles for a convolution from `before` channels to `after`, and how many samples to take at a time.

    None if it is best left as it is.
    """

    def choices(axis: Axis) -> list[Axis]:
        most = min(_MOST_POINTS[0] - axis.taps + 1, axis.outputs) if axis.stride == 1 and axis.taps > 1 else 0
        return [replace(axis, tile=tile) for tile in (0, *range(2, most + 1))]

    plans = [(list(tiles), together) for tiles in product(*map(choices, axes)) for together in {1, batch}]
    best = min(plans, key=lambda plan: _cost(plan[0], plan[1], before, after))
    return best if _cost(best[0], best[1], before, after) < _WORTH * _cost(axes, batch, before, after) else None


def _cost(axes: Sequence[Axis], batch: int, before: int, after: int) -> float:
    """Seconds a sample."""
    tiled, direct = [axis for axis in axes if axis.tile], [axis for axis in axes if not axis.tile]
    points, rows = math.prod(axis.points for axis in axes), math.prod(axis.tiles for axis in axes)
    weights = points * math.prod(min(axis.taps, axis.length) for axis in direct) * before * after
    separate = not all(axis.pointwise for axis in direct)
    idle = max(_FULL_ROW / direct[-1].outputs, 1) if separate else 1
    cost = weights * (rows * idle * _MULTIPLY + _FETCH / batch)
    if not tiled:
        return cost
    if weights > _MOST_WEIGHTS or max(axis.points for axis in tiled) > _MOST_POINTS[len(tiled) - 1]:
        return math.inf
    if separate and points > _MOST_CONVOLUTIONS:
        return math.inf
    cost += _CALL * points / batch * separate
    gathers = batch > 1 or tiled != [axes[0]] or axes[0].tiles > 1
    for numbers, places in (
        (before * rows * math.prod(axis.stride for axis in direct), [len(axis.reads()) for axis in tiled]),
        (after * rows, [axis.tile for axis in tiled]),
    ):
        move, count = _MOVE[batch * numbers * points > _CACHE_NUMBERS], float(numbers * math.prod(places))
        cost += count * move * gathers
        for axis, size in zip(tiled, places, strict=True):
            cost += (count + (count := count * axis.points / size)) * move
    return cost
