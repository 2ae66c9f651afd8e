"""QVHighlights' official highlight metrics, at its three levels. Scores may be shorter or longer than the labels."""

import numpy as np

from avfeat.metrics.ranking import Metric, best_first

LEVELS = {"Very Good": 4, "Good": 3, "Fair": 2}


def interpolated_ap(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean, over the thresholds where recall rises, of the best precision at that threshold or a lower one."""
    clips = positive.shape[1]
    fitted = np.zeros((len(scores), clips))
    fitted[:, : scores.shape[1]] = scores[:, :clips]
    order = best_first(fitted)
    threshold = np.ones(fitted.shape, bool)  # Equal scores form one, at the last of them.
    threshold[:, :-1] = np.diff(np.sort(-fitted)) != 0
    found = positive[:, order].cumsum(axis=-1) * threshold
    precision = np.maximum.accumulate((found / np.arange(1, clips + 1))[..., ::-1], axis=-1)[..., ::-1]
    rises = np.diff(np.maximum.accumulate(found, axis=-1), prepend=0) > 0
    return ((precision * rises).sum(axis=-1) / np.maximum(rises.sum(axis=-1), 1)).mean(axis=0)


def hit_at_1(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    hit = np.append(positive.any(axis=0), False)  # A best clip past the labels' end misses.
    return hit[np.minimum(scores.argmax(axis=1), positive.shape[1])].astype(float)


def _at_level(name: str, least: int) -> list[Metric]:
    return [
        Metric(f"QVHighlights mAP, {name}", lambda ratings, scores: interpolated_ap(ratings >= least, scores)),
        Metric(
            f"QVHighlights HIT@1, {name}",
            lambda ratings, scores: hit_at_1(ratings >= least, scores),
            chance=lambda ratings: float((ratings >= least).any(axis=0).mean()),
        ),
    ]


METRICS = [metric for name, least in LEVELS.items() for metric in _at_level(name, least)]
