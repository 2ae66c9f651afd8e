"""The datasets by name."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from avfeat.datasets import charades, labels, qvhighlights, tvsum, youtube
from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.splits import folds
from avfeat.errors import AvfeatError, UsageError

_DEFINITIONS = {module.DATASET.name: module.DATASET for module in (tvsum, youtube, qvhighlights, charades, labels)}


def register_dataset(definition: Definition) -> None:
    """Let `prepare`, `train`, `score`, `evaluate` and `export` use a dataset of your own, in this process."""
    _DEFINITIONS[definition.name] = definition


def definition_of(name: str) -> Definition:
    if name not in _DEFINITIONS:
        known = ", ".join(each.name for each in _DEFINITIONS.values() if not each.users_own)
        raise UsageError(
            f"Unknown dataset {name!r}. Choose from: {known}. For one of your own, call avfeat.register_dataset first."
        )
    return _DEFINITIONS[name]


def ranges_rule(clips: str) -> Callable[[int, float], np.ndarray] | None:
    """How to cut a new video into clips like those that `Spec.clips` names. None for regular clips."""
    return _DEFINITIONS[clips].ranges_for if clips in _DEFINITIONS else None


def recognise(path: Path) -> Definition:
    """The dataset whose annotations a file or folder holds. Any other file is taken for a user's labels."""
    if not path.exists():
        raise AvfeatError(f"{path} does not exist.")
    found = _recogniser(path)
    if not found and (path.is_dir() or path.suffix.lower() in (".json", ".jsonl")):
        raise AvfeatError(f"{path} holds no annotations that avfeat knows. docs/researchers.md lists the formats.")
    return found or labels.DATASET


def read_annotations(name: str, path: Path, rate_of: RateOf = lambda video: None) -> Annotations:
    """A dataset's labels, with five folds beside any splits of its own."""
    definition = definition_of(name)
    if not path.exists():
        raise AvfeatError(f"{path} does not exist. docs/{name}.md says where to get the annotations.")
    if definition.recognises and not definition.recognises(path) and (other := _recogniser(path)):
        raise AvfeatError(f"{path} holds the annotations of {other.name}, not of {name}.")
    read = definition.read(path, rate_of)
    if not read.labels:
        raise AvfeatError(f"{path} holds no {name} annotations. docs/{name}.md lists the formats.")
    labelled = {video: row.topic for video, row in read.labels.items() if row.is_labelled}
    return Annotations(read.labels, read.ranges, folds(labelled) | read.splits)


def _recogniser(path: Path) -> Definition | None:
    return next((each for each in _DEFINITIONS.values() if each.recognises and each.recognises(path)), None)
