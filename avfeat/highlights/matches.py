"""What a reel is chosen from: each video's scores, and its moments that match."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, filterfalse

import numpy as np

from avfeat.highlights.cuts import Cut
from avfeat.highlights.flaws import Flaw
from avfeat.highlights.scores import ScoredVideo
from avfeat.search.maths import logit, sigmoid
from avfeat.search.query import Query
from avfeat.search.results import MATCH, Moment, Result
from avfeat.store import Source

# How far above find's default --min-score a match is likely to be right, and sure to be. Chosen on the tuning part of
# benchmarks/reel_prompts.py.
_LIKELY_LOGITS, _SURE_LOGITS = 0.45, 0.75
_SHARE_OF_BEST = 0.85  # A sure match also scores this share of its prompt's best.
_HEARD = re.compile(r"(^|, )(said|sound): ")  # as `str(Query)` writes them
_SAID = re.compile(r"(?:^|, )said: (.*?)(?:, sound: |, run: |$)")
_BY_RUN = re.compile(r"(^|, )run: ")
_BY_EXAMPLE = re.compile(r"(^|, )(like|run): ")
_LETTERING = re.compile(r"\b(title|text|slide|logo|credit|caption|slate|word|letter|document|screen|chart|diagram)")
_DARKNESS = re.compile(r"\b(blank|black|white|empty) (screen|frame|picture|image)")


@dataclass(frozen=True, eq=False)
class Matches:
    """One video's."""

    video: str
    source: str
    fingerprint: Source | None
    times: np.ndarray  # (clips, 2)
    scores: np.ndarray  # (clips,)
    moments: Sequence[Moment]
    audio_track: int | None = None
    rejected: Sequence[tuple[float, float]] = ()  # spans that the user marked as wrong
    vectors: np.ndarray | None = None  # (clips, width) picture features of unit length, if they are at hand
    titles: np.ndarray | None = None  # (clips,) bool: whether those show a title or a blank frame

    @classmethod
    def of(cls, result: Result, audio_track: int | None) -> "Matches":
        times, moments = result.times, result.moments
        return cls(result.video, result.source, result.fingerprint, times, result.scores, moments, audio_track)

    @cached_property
    def length(self) -> float:
        return float(self.times[:, 1].max())

    @cached_property
    def middles(self) -> np.ndarray:
        """Of the clips. A picture's score comes from the frame there."""
        return self.times.mean(axis=1)

    def span(self, start: float, end: float, score: float = 0.0, query: str = "", text: str = "") -> Cut:
        return Cut(self.video, self.source, start, end, score, query, text, self.audio_track, self.fingerprint)

    def clips_in(self, start: float, end: float) -> np.ndarray:
        """The clips whose middles lie in a span, in order of time."""
        clips = np.flatnonzero((start <= self.middles) & (self.middles < end))
        return clips[np.argsort(self.middles[clips], kind="stable")]

    def with_runs(self, clips: np.ndarray, query: str = "") -> "Matches":
        """The same video, where each run of the marked `clips` is a moment."""
        firsts, stops = np.flatnonzero(np.diff(clips, prepend=False, append=False)).reshape(-1, 2).T
        if not len(firsts):
            return replace(self, moments=[])
        peaks = np.maximum.reduceat(np.where(clips, self.scores, -np.inf), firsts)
        rows = zip(self.times[firsts, 0].tolist(), self.times[stops - 1, 1].tolist(), peaks.tolist(), strict=True)
        moments = [Moment(self.video, start, end, peak, self.source, query=query) for start, end, peak in rows]
        return replace(self, moments=moments)


