from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.datasets import published as importing
from avfeat.datasets.annotations import CLIP_SECONDS, DATASETS, Annotations, read_annotations
from avfeat.datasets.layouts import find_streams
from avfeat.datasets.splits import folds, read_given
from avfeat.errors import AvfeatError, UsageError, VideoError, choose, some
from avfeat.files import PathLike, as_path, key_of
from avfeat.observer import Progress
from avfeat.store import Store, writer
from avfeat.store.failures import read_failures
from avfeat.store.labels import Dataset, read_dataset, write_dataset
from avfeat.store.manifest import is_store

MISSING = "missing"
_LENGTH_TOLERANCE_SECONDS = 2.0


@dataclass(frozen=True)
class Preparation:
    path: Path
    dataset: Dataset
    missing: list[str]
    failed: dict[str, str]  # id to cause, lengths that disagree with the labels included
    aligned: list[str]  # imported videos that gained or lost a row or two to fit their labels


def prepare(
    dataset: str,
    output: PathLike,
    *,
    annotations: PathLike,
    videos: PathLike | None = None,
    published: PathLike | None = None,
    splits: PathLike | None = None,
    pipeline: PathLike | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str | None = None,
    decoder: str | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
) -> Preparation:
    """Put a dataset's features, labels and splits in one store. With `videos`, `extract`'s options apply."""
    choose("dataset", dataset, DATASETS)
    extraction = {
        "pipeline": pipeline,
        "features": features,
        "weights": weights,
        "device": device,
        "decoder": decoder,
        "shard": shard,
        "ray": ray,
        "retry_failed": retry_failed,
    }
    if bool(videos) == bool(published):
        raise UsageError("Pass either --videos, to extract features, or --published, to import them.")
    if published and (used := [key for key, value in extraction.items() if value]):
        raise UsageError(f"--{used[0].replace('_', '-')} applies to --videos, not to --published.")
    store, root = as_path(output), as_path(videos or published or "")
    if not root.is_dir():
        raise AvfeatError(f"{root} is not a folder.")
    if is_store(store) and (old := read_dataset(store)) and old.name != dataset and not overwrite:
        raise AvfeatError(f"{store} holds {old.name}. Give -o another folder, or pass --overwrite.")
    given = read_given(as_path(splits)) if splits else None
    if published:
        read = read_annotations(dataset, as_path(annotations))
        left_out, aligned = _import(read, root, store, overwrite)
    else:
        read, left_out = _extract(dataset, as_path(annotations), root, store, overwrite, extraction)
        aligned = []
    named = folds({video: labels.topic for video, labels in read.labels.items() if labels.target})
    named |= {name: split for name, split in (("native", read.native), ("given", given)) if split}
    if given and not read.labels.keys() & {*given.train, *given.test}:
        raise AvfeatError(f"{splits} names none of the annotated videos, such as {some(read.labels, 2)}.")
    if given:
        unknown = [video for video in given.train + given.val + given.test if video not in read.labels]
        left_out |= dict.fromkeys(unknown, MISSING)
    kept = {video: labels for video, labels in read.labels.items() if video not in left_out}
    result = Dataset(dataset, kept, named, left_out)
    write_dataset(store, result)
    missing = [video for video, reason in left_out.items() if reason == MISSING]
    return Preparation(store, result, missing, {v: why for v, why in left_out.items() if why != MISSING}, aligned)


def _import(read: Annotations, root: Path, path: Path, overwrite: bool) -> tuple[dict[str, str], list[str]]:
    streams = find_streams(root)
    specs = importing.imported_specs(root, streams, list(read.labels))
    writer.claim(path, specs, {"published": str(root)}, overwrite)
    store, left_out, aligned = Store(path), dict[str, str](), list[str]()
    with writer.Writer(path, specs) as shards, Progress("Importing", len(read.ranges)) as progress:
        for done, (video, times) in enumerate(read.ranges.items()):
            progress.update(done, f"{done}/{len(read.ranges)} videos")
            stored = _holds(store, video, times) and specs.keys() <= store.places(video).keys()
            if not importing.has_files(root, streams, video):
                left_out |= {} if stored else {video: MISSING}
                continue
            try:
                imported, changed = importing.import_video(root, streams, specs, video, times, store.revision + 1)
            except VideoError as error:
                left_out[video] = str(error)
                continue
            aligned += [video] * changed
            old = store.read(video, specs).features if stored else {}
            if not all(np.array_equal(rows, old.get(name, ())) for name, rows in imported.features.items()):
                shards.add(imported)
    if overwrite:
        writer.prune(path)
    return left_out, aligned


def _extract(
    dataset: str, annotations: Path, root: Path, path: Path, overwrite: bool, options: Mapping[str, Any]
) -> tuple[Annotations, dict[str, str]]:
    from avfeat.api.extract import extract_files
    from avfeat.extraction.inputs import by_dataset_id
    from avfeat.extraction.recipe import resolve_recipe
    from avfeat.media.probe import frame_rate

    file_of = by_dataset_id(root)
    known = (old.videos if (old := read_dataset(path)) else {}) if is_store(path) else {}
    before = Store(path) if is_store(path) else None

    def rate_of(video: str) -> float | None:
        """Measuring a rate reads the whole file, so a stored video keeps the one that it has."""
        file = file_of(video)
        if (
            before
            and video in known
            and video in before
            and (not file or before.entry(video).source.looks_unchanged(file))
        ):
            return known[video].fps
        return frame_rate(file) if file else None

    read = read_annotations(dataset, annotations, rate_of)
    files = {video: file for video in read.labels if (file := file_of(video))}
    if not files:
        raise AvfeatError(
            f"{root} holds none of the annotated videos. Their files are named like {some(read.labels, 2)}."
        )
    running = {key: options[key] for key in ("shard", "ray", "retry_failed")}
    chosen = {key: options[key] for key in ("features", "weights", "device", "decoder")}
    recipe = resolve_recipe(
        options["pipeline"] or dataset, clip_seconds=CLIP_SECONDS, clips=None if read.regular else dataset, **chosen
    )
    extract_files(files, path, recipe, ranges=read.ranges, overwrite=overwrite, **running)
    store, failures, left_out = Store(path), read_failures(path), {}
    for video, labels in read.labels.items():
        if video in failures:
            left_out[video] = failures[video].cause
        elif not _holds(store, video, read.ranges[video]):
            left_out[video] = MISSING
        elif abs(store.entry(video).seconds - labels.seconds) > _LENGTH_TOLERANCE_SECONDS:
            left_out[video] = (
                f"it lasts {store.entry(video).seconds:.1f} s, but its labels describe {labels.seconds:.1f} s"
            )
    return read, left_out


def _holds(store: Store, video: str, times: np.ndarray) -> bool:
    return video in store and store.entry(video).ranges == key_of(times.tolist())
