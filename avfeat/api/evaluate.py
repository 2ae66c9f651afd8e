from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from avfeat.datasets.annotations import read_annotations
from avfeat.datasets.labels import read_labels
from avfeat.datasets.splits import folds
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.files import PathLike, as_list, as_path, read_json
from avfeat.highlights.scores import ScoredVideo, read_scores
from avfeat.highlights.submission import read_submission
from avfeat.metrics import figures
from avfeat.metrics.figures import Case, Estimate
from avfeat.observer import note
from avfeat.store import open_store
from avfeat.store.labels import Dataset


@dataclass(frozen=True)
class Figure:
    protocol: str
    estimate: Estimate
    chance: float
    topics: dict[str, float]
    second: Estimate | None = None  # of the second file
    difference: Estimate | None = None  # the first less the second, paired by video


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    split: str  # empty if every labelled video counts
    subset: str
    videos: int
    figures: list[Figure]


def evaluate(
    scores: PathLike | Iterable[PathLike],
    *,
    store: PathLike | None = None,
    annotations: PathLike | None = None,
    split: str | None = None,
    subset: str | None = None,
) -> Evaluation:
    """Judge one score file, or compare two, by every protocol of the dataset."""
    paths = [as_path(path) for path in as_list(scores)]
    if len(paths) not in (1, 2) or bool(store) == bool(annotations):
        raise UsageError("Name one or two score files, and either --store or --annotations.")
    files = [_read(path) for path in paths]
    dataset = _stored(store) if store else _annotated(as_path(annotations or ""), files[0])
    split, subset, videos = _choose(dataset, files[0][0], split, subset, whole=not store)
    cases = [case for video in videos for case in figures.cases_of(video, dataset.videos[video])]
    if not cases:
        raise AvfeatError(f"None of the {len(videos)} videos to evaluate has clip labels.")
    rankings = [_match(path, rows, cases, split and subset) for path, rows in zip(paths, files, strict=True)]
    results = []
    for metric in figures.metrics_of(dataset.name):
        first, *rest = (figures.measure(metric, cases, ranking) for ranking in rankings)
        pair = [figures.estimate(cases, values) for second in rest for values in (second, first - second)]
        chance, topics = figures.chance(metric, cases), figures.by_topic(cases, first)
        results.append(Figure(metric.name, figures.estimate(cases, first), chance, topics, *pair))
    return Evaluation(dataset.name, split, subset, len({case.video for case in cases}), results)


class _Line(ScoredVideo):
    qid: int | str | None = None


def _read(path: Path) -> list[_Line]:
    if submission := read_submission(path):
        return [_Line(video=line.vid, scores=line.pred_saliency_scores, qid=line.qid) for line in submission]
    return [_Line(**structs.asdict(line)) for line in read_scores(path)]


def _stored(path: PathLike) -> Dataset:
    if not (dataset := open_store(path).dataset):
        raise AvfeatError(f"{path} holds no labels. Pass your labels file as --annotations.")
    return dataset


def _annotated(path: Path, rows: Sequence[_Line]) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".json":
        name = "tvsum" if "anno" in next(iter(read_json(path, dict[str, dict[str, Any]]).values()), {}) else "youtube"
    elif suffix == ".jsonl" or any(path.glob("highlight_*.jsonl")):
        name = "qvhighlights"
    elif any(path.glob("*/vlist*.json")) or (path / "youtube_anno.json").exists():
        name = "youtube"
    elif suffix == ".mat" or path.name.endswith("-anno.tsv") or path.is_dir():
        name = "tvsum"
    else:
        times = {row.video: np.array(row.times) for row in rows}
        # Scores of one subset leave the other labelled videos out on purpose.
        return read_labels(path, times, times.__getitem__, others_allowed=bool(rows[0].subset))
    read = read_annotations(name, path)
    splits = folds({video: labels.topic for video, labels in read.labels.items() if labels.target})
    return Dataset(name, read.labels, splits | ({"native": read.native} if read.native else {}))


def _choose(
    dataset: Dataset, line: _Line, split: str | None, subset: str | None, whole: bool
) -> tuple[str, str, list[str]]:
    """The videos to judge. Unless told otherwise, these are the ones that `score` was asked for."""
    if (whole and not (split or subset or line.split in dataset.splits)) or (dataset.name == "labels" and line.subset):
        return "", "", list(dataset.videos)
    split = split or (line.split if line.split in dataset.splits else dataset.default_split)
    lists = dataset.split(split)
    if not (subset := subset or line.subset):
        tested = any(dataset.videos[video].target for video in lists.test)
        subset = (
            "val"
            if lists.val and (not tested or line.video in lists.val) and (line.qid is not None or not tested)
            else "test"
        )
    if absent := len(dataset.splits[split].subset(subset)) - len(lists.subset(subset)):
        note(f"{absent} of this split's {subset} videos have no features in the store, and do not count.")
    return split, subset, lists.subset(subset)


def _match(path: Path, rows: Sequence[_Line], cases: Sequence[Case], subset: str) -> list[np.ndarray]:
    by_query = rows[0].qid is not None
    lines = {str(row.qid) if by_query else row.video: row for row in rows}
    keys = [str(case.qid) if by_query else case.video for case in cases]
    if missing := [key for key in dict.fromkeys(keys) if key not in lines]:
        raise AvfeatError(
            f"{path} has no scores for {'query ' * by_query}{some(missing)}. Score all of them, or name --split."
        )
    if leaked := [key for key in dict.fromkeys(keys) if lines[key].trained_on]:
        if subset == "test":
            raise AvfeatError(
                f"The run behind {path} was trained on test videos ({some(leaked)}). Use the split it was trained on."
            )
        note(f"The run behind {path.name} was trained on {len(leaked)} of these videos, which flatters its figures.")
    for key, case in zip(keys, cases, strict=True):
        # QVHighlights' protocol itself cuts or pads.
        if case.qid is None and (found := len(lines[key].scores)) != case.ratings.shape[1]:
            raise AvfeatError(f"{path}: {key} has {found} scores, but its labels have {case.ratings.shape[1]} clips.")
    return [np.array(lines[key].scores) for key in keys]
