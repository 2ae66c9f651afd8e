"""YouTube Highlights: a clip is positive if the uploader's edit kept it."""

from avfeat.metrics.ranking import Metric, trapezoid_ap

METRICS = [Metric("YouTube mAP", lambda ratings, scores: trapezoid_ap(ratings > 0, scores))]
