"""The `shots` track: one event per shot, found by comparing every frame at a tiny size. It needs no weights.

Shots tile the video. A shot's label says how it begins: "start", "cut", "fade" (through a blank frame) or "dissolve"
(which includes wipes). A gradual boundary lies in the middle of its transition, and `facts["transitions"]` lists the
start and end of each such transition.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avfeat.backbones.shots.cuts import find_cuts
from avfeat.backbones.shots.frames import is_blank
from avfeat.backbones.shots.gradual import find_gradual
from avfeat.cards import BackboneCard, Resize
from avfeat.media.chunks import Frames
from avfeat.store import Event, Events

RESIZE = Resize(24, 24, squash=True, filter="area")  # as in the card
_BLOCK_FRAMES = 2048  # are judged at a time, so that memory does not grow with the video
_CONTEXT_SECONDS, _MAX_CONTEXT_FRAMES = 4.0, 1024  # on each side of a block: more than the longest transition
_MIN_BLANK_SHOT_SECONDS = 1.0  # A shorter blank before a video's first fade, or after its last, is no shot.


@dataclass(frozen=True)
class Boundary:
    seconds: float  # the time of the new shot's first frame
    kind: str
    start: float  # of the transition
    end: float


class ShotBuilder:
    def __init__(self) -> None:
        self.times = np.zeros(0)
        self.chunks: list[np.ndarray] = []  # the pixels of `times`
        self.judged = 0  # how many of those frames are there only as context for the next block
        self.boundaries: list[Boundary] = []
        self.starts_blank: bool | None = None

    def feed(self, chunk: Frames) -> None:
        if self.starts_blank is None:
            self.starts_blank = is_blank(chunk.pixels[0].astype(np.float32))
        self.times = np.concatenate([self.times, chunk.times])
        self.chunks.append(chunk.pixels)
        while (end := self.judged + _BLOCK_FRAMES) < len(self.times):
            stop = min(np.searchsorted(self.times, self.times[end] + _CONTEXT_SECONDS), end + _MAX_CONTEXT_FRAMES)
            if stop >= len(self.times):
                return
            self._judge(end, int(stop))

    def finish(self, seconds: float, start: float = 0.0) -> Events:
        ends_blank = bool(self.chunks) and is_blank(self.chunks[-1][-1].astype(np.float32))
        if len(self.times) > 1:
            self._judge(len(self.times), len(self.times))
        boundaries = [boundary for boundary in self.boundaries if start < boundary.seconds < seconds]
        transitions = [[each.start, each.end] for each in boundaries if each.kind != "cut"]
        if boundaries and self.starts_blank and _is_edge_fade(boundaries[0], boundaries[0].start - start):
            del boundaries[0]
        if boundaries and ends_blank and _is_edge_fade(boundaries[-1], seconds - boundaries[-1].end):
            del boundaries[-1]
        starts = [start, *(boundary.seconds for boundary in boundaries)]
        labels = ["start", *(boundary.kind for boundary in boundaries)]
        shots = zip(starts, [*starts[1:], seconds], labels, strict=True)
        return Events([Event(begin, end, label=label) for begin, end, label in shots], {"transitions": transitions})

    def _judge(self, end: int, stop: int) -> None:
        """Add the boundaries of the frames from `judged` to `end`, looking as far ahead as `stop`."""
        pixels, times = np.concatenate(self.chunks), self.times
        frames = pixels[:stop].astype(np.float32)
        cuts = find_cuts(times[:stop], frames)
        found = [(index, "cut", index, index) for index in cuts]
        for span in find_gradual(times[:stop], frames, cuts):
            found.append((span.middle, "fade" if span.through_blank else "dissolve", span.first, span.last + 1))
        for index, kind, first, after in sorted(found):
            boundary = Boundary(float(times[index]), kind, float(times[first]), float(times[min(after, stop - 1)]))
            is_new = not self.boundaries or boundary.seconds > self.boundaries[-1].seconds
            if self.judged <= index < end and is_new:
                self.boundaries.append(boundary)
        keep = max(int(np.searchsorted(times, times[end - 1] - _CONTEXT_SECONDS)), end - _MAX_CONTEXT_FRAMES)
        self.times, self.chunks, self.judged = times[keep:], [pixels[keep:]], end - keep


class ShotExtractor:
    def start(self) -> ShotBuilder:
        return ShotBuilder()


def load(card: BackboneCard, weights: Path, hardware: object) -> ShotExtractor:
    return ShotExtractor()


def find_shots(times: np.ndarray, pixels: np.ndarray, end: float) -> Events:
    """The shots of consecutive frames that last until `end`: (frames, 24, 24, 3) uint8, scaled by `RESIZE`."""
    builder = ShotBuilder()
    builder.feed(Frames(times, pixels))
    return builder.finish(end, start=float(times[0]))


def _is_edge_fade(boundary: Boundary, blank_seconds: float) -> bool:
    return boundary.kind == "fade" and blank_seconds < _MIN_BLANK_SHOT_SECONDS
