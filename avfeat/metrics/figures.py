"""From per-video values to a figure, with its chance level and its interval."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avfeat.metrics.ranking import Metric
from avfeat.store.labels import Labels

_RESAMPLES = 2000
_RANDOM_RANKINGS = 20_000  # over all videos, which puts a simulated chance level within about 0.2
_MOST_RANDOM_SCORES = 2_000_000  # for one video; the longer it is, the less its random rankings differ


@dataclass(frozen=True)
class Case:
    """One ranking to judge: a video, or one of its queries."""

    video: str
    topic: str
    ratings: np.ndarray  # (annotators, clips); for moments, the (n, 2) true windows
    qid: int | str | None = None


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% bootstrap interval over videos
    high: float


def cases_of(video: str, labels: Labels) -> list[Case]:
    """Videos without clip labels give none; nor does a user's video without a highlight, which has no best order."""
    if rated := [query for query in labels.queries if query.ratings]:
        return [Case(video, labels.topic, np.array(query.ratings), query.qid) for query in rated]
    if labels.ratings or any(labels.target):
        return [Case(video, labels.topic, np.atleast_2d(np.array(labels.ratings or labels.target)))]
    return []


def moment_cases(video: str, labels: Labels) -> list[Case]:
    return [Case(video, labels.topic, np.array(query.windows), query.qid) for query in labels.queries if query.windows]


def measure(metric: Metric, cases: Sequence[Case], scores: Sequence[np.ndarray]) -> np.ndarray:
    pairs = zip(cases, scores, strict=True)
    return metric.scale * np.array([metric.measure(case.ratings, row[None])[0] for case, row in pairs])


def chance(metric: Metric, cases: Sequence[Case]) -> float:
    random, draws = np.random.default_rng(0), int(np.clip(_RANDOM_RANKINGS // len(cases), 4, 2000))

    def simulate(ratings: np.ndarray) -> float:
        clips = ratings.shape[1]
        rankings = min(draws, max(_MOST_RANDOM_SCORES // clips, 4))
        return float(metric.measure(ratings, random.random((rankings, clips))).mean())

    values = [(metric.chance or simulate)(case.ratings) for case in cases]
    return metric.scale * mean(cases, np.array(values))


def mean(cases: Sequence[Case], values: np.ndarray) -> float:
    """The mean within each topic, then over topics."""
    return float(np.average(values, weights=_weights(cases)))


def by_topic(cases: Sequence[Case], values: np.ndarray) -> dict[str, float]:
    topics = np.array([case.topic for case in cases])
    return {str(topic): float(values[topics == topic].mean()) for topic in np.unique(topics) if topic}


def estimate(cases: Sequence[Case], values: np.ndarray) -> Estimate:
    """Videos are resampled across topics, keeping their weights: a topic may have a single test video."""
    videos = np.unique([case.video for case in cases], return_inverse=True)[1]
    weights = _weights(cases)
    totals, weights = np.bincount(videos, weights * values), np.bincount(videos, weights)
    random = np.random.default_rng(0)
    draws = (random.integers(len(totals), size=len(totals)) for _ in range(_RESAMPLES))
    low, high = np.percentile([totals[draw].sum() / weights[draw].sum() for draw in draws], [2.5, 97.5])
    return Estimate(mean(cases, values), float(low), float(high))


def _weights(cases: Sequence[Case]) -> np.ndarray:
    sizes = Counter(case.topic for case in cases)
    return np.array([1 / sizes[case.topic] for case in cases])
