"""What avfeat needs to know of a dataset. Each dataset's module fills in one `Definition`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from avfeat.datasets.layouts import Layout
from avfeat.metrics.moments import MomentMetric
from avfeat.metrics.ranking import Metric
from avfeat.store.labels import Labels, Split

RateOf = Callable[[str], float | None]  # a video's measured frame rate, if its file is at hand


@dataclass(frozen=True)
class Annotations:
    """What a dataset's files say."""

    labels: dict[str, Labels]
    # Each video's (clips, 2) seconds. Where the files give no length, it is left out and the clips follow the video.
    ranges: dict[str, np.ndarray] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)


@dataclass(frozen=True)
class Definition:
    name: str
    read: Callable[[Path, RateOf], Annotations]
    metrics: Sequence[Metric] = ()  # of clips' scores, the headline first
    moment_metrics: Sequence[MomentMetric] = ()  # of the windows predicted for a query
    recognises: Callable[[Path], bool] | None = None  # whether a file or folder holds these annotations
    pipeline: str = "default"  # the recipe for its features and training settings
    topics: Sequence[str] = ()  # in the order of the papers' tables, if that is not alphabetical
    clip_seconds: float = 2.0
    # For a dataset with irregular clips: clips like its own for any other video, from its frame count and rate.
    ranges_for: Callable[[int, float], np.ndarray] | None = None
    layouts: Mapping[str, Layout] = field(default_factory=dict)  # how other projects keep it, by project
    reports_on_val: bool = False  # Papers report on its `val` set, so training may not validate on it.
    users_own: bool = False  # It goes with any store, and no test set is held out unless a split is named.

    def regular_ranges(self, clips: int) -> np.ndarray:
        return (np.arange(clips)[:, None] + np.array([0.0, 1.0])) * self.clip_seconds
