"""The unit of training: one query, in one tile of its video."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avfeat.datasets.targets import query_target
from avfeat.engines.text import TextStates
from avfeat.learning.moments.inputs import Tile, tiles_of
from avfeat.store import Video
from avfeat.store.labels import Query


@dataclass(frozen=True)
class TrainingCase:
    """A query, and a tile of its video in which it holds."""

    video: str
    query: Query
    text: TextStates
    tile: Tile
    times: np.ndarray  # (clips, 2) of the tile
    windows: np.ndarray  # (n, 2) seconds, cut to the tile
    saliency: Tensor  # (clips,) from 0 to 1


def cases_of(video: Video, query: Query, text: TextStates, window: int) -> list[TrainingCase]:
    """One for each tile that holds the middle of one of the query's windows."""
    windows = np.reshape([(start, end) for start, end in query.windows if end > start], (-1, 2))
    middles = np.searchsorted(video.times[1:, 0], windows.mean(axis=1), side="right")
    target = query_target(video.times, query)
    cases = []
    for tile in tiles_of(len(video.times), window):
        if ((tile.core_first <= middles) & (middles < tile.core_end)).any():
            times = video.times[tile.first : tile.end]
            cut = windows.clip(times[0, 0], times[-1, 1])
            saliency = torch.tensor(target[tile.first : tile.end], dtype=torch.float32)
            if len(cut := cut[cut[:, 1] > cut[:, 0]]):
                cases.append(TrainingCase(video.id, query, text, tile, times, cut, saliency))
    return cases
