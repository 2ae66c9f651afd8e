"""One picture feature, made ready for searching."""

from dataclasses import astuple

import numpy as np

from avfeat.files import key_of
from avfeat.search.bank import Bank
from avfeat.search.calibration import Calibration
from avfeat.search.maths import unit
from avfeat.search.table import ClipTable
from avfeat.store import Video

_CONTEXT_WEIGHT = 2.0  # of the neighbourhood, which includes the clip, against the clip alone
_CONTEXT_SECONDS = 4.0  # A neighbour's weight falls by a factor of e over this time,
_CONTEXT_SHARPNESS = 3.0  # and by exp(this * (1 - cosine)), so that another scene counts for little.
_CONTEXT_CLIPS = 12  # on each side
_BLOCK_CLIPS = 128


class Pictures:
    """`bank` is None for a model that reads no text, which can still be searched by example."""

    def __init__(self, feature: str, calibration: Calibration, bank: Bank | None) -> None:
        self.feature, self.calibration, self.bank = feature, calibration, bank
        context = (_CONTEXT_WEIGHT, _CONTEXT_SECONDS, _CONTEXT_SHARPNESS, _CONTEXT_CLIPS)
        self.key = key_of(bank.key if bank else "", astuple(calibration), context)  # decides the tables' values
        self._last: tuple[Video, ClipTable, ClipTable] | None = None

    def table(self, video: Video) -> ClipTable:
        clips = self._clips(video)
        return self._describe(video, with_context(clips, video.times), self._filler(clips))

    def vectors(self, video: Video) -> np.ndarray:
        """Those of `table`, without the work of comparing them with the bank."""
        return with_context(self._clips(video), video.times)

    def tables(self, video: Video) -> tuple[ClipTable, ClipTable]:
        """The video's clips with their context, and alone. Several scorers ask in turn, so the last answer is kept."""
        last = self._last
        if last is None or last[0] is not video:
            table = self.table(video)
            last = self._last = (video, table, self._describe(video, self._clips(video), table.filler))
        return last[1], last[2]

    def _clips(self, video: Video) -> np.ndarray:
        return unit(video.features[self.feature].astype(np.float32, copy=False))

    def _filler(self, clips: np.ndarray) -> np.ndarray:
        return self.bank.filler(clips) if self.bank else np.zeros(len(clips), np.float32)

    def _describe(self, video: Video, vectors: np.ndarray, filler: np.ndarray) -> ClipTable:
        hubness, subjects = np.zeros(len(vectors), np.float32), np.zeros(len(vectors), np.int16)
        if self.bank:
            hubness, subjects = self.bank.hubness(vectors)
        counts = np.array([len(vectors)])
        return ClipTable([video.id], counts, vectors=vectors, hubness=hubness, filler=filler, subjects=subjects)


def with_context(clips: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Blend each clip with the similar clips around it. One frame shows only part of what is happening."""
    middles, blended = times.mean(axis=1), np.empty_like(clips)
    for start in range(0, len(clips), _BLOCK_CLIPS):
        own = np.arange(start, min(start + _BLOCK_CLIPS, len(clips)))
        near = np.arange(max(start - _CONTEXT_CLIPS, 0), min(own[-1] + 1 + _CONTEXT_CLIPS, len(clips)))
        apart = np.abs(middles[own, None] - middles[near]) / _CONTEXT_SECONDS
        unlike = _CONTEXT_SHARPNESS * (1 - clips[own] @ clips[near].T)
        weights = np.exp(-apart - unlike, dtype=np.float32) * (np.abs(own[:, None] - near) <= _CONTEXT_CLIPS)
        blended[own] = clips[own] + _CONTEXT_WEIGHT * (weights / weights.sum(axis=1, keepdims=True)) @ clips[near]
    return unit(blended)
