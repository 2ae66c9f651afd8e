"""Noticing a clip that looks like one already chosen: the same shot in two files, or a replay."""

from pathlib import Path

import numpy as np

from avfeat.highlights.spans import Cut
from avfeat.media.footage import Footage

_GRID = 24
_MOST_DIFFERENCE = 14  # of 255, in every cell; so a small player moving before a fixed camera is no repeat
_MOST_REFUSALS = 200  # Footage that never changes is not searched for ever.


class Repeats:
    """Call it with each clip that would begin a span. It remembers those that it lets pass."""

    def __init__(self) -> None:
        self._looks: list[np.ndarray] = []
        self._refused = 0

    def __call__(self, clip: Cut) -> bool:
        if self._refused >= _MOST_REFUSALS:
            return True
        with Footage(Path(clip.source)) as footage:
            frames = footage.frames_at(clip.start + share * clip.seconds for share in (0.1, 0.4))
            look = np.array([footage.scaler.rgb(frame, _GRID, _GRID) for frame in frames], np.int16)
        if any(np.abs(look - other).max() <= _MOST_DIFFERENCE for other in self._looks):
            self._refused += 1
            return True
        self._looks.append(look)
        return False