def from_scores_file(lines: Sequence[ScoredVideo], audio_track: int | None, most_clips: int) -> list[Matches]:
    """A file from 0.1.0, or from elsewhere, names no moments. Its clips match if they score in its upper half."""
    videos = []
    for line in lines:
        times, scores = np.fromiter(chain.from_iterable(line.times), float).reshape(-1, 2), np.array(line.scores, float)
        videos.append(
            Matches(line.video, line.source, line.stored_source(), times, scores, line.matches(), audio_track)
        )
    if all(line.moments is not None for line in lines):
        return without_weak_detections(videos)
    halfway, best = _halfway(videos), top_clips(videos, most_clips)
    return [
        video.with_runs(clips & (video.scores >= halfway), line.prompt) if line.moments is None else video
        for line, video, clips in zip(lines, videos, best, strict=True)
    ]


def without_weak_detections(videos: list[Matches]) -> list[Matches]:
    """A trained run ranks all the footage, on a scale of its own. Only the upper half of that scale is a match."""
    if not any(_BY_RUN.search(moment.query) for video in videos for moment in video.moments[:1]):
        return videos
    least = min(_halfway(videos), MATCH)
    return [replace(video, moments=[each for each in video.moments if each.score >= least]) for video in videos]


def without_doubtful(videos: Sequence[Matches], min_score: float) -> tuple[list[Matches], list[Cut]]:
    """The videos without their doubtful moments, and those moments, best first.

    A wrong line in `find`'s list costs a glance, and a wrong cut spoils a reel. So a prompt keeps its sure matches, or
    if it has none, its likely ones.
    """
    likely, sure = sigmoid(logit(min_score) + np.array([_LIKELY_LOGITS, _SURE_LOGITS]))
    moments = [each for video in videos for each in video.moments]
    found = (each for each in moments if each.score < 1)  # Those that the user has kept score 1, and set no standard.
    best = {each.query: each.score for each in sorted(found, key=lambda moment: moment.score)}

    def is_doubtful(moment: Moment) -> bool:
        top = best.get(moment.query, 1.0)
        return moment.score < (max(sure, _SHARE_OF_BEST * top) if top >= sure else likely)

    kept = [replace(video, moments=list(filterfalse(is_doubtful, video.moments))) for video in videos]
    return kept, sorted(map(Cut.of, filter(is_doubtful, moments)), key=lambda cut: -cut.score)


def _halfway(videos: Sequence[Matches]) -> float:
    return (min(video.scores.min() for video in videos) + max(video.scores.max() for video in videos)) / 2


def top_clips(videos: Sequence[Matches], count: int) -> list[np.ndarray]:
    """For each video, which of its clips are among the `count` best of all."""
    scores = np.concatenate([video.scores for video in videos])
    last = min(count, len(scores)) - 1
    least = -np.partition(-scores, last)[last]
    chosen = scores > least
    chosen[np.flatnonzero(scores == least)[: count - chosen.sum()]] = True
    return np.split(chosen, np.cumsum([len(video.scores) for video in videos])[:-1])


def is_heard(cut: Cut) -> bool:
    """Whether it matched by its sound, so that all of it counts, whatever the picture shows."""
    return bool(cut.text or _HEARD.search(cut.query))


def phrase_of(cut: Cut) -> str:
    """What --said asked for; empty if the cut was found in another way."""
    found = _SAID.search(cut.query)
    return found[1].partition(", not ")[0] if found and cut.text else ""


def is_highlight(cut: Cut) -> bool:
    return cut.query == str(Query())


def unwanted_flaws(cut: Cut) -> list[Flaw]:
    """A quotation may be spoken over a slide, and someone may be looking for title cards."""
    wanted = cut.query.partition(", not ")[0].lower()
    if is_highlight(cut):  # Stars or fireworks may be just what a prompt asks for, but they are no highlight.
        return [Flaw.BLANK, Flaw.TITLE, Flaw.DARK, Flaw.HELD]
    if cut.text or _DARKNESS.search(wanted):
        return []
    if _HEARD.search(wanted):
        return [Flaw.BLANK]
    if _BY_EXAMPLE.search(wanted) or _LETTERING.search(wanted):
        return [Flaw.BLANK, Flaw.HELD]
    return [Flaw.BLANK, Flaw.TITLE, Flaw.HELD]
