"""Winograd's minimal filtering (Lavin and Gray, 2016) along one axis of a convolution.

Computed directly, m outputs of a kernel of r taps take m * r multiplications. But a convolution is a product of two
polynomials, and m + r - 1 *points* fix that product. So cut the outputs into *tiles* of m, and for each tile:

1. transform the m + r - 1 inputs that it reads into as many points;
2. multiply each point by the kernel's own point, which is computed once, beforehand;
3. transform the products back into the m outputs.

Only step 2 grows with both the input and the output channels, so a wide layer gains nearly m * r / (m + r - 1) for each
axis that is tiled. The other axes stay *direct*. Larger tiles gain more, and lose more to rounding.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Matrices(NamedTuple):
    inputs: np.ndarray  # (points, inputs of a tile): the paper's B'
    kernel: np.ndarray  # (points, taps): G
    outputs: np.ndarray  # (outputs of a tile, points): A'


@dataclass(frozen=True)
class Axis:
    """One axis of a convolution: time, height or width."""

    length: int  # of the input
    taps: int  # r, the kernel's length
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
        """On a direct axis, each output counts as a tile."""
        return -(-self.outputs // (self.tile or 1))

    @property
    def pointwise(self) -> bool:
        """Does each output read only the input at its own position?"""
        return (self.taps, self.stride, self.padding) == (1, 1, 0)

    def reads(self) -> np.ndarray:
        """(inputs of a tile, tiles): the input's position, or -1 in the padding."""
        if not self.tile:
            return np.arange(self.length)[None]
        if self.tiles == 1:  # The padding is left out, here and in the matrix.
            return np.arange(self.length)[:, None]
        return _positions(size=self.points, step=self.tile, tiles=self.tiles, start=-self.padding, length=self.length)

    def writes(self) -> np.ndarray:
        """(outputs of a tile, tiles): the output's position, or -1 past its end."""
        size = self.tile or 1
        return _positions(size=size, step=size, tiles=self.tiles, start=0, length=self.outputs)

    def matrices(self) -> Matrices:
        # The points are the tangents of equal angles, which lose far less to rounding than the usual 0, 1, 2, 1/2.
        angles = np.pi * np.arange(self.points)[:, None] / self.points

        def evaluation(size: int) -> np.ndarray:
            """(points, size): evaluates a polynomial of `size` coefficients. Sines and cosines allow for tan 90°."""
            powers = np.arange(size)
            return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

        inputs = np.linalg.inv(evaluation(self.points)).T
        if self.tiles == 1:
            inputs = inputs[:, self.padding : self.padding + self.length]
        return Matrices(inputs=inputs, kernel=evaluation(self.taps), outputs=evaluation(self.tile).T)


@dataclass(frozen=True)
class Plan:
    """How to compute one convolution."""

    axes: tuple[Axis, ...]
    samples: int  # how many of the batch to take at a time; fewer stay in the cache, and more share the weights
    bf16: bool = False  # for the multiplications of step 2; the transforms are always in fp32

    @property
    def tiled(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.tile]

    @property
    def direct(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.tile]

    @property
    def pointwise(self) -> bool:
        """Is step 2 a plain matrix product? Otherwise each point needs a convolution along the direct axes."""
        return all(axis.pointwise for axis in self.direct)


def _positions(size: int, step: int, tiles: int, start: int, length: int) -> np.ndarray:
    positions = start + np.arange(size)[:, None] + step * np.arange(tiles)
    return np.where((positions >= 0) & (positions < length), positions, -1)
