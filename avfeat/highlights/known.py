"""Telling from a clip's features that the reel has something much like it, which spares decoding it."""

from collections.abc import Sequence

import numpy as np

from avfeat.highlights.cutting import Take
from avfeat.highlights.matches import Matches

_ALIKE_COSINE = 0.96
_INSTANT = 0.01  # seconds


class KnownClips:
    """The clips of the reel's cuts, and those that have been decoded and found to look like them."""

    def __init__(self) -> None:
        self._look_alikes: list[np.ndarray] = []

    def add(self, video: Matches, middle: float) -> None:
        self._look_alikes += _vectors(video, middle - _INSTANT, middle + _INSTANT)

    def resembles(self, video: Matches, middle: float, takes: Sequence[Take]) -> bool:
        """Whether the clip with this middle is nearly one of them. False where no features are at hand."""
        own = _vectors(video, middle - _INSTANT, middle + _INSTANT)
        chosen = [vector for take in takes for vector in _vectors(take.video, take.cut.start, take.cut.end)]
        known = chosen + self._look_alikes
        return bool(own and known) and bool((np.array(known, np.float32) @ own[0]).max() > _ALIKE_COSINE)


def _vectors(video: Matches, start: float, end: float) -> list[np.ndarray]:
    return [] if video.vectors is None else list(video.vectors[video.clips_in(start, end)])
