"""Scorers made of other scorers."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np

from avfeat.search.maths import logit, sigmoid
from avfeat.search.moments import spans_of
from avfeat.search.results import Detection, Moment, Result
from avfeat.search.scorer import Scorer, moment_of, result_of
from avfeat.search.table import ClipTable
from avfeat.store import Video

_AVOIDANCE_STEEPNESS = 3.0  # A clip that scores 0.5 for something avoided is held to 0.5, and one at 0.7 to 0.07.


class Combined(Scorer):
    def __init__(self, parts: Sequence[Scorer]) -> None:
        self.parts = parts
        self.tracks = tuple(dict.fromkeys(track for part in parts for track in part.tracks))
        optional = dict.fromkeys(track for part in parts for track in part.optional_tracks)
        self.optional_tracks = tuple(track for track in optional if track not in self.tracks)
        self.min_score = max(part.min_score for part in parts)
        self.exact_times = any(part.exact_times for part in parts)
        self.pictures = next((part.pictures for part in parts if part.pictures), None)

    @abstractmethod
    def _join(self, video: Video, results: Sequence[Result]) -> Result: ...

    def score(self, video: Video) -> Result:
        return self._join(video, [part.score(video) for part in self.parts])

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        own, *copies = tee(videos, len(self.parts) + 1)
        streams = [part.score_all(copy) for part, copy in zip(self.parts, copies, strict=True)]
        for video, *results in zip(own, *streams, strict=True):
            yield self._join(video, results)


class AllOf(Combined):
    """Everything must match at once, so a clip scores as its weakest part."""

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        scores = np.min([result.scores for result in results], axis=0)
        moments = None
        exact = next((result for part, result in zip(self.parts, results, strict=True) if part.exact_times), None)
        if exact:
            others = np.min([result.scores for result in results if result is not exact], axis=0)
            moments = [
                replace(moment, score=min(moment.score, best_during(moment, video.times, others)))
                for moment in exact.moments
            ]
        return result_of(video, scores, moments, _detection(results))

    def ceilings(self, table: ClipTable) -> np.ndarray | None:
        known = [ceilings for part in self.parts if (ceilings := part.ceilings(table)) is not None]
        return np.min(known, axis=0) if known else None

    def requirements(self) -> list[Scorer]:
        return [each for part in self.parts for each in part.requirements()]


class Adjusted(Combined):
    """One scorer, with its scores changed afterwards."""

    def __init__(self, base: Scorer, others: Sequence[Scorer] = ()) -> None:
        super().__init__([base, *others])
        self.base, self.min_score, self.most_seconds = base, base.min_score, base.most_seconds

    def min_score_among(self, variety: int) -> float:
        return self.base.min_score_among(variety)

    def _with_scores(self, video: Video, result: Result, scores: np.ndarray) -> Result:
        moments = [moment_of(video, *span) for span in spans_of(video, scores, self.most_seconds)]
        if self.exact_times:
            moments = [replace(moment, score=best_during(moment, video.times, scores)) for moment in result.moments]
        return result_of(video, scores, moments, result.detection)


class Without(Adjusted):
    """--not: a clip that matches one of `avoided` is ruled out."""

    def __init__(self, base: Scorer, avoided: Sequence[Scorer]) -> None:
        super().__init__(base, avoided)

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        wanted, *avoided = results
        allowed = sigmoid(-_AVOIDANCE_STEEPNESS * logit(np.max([result.scores for result in avoided], axis=0)))
        return self._with_scores(video, wanted, np.minimum(wanted.scores, allowed))

    def ceilings(self, table: ClipTable) -> np.ndarray | None:
        return self.base.ceilings(table)

    def requirements(self) -> list[Scorer]:
        return self.base.requirements()


class AnyOf(Combined):
    """Several named queries. A clip takes its best score, and each query keeps its own moments, under its name."""

    def __init__(self, queries: Mapping[str, Scorer]) -> None:
        super().__init__(list(queries.values()))
        self.queries = queries

    def min_score_among(self, variety: int) -> float:
        return max(part.min_score_among(variety) for part in self.parts)

    def ceilings(self, table: ClipTable) -> np.ndarray | None:
        known = [ceilings for part in self.parts if (ceilings := part.ceilings(table)) is not None]
        return np.max(known, axis=0) if len(known) == len(self.parts) else None

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        moments = [
            replace(moment, query=name)
            for name, result in zip(self.queries, results, strict=True)
            for moment in result.moments
        ]
        scores = np.max([result.scores for result in results], axis=0)
        return result_of(video, scores, moments, _detection(results))


def best_during(moment: Moment, times: np.ndarray, scores: np.ndarray) -> float:
    """The best score among the clips that a moment overlaps."""
    overlapping = (times[:, 0] < moment.end) & (times[:, 1] > moment.start)
    return float(scores[overlapping].max(initial=0))


def _detection(results: Sequence[Result]) -> Detection | None:
    return next((result.detection for result in results if result.detection.adaptation), None)
