"""Fades, dissolves and wipes: spans over which the picture becomes an unlike one, each pixel going straight there.

Motion also replaces a picture, but a pixel then goes up and down as things pass it. A span's *straightness* is the
difference between its ends, over the sum of the differences across its four quarters. It is 1 for a dissolve of stills.
"""

from dataclasses import dataclass

import numpy as np

from avfeat.backbones.shots.frames import camera_share, colour_change, differences, is_blank, unlikeness

_QUARTERS = (1, 2, 4, 8, 12, 20)  # the lengths of a span's quarter that are tried, in frames at about 30 per second
_MAX_SECONDS = 3.0
_MIN_LEVELS = 24.0
_MIN_STRAIGHTNESS, _MIN_UNLIKENESS = 0.8, 0.45
# Between moving shots a transition is less straight, so the change must be plainer.
_MOVING_STRAIGHTNESS, _MOVING_UNLIKENESS, _MOVING_COLOUR_CHANGE = 0.68, 0.52, 0.35
_MAX_QUARTER_SHARE = 0.55
_MAX_CAMERA_SHARE = 0.5  # A pan from a plain wall is straight too.
_MAX_BLANK_SECONDS = 0.5  # A fade out and a fade in that are further apart have a blank shot between them.
_EDGE = 0.05  # of the way from one picture to the other: where a transition is taken to begin


@dataclass(frozen=True)
class Gradual:
    """Frame indices."""

    first: int
    middle: int
    last: int
    through_blank: bool


def find_gradual(times: np.ndarray, frames: np.ndarray, cuts: list[int]) -> list[Gradual]:
    stride = max(round(1 / 30 / max(float(np.median(np.diff(times))), 1e-3)), 1)
    spans = _spans(times[::stride], frames[::stride], np.ceil(np.array(cuts) / stride))
    joined: list[tuple[int, int]] = []
    for first, last in sorted((first * stride, last * stride) for first, last in spans):
        if joined and _continues(joined[-1][1], first, times, frames):
            joined[-1] = joined[-1][0], last
        else:
            joined.append((first, last))
    measured = [_measure(frames, first, last) for first, last in joined]
    return [span for span in measured if not _beside_cut(span, cuts, frames)]


def _spans(times: np.ndarray, frames: np.ndarray, cuts: np.ndarray) -> list[tuple[int, int]]:
    """The first and last frames of spans that do not overlap."""
    candidates: list[tuple[float, int, int, float]] = []  # strength, first frame, last frame, straightness
    for quarter in (quarter for quarter in _QUARTERS if 4 * quarter < len(frames)):
        hop = max(quarter // 4, 1)  # Long spans need not be tried at every frame.
        whole, parts = differences(frames[::hop], 4 * quarter // hop), differences(frames[::hop], quarter // hop)
        quarters = np.stack([parts[number * quarter // hop :][: len(whole)] for number in range(4)])
        straightness = whole / (quarters.sum(0) + 1)
        firsts = np.arange(len(whole)) * hop
        lasts = firsts + 4 * quarter
        possible = (
            (whole > _MIN_LEVELS)
            & (straightness > _MOVING_STRAIGHTNESS)
            & (quarters.max(0) < _MAX_QUARTER_SHARE * quarters.sum(0))
            & (times[lasts] - times[firsts] <= _MAX_SECONDS)
            & (np.searchsorted(cuts, firsts, "right") == np.searchsorted(cuts, lasts, "right"))
        )
        strength = whole * straightness**2
        candidates += zip(strength[possible], firsts[possible], lasts[possible], straightness[possible], strict=True)
    spans, taken = [], np.zeros(len(frames), bool)
    for _, first, last, straight in sorted(candidates, reverse=True):
        if not taken[first:last].any() and _changes_shot(frames[first : last + 1], straight):
            spans.append((int(first), int(last)))
            taken[first:last] = True
    return spans


def _changes_shot(span: np.ndarray, straightness: float) -> bool:
    before, after = span[0], span[-1]
    if straightness > _MIN_STRAIGHTNESS:
        unlike = unlikeness(before, after) > _MIN_UNLIKENESS
    else:
        unlike = colour_change(before, after) > _MOVING_COLOUR_CHANGE and unlikeness(before, after) > _MOVING_UNLIKENESS
    return unlike and camera_share(span[:: max(len(span) // 8, 1)]) < _MAX_CAMERA_SHARE


def _beside_cut(span: Gradual, cuts: list[int], frames: np.ndarray) -> bool:
    """Whether a fade's blank end is also a cut, as when a shot cuts to black and the next fades in."""
    near = [cut for cut in cuts if span.first - 3 <= cut <= span.last + 3]
    return any(is_blank(frames[cut - 1]) or is_blank(frames[cut]) for cut in near)


def _continues(end: int, start: int, times: np.ndarray, frames: np.ndarray) -> bool:
    """Whether a span that ends at `end` and one that begins at `start` are parts of one transition."""
    gap = times[start] - times[end]
    return gap <= 0.1 or (gap <= _MAX_BLANK_SECONDS and any(map(is_blank, frames[end : start + 1])))


def _measure(frames: np.ndarray, first: int, last: int) -> Gradual:
    """Narrow a span to the frames that change, and find where the second picture takes over."""
    span = frames[first : last + 1]
    from_first, to_last = (np.abs(span - end).mean((1, 2, 3)) for end in (span[0], span[-1]))
    begins = max(int(np.argmax(from_first > _EDGE * from_first.max())), 1)
    ends = max(len(span) - 1 - int(np.argmax(to_last[::-1] > _EDGE * to_last.max())), begins)
    blank = [index for index, frame in enumerate(span) if is_blank(frame)]
    if blank and blank[0] > 0 and blank[-1] < len(span) - 1:  # out and in again
        middle = blank[len(blank) // 2]
    else:
        middle = int(np.argmax(from_first > to_last))
    return Gradual(first + begins, first + min(max(middle, begins), ends), first + ends, through_blank=bool(blank))
