"""The shape that every way of scoring has: prompts, examples, words, sounds, runs and label-free highlights."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from avfeat.search.moments import spans_of
from avfeat.search.results import MATCH, Detection, Moment, Result
from avfeat.search.table import ClipTable
from avfeat.store import Video

if TYPE_CHECKING:
    from avfeat.search.pictures import Pictures


class Scorer(ABC):
    """Turns a video into a score for each clip, and ranked moments. The result depends on no other video."""

    tracks: tuple[str, ...] = ()  # the tracks that a video must have
    optional_tracks: tuple[str, ...] = ("shots",)  # used where a video has them, and never extracted for the purpose
    min_score = MATCH  # weaker moments are listed only on request
    exact_times = False  # whether its moments are finer than clips, and so should be kept when scorers combine
    most_seconds = np.inf  # the length at which its moments stop growing
    pictures: "Pictures | None" = None  # what makes the tables that `ceilings` takes

    @abstractmethod
    def score(self, video: Video) -> Result: ...

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        """One result per video, in order. Override it where batches are faster."""
        return map(self.score, videos)

    def ceilings(self, table: ClipTable) -> np.ndarray | None:
        """The most that each clip can score, if that is quick to say. Videos that cannot lead are then never read."""
        return None

    def requirements(self) -> list["Scorer"]:
        """The scorers that this one never scores a video higher than."""
        return [self]

    def min_score_among(self, variety: int) -> float:
        """The default --min-score for footage that shows this many different subjects."""
        return self.min_score


def moment_of(video: Video, start: float, end: float, score: float, text: str = "") -> Moment:
    return Moment(video.id, float(start), float(end), float(score), source=video.source, text=text)


def result_of(
    video: Video, scores: np.ndarray, moments: Iterable[Moment] | None = None, detection: Detection | None = None
) -> Result:
    """A result from scores per clip. Unless `moments` are given, they are the peaks of those scores."""
    if moments is None:
        moments = [moment_of(video, *span) for span in spans_of(video, scores)]
    return Result(
        video=video.id,
        times=video.times,
        scores=scores,
        moments=tuple(sorted(moments, key=lambda moment: -moment.score)),
        fingerprint=video.entry.source,
        detection=detection or Detection(),
    )
