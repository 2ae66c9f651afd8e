"""From a curve of scores to moments with starts and ends."""

from typing import NamedTuple

import numpy as np

from avfeat.store import Video

_SHARE_OF_PEAK = 0.75


class Span(NamedTuple):
    start: float
    end: float
    score: float


def spans_of(video: Video, scores: np.ndarray) -> list[Span]:
    """Grow each peak over the neighbouring clips that score nearly as well."""
    values, free, spans = scores.tolist(), [True] * len(scores), []
    for peak in np.argsort(-scores, kind="stable").tolist():
        if not free[peak]:
            continue
        first = last = peak
        floor = values[peak] * _SHARE_OF_PEAK
        while first > 0 and free[first - 1] and values[first - 1] >= floor:
            first -= 1
        while last + 1 < len(values) and free[last + 1] and values[last + 1] >= floor:
            last += 1
        free[first : last + 1] = [False] * (last + 1 - first)
        spans.append(Span(video.times[first, 0], video.times[last, 1], values[peak]))
    return spans
