"""Scorers made of other scorers."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np

from avfeat.search.results import Detection, Moment, Result
from avfeat.search.scorer import Scorer, result_of
from avfeat.store import Video


class _Combined(Scorer):
    def __init__(self, parts: Sequence[Scorer]) -> None:
        self.parts = parts
        self.tracks = tuple(dict.fromkeys(track for part in parts for track in part.tracks))
        optional = dict.fromkeys(track for part in parts for track in part.optional_tracks)
        self.optional_tracks = tuple(track for track in optional if track not in self.tracks)
        self.min_score = max(part.min_score for part in parts)
        self.exact_times = any(part.exact_times for part in parts)

    @abstractmethod
    def _join(self, video: Video, results: Sequence[Result]) -> Result: ...

    def score(self, video: Video) -> Result:
        return self._join(video, [part.score(video) for part in self.parts])

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        own, *copies = tee(videos, len(self.parts) + 1)
        streams = [part.score_all(copy) for part, copy in zip(self.parts, copies, strict=True)]
        for video, *results in zip(own, *streams, strict=True):
            yield self._join(video, results)


class AllOf(_Combined):
    """Everything must match at once, so a clip scores as its weakest part."""

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        if len(results) == 1:
            return results[0]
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


class AnyOf(_Combined):
    """Several named queries. A clip takes its best score, and each query keeps its own moments, under its name."""

    def __init__(self, queries: Mapping[str, Scorer]) -> None:
        super().__init__(list(queries.values()))
        self.names = list(queries)

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        moments = [
            replace(moment, query=name)
            for name, result in zip(self.names, results, strict=True)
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
