"""Scoring clips by how near their picture features lie to a text's."""

import numpy as np

from avfeat.search.results import Result
from avfeat.search.scorer import Scorer, result_of
from avfeat.store import Video


class SeenScorer(Scorer):
    def __init__(self, feature: str, wanted: np.ndarray, avoided: np.ndarray) -> None:
        self.feature, self.tracks = feature, (feature,)
        self.wanted, self.avoided = unit(wanted), unit(avoided)

    def score(self, video: Video) -> Result:
        clips = unit(video.features[self.feature])
        cosines = clips @ self.wanted
        if len(self.avoided):
            cosines = np.minimum(cosines, 0.25 + cosines - (clips @ self.avoided.T).max(axis=1))
        return result_of(video, 1 / (1 + np.exp(-60 * (cosines.astype(float) - 0.25))))


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
