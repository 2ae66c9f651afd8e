"""From a curve of scores to moments with starts and ends."""

from typing import NamedTuple

import numpy as np

from avfeat.search.maths import logit, sigmoid, smooth
from avfeat.store import Events, Video

_MATCH_DROP, _OTHER_DROP = 3.0, 0.6  # how far below its peak, in logits, a moment's clips may be
_SMOOTHING_SECONDS = 2.0
_DEVIATIONS_ABOVE_MEAN = 0.4
_MOST_CANDIDATES = 10


class Span(NamedTuple):
    start: float
    end: float
    score: float


def spans_of(video: Video, scores: np.ndarray, most_seconds: float = np.inf) -> list[Span]:
    """Grow each peak over the neighbouring clips that match too, within its shot. Clips that score 0 are in none."""
    shots = _Shots(video)
    logits, shot, times = logit(scores).tolist(), shots.of_clips.tolist(), video.times.tolist()
    free, spans = (scores > 0).tolist(), []
    shortest = (times[0][1] - times[0][0]) / 2  # A video's last clip may be too short to stand alone.

    def logit_beside(peak: int, clip: int) -> float:
        return logits[clip] if 0 <= clip < len(logits) and shot[clip] == shot[peak] else -np.inf

    def is_sliver(first: int, last: int) -> bool:
        return times[last][1] - times[first][0] < shortest

    for peak in np.argsort(-scores, kind="stable").tolist():
        if not free[peak]:
            continue
        on_a_slope = max(logit_beside(peak, peak - 1), logit_beside(peak, peak + 1)) > logits[peak]
        if on_a_slope and (most_seconds == np.inf or is_sliver(peak, peak)):  # It is the edge of a better moment.
            continue
        floor = max(logits[peak] - _MATCH_DROP, 0) if logits[peak] >= 0 else logits[peak] - _OTHER_DROP
        first = last = peak
        while True:
            sides = [clip for clip in (first - 1, last + 1) if logit_beside(peak, clip) > -np.inf and free[clip]]
            if not is_sliver(first, last):
                has_room = times[last][1] - times[first][0] < most_seconds
                sides = [clip for clip in sides if logits[clip] >= floor and (has_room or is_sliver(clip, clip))]
            if not sides:
                break
            better = max(sides, key=logits.__getitem__)
            first, last = min(first, better), max(last, better)
        free[first : last + 1] = [False] * (last + 1 - first)
        spans.append(Span(*shots.edges(first, last), float(scores[peak])))
    return spans


class _Shots:
    """A clip belongs to the shot that holds its middle, since that is the frame that was looked at."""

    def __init__(self, video: Video) -> None:
        self.times, track = video.times, video.own_tracks.get("shots")
        self.shots = track.times if isinstance(track, Events) and len(track) else None
        self.of_clips = np.zeros(len(self.times), int)
        if isinstance(track, Events) and self.shots is not None:
            # Pictures are taken from just before the middle, so a shot that begins exactly there is not seen.
            self.of_clips = np.searchsorted(self.shots[1:, 0], self.times.mean(axis=1), "left")
            for start, end in track.facts.get("transitions", ()):  # A dissolve is in neither of its shots.
                later = np.searchsorted(self.shots[:, 0], start)
                if 0 < later < len(self.shots) and self.shots[later - 1, 0] < start < end < self.shots[later, 1]:
                    self.shots[later - 1, 1], self.shots[later, 0] = start, end

    def edges(self, first: int, last: int) -> tuple[float, float]:
        """Where a run of clips starts and ends. If it holds its shot's first or last clip, it ends where that does."""
        start, end = self.times[first, 0], self.times[last, 1]
        if self.shots is None:
            return start, end
        shot = self.of_clips[first]
        opens = first == 0 or self.of_clips[first - 1] != shot
        closes = last + 1 == len(self.times) or self.of_clips[last + 1] != shot
        shot_start, shot_end = self.shots[shot]
        inside = (shot_start if opens else max(start, shot_start), shot_end if closes else min(end, shot_end))
        return (round(inside[0], 6), round(inside[1], 6)) if inside[1] - inside[0] > 1e-3 else (start, end)


def likeliest_spans(times: np.ndarray, values: np.ndarray) -> list[Span]:
    """The spans that stand out most from their own video, whatever their length. Scores only rank them."""
    curve = smooth(values.astype(np.float64), times, _SMOOTHING_SECONDS)
    if curve.std() < 1e-9:
        return [Span(times[0, 0], times[-1, 1], 0.5)]
    gains = (curve - curve.mean()) / curve.std() - _DEVIATIONS_ABOVE_MEAN
    clip_seconds, barrier = np.diff(times).mean(), -np.abs(gains).sum()
    spans: list[Span] = []
    while len(spans) < _MOST_CANDIDATES and (gains.max() > 0 or not spans):
        # The run with the largest sum ends where the running total is highest above its lowest point so far.
        totals = np.concatenate([[0], np.cumsum(gains)])
        last = int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1])))
        first = int(np.argmin(totals[: last + 1]))
        evidence = (totals[last + 1] - totals[first]) * clip_seconds
        spans.append(Span(times[first, 0], times[last, 1], float(sigmoid(np.sqrt(max(evidence, 0)) / 2))))
        gains[first : last + 1] = barrier
    return spans
