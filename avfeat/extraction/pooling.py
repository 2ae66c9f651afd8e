"""From a network's outputs to one row per clip, in two steps.

As each input comes back from the network, its outputs are averaged into a few *units*, so that little is held in
memory. Once the video's length is known, each clip's row is a weighted mean of units.
"""

from dataclasses import dataclass

import numpy as np


def average_runs(output: np.ndarray, cuts: list[int]) -> np.ndarray:
    """One input's units: the mean of each run of output vectors. `cuts` says where the runs begin."""
    vectors = output.reshape(-1, output.shape[-1])
    lengths = np.diff([*cuts, len(vectors)]).astype(np.float32)
    return np.add.reduceat(vectors, cuts) / lengths[:, None]


@dataclass(frozen=True)
class Pooling:
    """Row i is the mean of the units numbered `units[starts[i] : starts[i + 1]]`, weighted by `weights`."""

    starts: np.ndarray
    units: np.ndarray
    weights: np.ndarray

    @classmethod
    def one_each(cls, units: list[int]) -> "Pooling":
        return cls(starts=np.arange(len(units)), units=np.array(units), weights=np.ones(len(units), np.float32))

    @classmethod
    def by_time(cls, centres: np.ndarray, units: list[int], weights: np.ndarray, times: np.ndarray) -> "Pooling":
        """Each clip takes the units whose centres it holds, or else the one nearest its middle."""
        first, stop = np.searchsorted(centres, times).T
        nearest = np.searchsorted((centres[:-1] + centres[1:]) / 2, times.mean(axis=1))
        holds_none = first >= stop
        first = np.where(holds_none, nearest, first)
        stop = np.where(holds_none, nearest + 1, stop)
        chosen = np.concatenate([np.arange(low, high) for low, high in zip(first, stop, strict=True)])
        counts = stop - first
        return cls(np.cumsum(counts) - counts, np.array(units)[chosen], weights[chosen].astype(np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """(units, width) to (clips, width)."""
        if len(self.units) == len(self.starts):
            return vectors[self.units]
        totals = np.add.reduceat(vectors[self.units] * self.weights[:, None], self.starts)
        return totals / np.add.reduceat(self.weights, self.starts)[:, None]
