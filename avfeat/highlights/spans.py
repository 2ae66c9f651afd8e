"""From clips' scores to the spans of a reel."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from avfeat.highlights.scores import ScoredVideo

_SMOOTHING = np.array([0.15, 0.7, 0.15])
_JOIN_SECONDS = 0.5  # A shorter gap would look like a glitch, so it is filled.
_NOTHING = 1e-6


@dataclass(frozen=True)
class Cut:
    video: str
    source: str
    start: float
    end: float
    score: float = 0.0

    @property
    def seconds(self) -> float:
        return self.end - self.start


def best_moments(videos: Sequence[ScoredVideo], count: int) -> list[Cut]:
    """The best clips, no two of them touching."""
    found: list[Cut] = []
    for clip, _ in _ranked(videos, smooth=False):
        if len(found) == count:
            break
        if not any(_meet(clip, other, _NOTHING) for other in found):
            found.append(clip)
    return found


def choose_spans(
    videos: Sequence[ScoredVideo],
    seconds: float,
    shortest: float,
    handles: float,
    repeats: Callable[[Cut], bool] = lambda clip: False,
) -> list[Cut]:
    """Take the best clips, with `handles` on each side, until they last `seconds`.

    A clip beside a chosen span extends it. One that `repeats` a chosen one is used only if the rest run out.
    """
    chosen: dict[str, list[Cut]] = defaultdict(list)
    left = seconds
    for last_resort in (False, True):
        for clip, length in _ranked(videos, smooth=True):
            if left < _NOTHING:
                break
            span = _around(clip, max(clip.seconds + 2 * handles, shortest), length)
            own = chosen[clip.video]
            if near := [other for other in own if _meet(span, other, _JOIN_SECONDS)]:
                span = _joined(span, near, left)
            elif (left < min(shortest, seconds, length) and not last_resort) or (not last_resort and repeats(clip)):
                continue
            elif span.seconds > left:
                span = _around(clip, left, length)
            if (
                span.seconds >= (held := sum(other.seconds for other in near))
                and span.seconds - held <= left + _NOTHING
            ):
                own[:] = [other for other in own if other not in near] + [span]
                left -= span.seconds - held
            if left < shortest:  # Too little for a span of its own, so the best spans grow instead.
                left = _grow(chosen, videos, left)
    order = {video.video: place for place, video in enumerate(videos)}
    return sorted((span for own in chosen.values() for span in own), key=lambda span: (order[span.video], span.start))


def _ranked(videos: Sequence[ScoredVideo], smooth: bool) -> Iterator[tuple[Cut, float]]:
    """Every clip, best first, with its video's length."""
    scores = np.concatenate(
        [np.convolve(np.pad(v.scores, 1, "edge"), _SMOOTHING, "valid") if smooth else v.scores for v in videos]
    )
    starts = np.cumsum([0, *(len(video.scores) for video in videos)])
    lengths: dict[int, float] = {}
    for number in np.argsort(-scores, kind="stable"):
        place = int(np.searchsorted(starts, number, "right")) - 1
        video, clip = videos[place], number - starts[place]
        if place not in lengths:
            lengths[place] = _length(video)
        start, end = video.times[clip]
        yield Cut(video.video, video.source, start, end, video.scores[clip]), lengths[place]


def _length(video: ScoredVideo) -> float:
    return max(end for _, end in video.times)


def _meet(one: Cut, other: Cut, gap: float) -> bool:
    return one.video == other.video and one.start < other.end + gap and other.start < one.end + gap


def _around(clip: Cut, seconds: float, length: float) -> Cut:
    start = max(min((clip.start + clip.end - seconds) / 2, length - seconds), 0.0)
    return replace(clip, start=start, end=min(start + seconds, length))


def _joined(span: Cut, near: list[Cut], left: float) -> Cut:
    """`span` merged with its neighbours; where that adds more than `left`, its new ends give way."""
    low, high = min(other.start for other in near), max(other.end for other in near)
    before, after = max(low - span.start, 0), max(span.end - high, 0)
    room = max(left - (high - low - sum(other.seconds for other in near)), 0)
    share = min(room / (before + after), 1) if before + after else 0
    return replace(
        span, start=low - share * before, end=high + share * after, score=max(cut.score for cut in [span, *near])
    )


def _grow(chosen: dict[str, list[Cut]], videos: Sequence[ScoredVideo], left: float) -> float:
    lengths = {video.video: _length(video) for video in videos if chosen.get(video.video)}
    for span in sorted((span for own in chosen.values() for span in own), key=lambda span: -span.score):
        own = chosen[span.video]
        floor = max((other.end + _JOIN_SECONDS for other in own if other.end <= span.start), default=0.0)
        ceiling = min(
            (other.start - _JOIN_SECONDS for other in own if other.start >= span.end), default=lengths[span.video]
        )
        after = min(max(ceiling - span.end, 0), max(left / 2, left - max(span.start - floor, 0)))
        before = min(max(span.start - floor, 0), left - after)
        own[own.index(span)] = replace(span, start=span.start - before, end=span.end + after)
        left -= before + after
    return left
