"""Spans that may give a cut, and the order in which they are tried."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from avfeat.highlights.cuts import Cut
from avfeat.highlights.matches import Matches
from avfeat.media.footage import Footage

# These are shares of the scores' range.
_SAME_VIDEO_PENALTY = 0.15  # for each cut that a video has given
_NEARBY_PENALTY, _NEARBY_SECONDS = 0.06, 45.0  # more for each that lies near, to spread a long recording's reel too
_NO_SOUND_PENALTY = _SMALL_PICTURE_PENALTY = 0.08
_WEAKER_BY = 0.2  # Spreading a reel must not bring in doubtful matches while good ones remain.
_SMALL_PIXELS = 320 * 180


@dataclass(frozen=True, eq=False)
class Candidate:
    video: Matches
    span: Cut
    moment: tuple[float, float]  # the whole of which `span` is a part


@dataclass
class _Queue:
    """One query's candidates, best first."""

    heap: list[tuple[float, int, Candidate]] = field(default_factory=list)
    seconds: float = 0.0  # that it has in the reel


def candidates_of(videos: Sequence[Matches]) -> tuple[list[Candidate], list[Candidate]]:
    """The videos' moments: those that score nearly as well as their query's best, and the rest."""
    best: dict[str, float] = {}
    candidates = []
    for video in videos:
        for moment in video.moments:
            best[moment.query] = max(moment.score, best.get(moment.query, moment.score))
            span = video.span(moment.start, moment.end, moment.score, moment.query, moment.text)
            candidates.append(Candidate(video, span, moment=(moment.start, moment.end)))
    strong: list[Candidate] = []
    weak: list[Candidate] = []
    for candidate in candidates:
        (weak if _is_far_weaker(candidate.span.score, best[candidate.span.query]) else strong).append(candidate)
    return strong, weak


class Queues:
    """The query with least time in the reel goes next."""

    def __init__(self, candidates: Sequence[Candidate], chosen: Sequence[Cut]) -> None:
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._penalties: dict[str, float] = defaultdict(float)  # by video
        self._cuts: dict[str, list[Cut]] = defaultdict(list)
        self._weighed: set[str] = set()
        self._order = count()
        scores = [candidate.span.score for candidate in candidates] or [0.0]
        self._range = max(max(scores) - min(*scores, 0), 1e-6)
        for cut in chosen:
            self.credit(cut)
        for candidate in candidates:
            self.push(candidate)

    def __len__(self) -> int:
        return len(self._queues)

    def waiting(self, candidate: Candidate) -> int:
        """How many other queries have candidates but no cut yet."""
        others = (queue for query, queue in self._queues.items() if query != candidate.span.query)
        return sum(bool(queue.heap) and not queue.seconds for queue in others)

    def push(self, candidate: Candidate) -> None:
        heapq.heappush(self._queues[candidate.span.query].heap, (self._rank(candidate), next(self._order), candidate))

    def pop(self) -> Candidate | None:
        while queues := [queue for queue in self._queues.values() if queue.heap]:
            rank, _, candidate = heapq.heappop(min(queues, key=lambda queue: (queue.seconds, queue.heap[0][0])).heap)
            if rank == self._rank(candidate):
                return candidate
            self.push(candidate)  # Its video has given a cut since it was ranked.
        return None

    def credit(self, cut: Cut) -> None:
        self._queues[cut.query].seconds += cut.seconds
        self._penalties[cut.video] += _SAME_VIDEO_PENALTY
        self._cuts[cut.video].append(cut)

    def holds_back(self, candidate: Candidate, footage: Footage) -> bool:
        """The first time that a silent or tiny video comes up, it goes back to wait behind others nearly as good."""
        if candidate.video.video in self._weighed:
            return False
        self._weighed.add(candidate.video.video)
        penalty = 0.0 if footage.has_audio else _NO_SOUND_PENALTY
        if footage.first_frame.width * footage.first_frame.height < _SMALL_PIXELS:
            penalty += _SMALL_PICTURE_PENALTY
        if penalty:
            self._penalties[candidate.video.video] += penalty
            self.push(candidate)
        return bool(penalty)

    def rest(self) -> Iterator[Candidate]:
        return (candidate for queue in self._queues.values() for _, _, candidate in queue.heap)

    def _rank(self, candidate: Candidate) -> float:
        span = candidate.span
        nearby = sum(abs(cut.start - span.start) < _NEARBY_SECONDS for cut in self._cuts[span.video])
        return self._range * (self._penalties[span.video] + _NEARBY_PENALTY * nearby) - span.score


def core_of(candidate: Candidate, seconds: float) -> tuple[Cut, float]:
    """The best `seconds` of a candidate, in whole clips, and the time of the frame that scored best."""
    video, span = candidate.video, candidate.span
    clips = video.clips_in(span.start, span.end)
    if span.text or not len(clips):
        return span, (span.start + span.end) / 2
    middles, scores = video.middles[clips], video.scores[clips]
    width = max(int(np.searchsorted(middles, middles[0] + seconds - 0.01)), 1)
    first = int(np.argmax(np.convolve(scores, np.hanning(width + 4)[2:-2], "valid")))
    start = max(video.times[clips[first], 0], span.start) if first else span.start
    end = min(video.times[clips[first + width - 1], 1], span.end) if first + width < len(clips) else span.end
    peak = middles[first + np.argmax(scores[first : first + width])] - 0.002  # Extraction takes the frame just before.
    return replace(span, start=float(start), end=float(end)), float(peak)


def remainders(candidate: Candidate, tried: Cut, is_shown: bool) -> Iterator[Candidate]:
    """The parts on each side of what was tried. If the reel shows that, or its like, far weaker parts are left out."""
    video, span = candidate.video, candidate.span
    for start, end in ((span.start, tried.start), (tried.end, span.end)):
        if not span.text and end - start >= 1 and len(clips := video.clips_in(start, end)):
            score = min(span.score, float(video.scores[clips].max()))
            if not (is_shown and _is_far_weaker(score, span.score)):
                yield replace(candidate, span=replace(span, start=start, end=end, score=score))


def _is_far_weaker(score: float, best: float) -> bool:
    return score < best - _WEAKER_BY * abs(best)
