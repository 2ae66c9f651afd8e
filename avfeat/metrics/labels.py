"""Users' own labels: a clip is positive if its target is at least half of the largest in its video."""

import numpy as np

from avfeat.metrics.ranking import Metric, trapezoid_ap


def _positive(target: np.ndarray) -> np.ndarray:
    return (target > 0) & (target >= target.max() / 2)


METRICS = [Metric("mAP on labels", lambda target, scores: trapezoid_ap(_positive(target), scores))]
