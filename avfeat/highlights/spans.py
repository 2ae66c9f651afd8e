"""A video's best clips, for a glance at its scores."""

import numpy as np

from avfeat.highlights.scores import ScoredVideo
from avfeat.search.results import Moment

_TOUCHING = 1e-6  # seconds


def best_clips(video: ScoredVideo, count: int) -> list[Moment]:
    """Best first, no two of them touching."""
    found: list[Moment] = []
    for clip in np.argsort(-np.array(video.scores), kind="stable"):
        if len(found) == count:
            break
        start, end = video.times[clip]
        if not any(start < other.end + _TOUCHING and other.start < end + _TOUCHING for other in found):
            found.append(Moment(video.video, start, end, video.scores[clip], source=video.source))
    return found
