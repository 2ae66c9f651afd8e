"""What a metric is, and the average precision that most protocols share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Metric:
    name: str
    # From (annotators, clips) ratings and (rankings, clips) scores to one value per ranking.
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray]
    # The exact expectation under a random ranking, where one is known; otherwise it is simulated.
    chance: Callable[[np.ndarray], float] | None = None
    scale: float = 100.0


def best_first(scores: np.ndarray) -> np.ndarray:
    """Clip numbers by falling score; of equal scores, the earlier clip comes first."""
    return np.argsort(-scores, axis=-1, kind="stable")


def trapezoid_ap(positive: np.ndarray, scores: np.ndarray, top: int | None = None) -> np.ndarray:
    """The mean over annotators of the area under the precision-recall curve, within the `top` clips."""
    hits = positive[:, best_first(scores)[:, :top]]
    precision = hits.cumsum(axis=-1) / np.arange(1, hits.shape[-1] + 1)
    before = np.concatenate([np.ones_like(precision[..., :1]), precision[..., :-1]], axis=-1)
    return ((hits * (before + precision) / 2).sum(axis=-1) / np.maximum(hits.sum(axis=-1), 1)).mean(axis=0)
