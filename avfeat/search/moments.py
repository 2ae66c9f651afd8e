"""From a curve of scores to moments with starts and ends."""

from typing import NamedTuple

import numpy as np

from avfeat.search.maths import logit, sigmoid, smooth
from avfeat.store import Events, Video

# How far below its peak, in logits, a moment's clips may be: if the peak is a match (a logit of 0 or more), and if not.
_MATCH_DROP, _NON_MATCH_DROP = 3.0, 0.6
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
    # Lists, because the loops below read one number at a time.
    logits, shot_of, times = logit(scores).tolist(), shots.of_clips.tolist(), video.times.tolist()
    free = (scores > 0).tolist()  # the clips that may still join a moment
    half_a_clip = (times[0][1] - times[0][0]) / 2

    def logit_in_shot(peak: int, clip: int) -> float:
        """The clip's logit, or -inf if it is outside the peak's shot."""
        return logits[clip] if 0 <= clip < len(logits) and shot_of[clip] == shot_of[peak] else -np.inf

    def is_sliver(first: int, last: int) -> bool:
        """A video's last clip may be too short to stand alone. It joins a neighbour even past `most_seconds`."""
        return times[last][1] - times[first][0] < half_a_clip

    def grow(peak: int) -> tuple[int, int]:
        """The moment's first and last clips. It takes the better of its two neighbours, while either will do."""
        floor = _lowest_logit(logits[peak])
        first = last = peak
        while True:
            sides = [clip for clip in (first - 1, last + 1) if logit_in_shot(peak, clip) > -np.inf and free[clip]]
            if not is_sliver(first, last):
                has_room = times[last][1] - times[first][0] < most_seconds
                sides = [clip for clip in sides if logits[clip] >= floor and (has_room or is_sliver(clip, clip))]
            if not sides:
                return first, last
            better = max(sides, key=logits.__getitem__)
            first, last = min(first, better), max(last, better)

    spans = []
    for peak in np.argsort(-scores, kind="stable").tolist():
        if not free[peak]:
            continue
        # A clip beside a better one is only that moment's edge, unless `most_seconds` may have cut the moment short.
        on_a_slope = max(logit_in_shot(peak, peak - 1), logit_in_shot(peak, peak + 1)) > logits[peak]
        if on_a_slope and (most_seconds == np.inf or is_sliver(peak, peak)):
            continue
        first, last = grow(peak)
        free[first : last + 1] = [False] * (last + 1 - first)
        start, end = shots.edges(first, last)
        spans.append(Span(start, end, float(scores[peak])))
    return spans


def _lowest_logit(peak: float) -> float:
    """The least that a clip needs to join a peak's moment. A match takes in only clips that match too."""
    if peak >= 0:
        return max(peak - _MATCH_DROP, 0)
    return peak - _NON_MATCH_DROP


class _Shots:
    """A clip belongs to the shot that holds its middle, since that is the frame that was looked at."""

    def __init__(self, video: Video) -> None:
        track = video.own_tracks.get("shots")
        self.times = video.times
        self.shots = track.times if isinstance(track, Events) and len(track) else None  # (shots, 2) starts and ends
        self.of_clips = np.zeros(len(self.times), int)  # (clips,) the number of each clip's shot
        if isinstance(track, Events) and self.shots is not None:
            # Pictures are taken from just before the middle, so a shot that begins exactly there is not seen.
            self.of_clips = np.searchsorted(self.shots[1:, 0], self.times.mean(axis=1), "left")
            for start, end in track.facts.get("transitions", ()):  # A dissolve is in neither of its shots.
                later = np.searchsorted(self.shots[:, 0], start)
                # A fade at the video's start or end lies within one shot.
                joins_shots = 0 < later < len(self.shots) and self.shots[later, 0] <= end
                if joins_shots and self.shots[later - 1, 0] < start < end < self.shots[later, 1]:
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
        trimmed_start = shot_start if opens else max(start, shot_start)
        trimmed_end = shot_end if closes else min(end, shot_end)
        if trimmed_end - trimmed_start > 1e-3:
            return round(trimmed_start, 6), round(trimmed_end, 6)
        return start, end


def likeliest_spans(times: np.ndarray, values: np.ndarray) -> list[Span]:
    """The spans that stand out most from their own video, whatever their length. Scores only rank them.

    A clip well above the video's mean gains, and any other loses. Each span is the best run of clips that is left.
    """
    curve = smooth(values.astype(np.float64), times, _SMOOTHING_SECONDS)
    if curve.std() < 1e-9:
        return [Span(times[0, 0], times[-1, 1], 0.5)]
    gains = (curve - curve.mean()) / curve.std() - _DEVIATIONS_ABOVE_MEAN
    clip_seconds = np.diff(times).mean()
    barrier = -np.abs(gains).sum()  # such a loss that no later run crosses a clip that is taken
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
