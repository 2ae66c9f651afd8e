"""A video's clips: regular from zero, or the ranges that a dataset gives."""

import math
from dataclasses import dataclass

import numpy as np

from avfeat.errors import VideoError

SHORTEST_REMAINDER = 0.25  # seconds; less than this makes no clip
MOST_CLIPS = 200_000
INSTANT = 1e-6  # seconds; times this close are the same


@dataclass(frozen=True)
class Clock:
    clip_seconds: float
    ranges: np.ndarray | None = None  # (clips, 2) seconds; they may overlap and come in any order

    def overlapping(self, start: float, end: float) -> list[int]:
        """The clips that meet [start, end), however long the video turns out to be."""
        if self.ranges is not None:
            return np.flatnonzero((self.ranges[:, 0] < end) & (self.ranges[:, 1] > start)).tolist()
        return list(range(int(max(start, 0) / self.clip_seconds), self._checked(math.ceil(end / self.clip_seconds))))

    def span(self, clip: int) -> tuple[float, float]:
        """A clip's start and end, with its padding."""
        if self.ranges is not None:
            return float(self.ranges[clip, 0]), float(self.ranges[clip, 1])
        return clip * self.clip_seconds, (clip + 1) * self.clip_seconds

    def times(self, seconds: float) -> np.ndarray:
        """(clips, 2): the clips of a video that lasts `seconds`."""
        if self.ranges is not None:
            return self.ranges
        whole = int(seconds / self.clip_seconds + INSTANT)
        clips = whole + (seconds - whole * self.clip_seconds >= SHORTEST_REMAINDER - INSTANT)
        edges = np.arange(self._checked(max(clips, 1)) + 1) * self.clip_seconds
        return np.minimum(np.stack([edges[:-1], edges[1:]], axis=1), seconds).round(6)

    @staticmethod
    def _checked(clips: int) -> int:
        if clips > MOST_CLIPS:
            raise VideoError(
                f"it has more than {MOST_CLIPS:,} clips, the limit; raise --clip-seconds or split the file"
            )
        return clips
