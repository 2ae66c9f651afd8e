"""TVSum: each of the 20 annotators is scored apart, and the results are averaged."""

import numpy as np

from avfeat.metrics.ranking import Metric, best_first, trapezoid_ap


def top_half(ratings: np.ndarray) -> np.ndarray:
    """MINI-Net's labels: an annotator's best half of the clips, ties going to the earlier."""
    return best_first(ratings).argsort(axis=-1) < ratings.shape[1] // 2


def above_median(ratings: np.ndarray) -> np.ndarray:
    """UMT's labels."""
    return ratings > np.median(ratings, axis=1, keepdims=True)


def _correlation(name: str, function: str) -> Metric:
    def measure(ratings: np.ndarray, scores: np.ndarray) -> np.ndarray:
        from scipy import stats

        correlate = getattr(stats, function)
        # A constant ranking or annotator has no order to agree with, and counts as 0.
        pairs = [[correlate(r, s).statistic if np.ptp(r) and np.ptp(s) else 0.0 for r in ratings] for s in scores]
        return np.mean(pairs, axis=1)

    return Metric(name, measure, chance=lambda ratings: 0.0, scale=1.0)


METRICS = [
    Metric("TVSum top-5 mAP, top-half labels", lambda ratings, scores: trapezoid_ap(top_half(ratings), scores, 5)),
    Metric("TVSum top-5 mAP, median labels", lambda ratings, scores: trapezoid_ap(above_median(ratings), scores, 5)),
    _correlation("TVSum Kendall's tau", "kendalltau"),
    _correlation("TVSum Spearman's rho", "spearmanr"),
]
