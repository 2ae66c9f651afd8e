"""What every dataset's reader returns, and the datasets by name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from avfeat.errors import AvfeatError, choose
from avfeat.store.labels import Labels, Split

DATASETS = ("tvsum", "youtube", "qvhighlights")
CLIP_SECONDS = 2.0  # TVSum's shots and QVHighlights' clips
RateOf = Callable[[str], float | None]  # a video's measured frame rate, if its file is at hand


@dataclass(frozen=True)
class Annotations:
    labels: dict[str, Labels]
    ranges: dict[str, np.ndarray]  # (clips, 2) seconds
    native: Split | None = None
    regular: bool = True  # whether the ranges are consecutive clips of CLIP_SECONDS


def read_annotations(dataset: str, path: Path, rate_of: RateOf = lambda video: None) -> Annotations:
    if not path.exists():
        raise AvfeatError(f"{path} does not exist. docs/{dataset}.md says where to get the annotations.")
    annotations = import_module(f"avfeat.datasets.{choose('dataset', dataset, DATASETS)}").read(path, rate_of)
    if not annotations.labels:
        raise AvfeatError(f"{path} holds no {dataset} annotations. docs/{dataset}.md lists the formats.")
    return annotations


def regular_ranges(clips: int) -> np.ndarray:
    return (np.arange(clips)[:, None] + np.array([0.0, 1.0])) * CLIP_SECONDS
