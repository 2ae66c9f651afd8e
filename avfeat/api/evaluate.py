from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.datasets.judging import Figure, File, Judged, judge_clips, judge_moments
from avfeat.datasets.labels import read_labels
from avfeat.datasets.predictions import Prediction, read_predictions
from avfeat.datasets.registry import definition_of, read_annotations, recognise
from avfeat.datasets.selection import ALL, Part, lines_for, select
from avfeat.datasets.targets import fit_to_video
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.files import PathLike, as_list, as_path
from avfeat.observer import note
from avfeat.store import open_store
from avfeat.store.labels import Dataset


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    split: str  # empty if every labelled video counts; several, joined by +, for a cross-validation
    subset: str
    videos: int
    figures: list[Figure]
    judged: list[Judged] = field(default_factory=list, repr=False, compare=False)

    def records(self) -> list[dict[str, Any]]:
        """One flat record per protocol, for `pandas.DataFrame`."""
        records = []
        for figure in self.figures:
            record: dict[str, Any] = {"dataset": self.dataset, "split": self.split, "subset": self.subset}
            record |= {"protocol": figure.protocol, **vars(figure.estimate), "chance": figure.chance}
            for name in ("blind", "over_blind", "second", "difference"):
                if estimate := getattr(figure, name):
                    record |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
            records.append(record)
        return records

    def video_records(self) -> list[dict[str, Any]]:
        """One record per protocol and video, or query. With two files, `second` is the second's value."""
        return [
            {"protocol": each.figure.protocol, "video": case.video, "qid": case.qid, "topic": case.topic}
            | {name: float(values[row]) for name, values in zip(("value", "second"), each.values, strict=False)}
            for each in self.judged
            for row, case in enumerate(each.cases)
        ]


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
    read = [read_predictions(path) for path in paths]
    dataset = _stored(store) if store else _annotated(as_path(annotations or ""), read[0])
    for path, lines in zip(paths, read, strict=True):
        _check_same_dataset(path, lines, dataset, store or annotations)
    parts = select(dataset, read[0], split, subset, whole=not store)
    files = [File(path, lines_for(parts, lines)) for path, lines in zip(paths, read, strict=True)]
    definition = definition_of(dataset.name)
    judged = judge_moments(definition, dataset, parts, files)
    judged = judge_clips(definition, dataset, parts, files) + judged
    if not judged:
        raise _nothing_to_judge(dataset, parts, paths)
    videos = {case.video for each in judged for case in each.cases}
    scored = {line.video for line in read[0] if not line.trained_on and line.video in dataset.videos}
    unjudged = [video for video in scored.difference(*(part.videos for part in parts)) if dataset.videos[video].target]
    if unjudged and not (split or subset or read[0][0].split):
        note(f"{len(unjudged)} other labelled videos have scores. --split {ALL} judges those too.")
    return Evaluation(
        dataset=dataset.name,
        split="+".join(part.split for part in parts),
        subset=parts[0].subset,
        videos=len(videos),
        figures=[each.figure for each in judged],
        judged=judged,
    )


def _stored(path: PathLike) -> Dataset:
    if not (dataset := open_store(path).dataset):
        raise AvfeatError(f"{path} holds no labels. Pass your labels file as --annotations.")
    return dataset


def _annotated(path: Path, lines: Sequence[Prediction]) -> Dataset:
    definition = recognise(path)
    times = {line.video: np.array(line.times) for line in lines if line.times}
    if definition.users_own:
        if not times:
            raise AvfeatError(f"{path} is read as your own labels, which need scores with `video` and `times`.")
        sources = {line.video: line.source for line in lines if line.times}
        # Scores of one subset leave the other labelled videos out on purpose.
        return read_labels(path, sources, times.__getitem__, others_allowed=bool(lines[0].subset))
    read = read_annotations(definition.name, path)
    fitted = {
        video: fit_to_video(labels, labels.seconds or float(times[video].max()))
        for video, labels in read.labels.items()
        if video not in read.ranges and (labels.seconds or video in times)
    }
    return Dataset(definition.name, read.labels | fitted, read.splits)


def _check_same_dataset(path: Path, lines: Sequence[Prediction], dataset: Dataset, labels: object) -> None:
    if (videos := [line.video for line in lines if line.video]) and dataset.videos.keys().isdisjoint(videos):
        raise AvfeatError(
            f"{path} scores none of the videos in {labels} ({dataset.name}), so it is of another dataset or subset. "
            f"Its ids look like {videos[0]}, and the labels' like {some(dataset.videos, 1)}."
        )


def _nothing_to_judge(dataset: Dataset, parts: Sequence[Part], paths: Sequence[Path]) -> AvfeatError:
    labels = [dataset.videos[video] for part in parts for video in part.videos]
    if any(query.windows for each in labels for query in each.queries):
        return AvfeatError(
            f"{' and '.join(map(str, paths))} must predict windows for each query. "
            "Run `avfeat score` on the store with no prompt, or with a run of --model moments."
        )
    return AvfeatError(f"None of the {len(labels)} videos to evaluate has clip labels that these scores can meet.")
