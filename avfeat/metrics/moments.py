"""Moment retrieval, as QVHighlights' and Charades-STA's papers measure it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

MOST_WINDOWS = 10  # Later ones do not count.
THRESHOLDS = np.linspace(0.5, 0.95, 10).round(2)


@dataclass(frozen=True)
class MomentMetric:
    name: str
    # From (n, 2) true windows and (m, 3) predicted start, end and score, as listed, to a value from 0 to 1.
    measure: Callable[[np.ndarray, np.ndarray], float]
    # Only true windows of (shortest, longest] seconds count, and only the queries that have one.
    lengths: tuple[float, float] = (-np.inf, np.inf)

    def counted(self, windows: np.ndarray) -> np.ndarray:
        seconds = windows[:, 1] - windows[:, 0]
        return windows[(self.lengths[0] < seconds) & (seconds <= self.lengths[1])]


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(len(first), len(second)): the intersection over the union of each pair of windows."""
    common = (np.minimum(first[:, 1:2], second[:, 1]) - np.maximum(first[:, :1], second[:, 0])).clip(min=0)
    union = (first[:, 1:2] - first[:, :1]) + (second[:, 1] - second[:, 0]) - common
    return common / np.maximum(union, 1e-12)


def recall_at_1(true: np.ndarray, predicted: np.ndarray, threshold: float) -> float:
    """Whether the first listed window overlaps any true one enough."""
    return float((iou(predicted[:1], true) >= threshold).any())


def average_precision(true: np.ndarray, predicted: np.ndarray, thresholds: np.ndarray = THRESHOLDS) -> float:
    """By falling score, each window takes the free true window that it overlaps most, if that reaches the threshold.

    AP is the area under the envelope of the precision. The result is its mean over the thresholds.
    """
    listed = predicted[:MOST_WINDOWS]
    overlaps = iou(listed[np.argsort(-listed[:, 2], kind="stable")], true)
    each = np.arange(len(thresholds))
    free = np.ones((len(thresholds), len(true)), bool)
    hits = np.zeros((len(thresholds), len(listed)), bool)
    for rank in np.flatnonzero(overlaps.max(axis=1) >= thresholds.min()):
        available = overlaps[rank] * free
        best = available.argmax(axis=1)
        hits[:, rank] = available[each, best] >= thresholds
        free[each, best] &= ~hits[:, rank]
    precision = hits.cumsum(axis=1) / np.arange(1, len(listed) + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return float((envelope * hits).sum(axis=1).mean() / len(true))


RECALLS = [MomentMetric(f"R1@{least}", partial(recall_at_1, threshold=least)) for least in (0.5, 0.7)]
OVERALL = [*RECALLS, MomentMetric("Moment mAP", average_precision)]
IN_DETAIL = [
    *OVERALL,
    *(MomentMetric(f"Moment mAP@{at}", partial(average_precision, thresholds=np.array([at]))) for at in (0.5, 0.75)),
    MomentMetric("Moment mAP, short", average_precision, lengths=(0, 10)),
    MomentMetric("Moment mAP, middle", average_precision, lengths=(10, 30)),
    MomentMetric("Moment mAP, long", average_precision, lengths=(30, 150)),
]
