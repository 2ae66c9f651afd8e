"""The best moments of many videos."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from avfeat.search.maths import logit
from avfeat.search.results import Moment, Result
from avfeat.search.scorer import Scorer
from avfeat.search.table import ClipTable

_SLACK_LOGITS = 0.1  # Ceilings from an index's rounded vectors may be too low by about a quarter of this.
_MOST_NEAR_TIES = 200  # Past this many videos beyond the list's length, near ties are no longer looked into.
_FIRST_BATCH, _LARGEST_BATCH = 16, 256


def best_of(moments: Iterable[Moment], top: int) -> list[Moment]:
    """Ties go by video and time, so that the order in which videos are read does not matter."""
    return heapq.nsmallest(top, moments, key=lambda moment: (-moment.score, moment.video, moment.start, moment.query))


@dataclass(frozen=True)
class Survey:
    """What one pass over the tables says of each video."""

    videos: list[str]
    ceilings: dict[str, np.ndarray]  # for each query, (videos,) the most that a video's moments can score
    variety: int  # how many different subjects the footage shows

    def limited_to(self, limits: Mapping[str, float]) -> "Survey":
        """Only the videos in `limits`, none with a ceiling above its limit."""
        kept = [number for number, video in enumerate(self.videos) if video in limits]
        videos = [self.videos[number] for number in kept]
        most = np.array([limits[video] for video in videos])
        return Survey(videos, {name: np.minimum(own[kept], most) for name, own in self.ceilings.items()}, self.variety)


def survey(tables: Iterable[ClipTable], scorers: Mapping[str, Scorer]) -> Survey:
    videos: list[str] = []
    ceilings: dict[str, list[np.ndarray]] = {name: [np.empty(0)] for name in scorers}
    subjects: set[int] = set()
    for table in tables:
        videos += table.videos
        subjects.update(np.flatnonzero(np.bincount(table.subjects)).tolist())
        for name, scorer in scorers.items():
            own = scorer.ceilings(table)
            ceilings[name].append(np.ones(len(table.videos)) if own is None else table.best_per_video(own))
    return Survey(videos, {name: np.concatenate(parts) for name, parts in ceilings.items()}, len(subjects))


def best_by_ceilings(
    videos: Sequence[str],
    ceilings: np.ndarray,
    score: Callable[[list[str]], Iterable[Result]],
    top: int,
    min_score: float,
) -> list[Moment]:
    """Score videos from the most promising down, until none of the rest could make the list."""
    order = np.argsort(-ceilings, kind="stable")
    limits = logit(ceilings[order])
    limits[: top + _MOST_NEAR_TIES] += _SLACK_LOGITS
    best: list[Moment] = []
    done, size = 0, _FIRST_BATCH
    while True:
        needed = logit(best[-1].score) + 1e-6 if len(best) == top else logit(min_score)
        batch = order[done : done + size][limits[done : done + size] >= needed]
        if not len(batch):
            return best
        moments = (each for result in score([videos[number] for number in batch]) for each in result.moments)
        best = best_of([*best, *(each for each in moments if each.score >= min_score)], top)
        done, size = done + size, min(2 * size, _LARGEST_BATCH)
