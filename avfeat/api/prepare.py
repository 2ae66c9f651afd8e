from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avfeat.datasets.definition import Annotations, Definition
from avfeat.datasets.layouts import USUAL_LAYOUTS
from avfeat.datasets.published import MISSING, holds, import_features
from avfeat.datasets.registry import definition_of, read_annotations
from avfeat.datasets.splits import read_given
from avfeat.datasets.targets import fit_to_video
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.files import PathLike, as_path
from avfeat.observer import note
from avfeat.storage import Location, locate
from avfeat.store import Store
from avfeat.store.failures import read_failures
from avfeat.store.labels import Dataset, Labels, read_dataset, write_dataset
from avfeat.store.manifest import is_store

_LENGTH_TOLERANCE_SECONDS = 2.0


@dataclass(frozen=True)
class Preparation:
    path: Location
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
    precision: str | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
    drop_conflicting: bool = False,
) -> Preparation:
    """Put a dataset's features, labels and splits in one store. With `videos`, `extract`'s options apply."""
    definition = definition_of(dataset)
    extraction = {
        "pipeline": pipeline,
        "features": features,
        "weights": weights,
        "device": device,
        "decoder": decoder,
        "precision": precision,
        "shard": shard,
        "ray": ray,
        "retry_failed": retry_failed,
    }
    if bool(videos) == bool(published):
        raise UsageError("Pass either --videos, to extract features, or --published, to import them.")
    if published and (used := [key for key, value in extraction.items() if value]):
        raise UsageError(f"--{used[0].replace('_', '-')} applies to --videos, not to --published.")
    store, root = locate(output), as_path(videos or published or "")
    if not root.is_dir():
        raise AvfeatError(f"{root} is not a folder.")
    old = read_dataset(store) if is_store(store) else None
    if old and old.name != dataset and not overwrite:
        raise AvfeatError(f"{store} holds {old.name}. Give -o another folder, or pass --overwrite.")
    given = read_given(as_path(splits)) if splits else None
    if published:
        read = read_annotations(dataset, as_path(annotations))
        imported = import_features(definition, read, root, store, overwrite, drop_conflicting)
        left_out, aligned = imported.left_out, imported.aligned
    else:
        read, left_out = _extract(
            definition, as_path(annotations), root, store, overwrite, drop_conflicting, extraction
        )
        aligned = []
    named = dict(read.splits)
    if given:
        if not read.labels.keys() & {*given.train, *given.test}:
            raise AvfeatError(f"{splits} names none of the annotated videos, such as {some(read.labels, 2)}.")
        named["given"] = given
    elif old and old.name == dataset and "given" in old.splits:
        named["given"] = given = old.splits["given"]
    if given:
        unknown = [video for video in given.train + given.val + given.test if video not in read.labels]
        left_out |= dict.fromkeys(unknown, MISSING)
    result = Dataset(dataset, _labels_to_keep(read, left_out, Store(store, skip_damaged=True)), named, left_out)
    if published and any(labels.queries or labels.title for labels in result.videos.values()):
        from avfeat.datasets.query_features import import_text, texts_of

        queries = [query for video, labels in result.videos.items() for query in texts_of(video, labels)]
        import_text(root, (USUAL_LAYOUTS | dict(definition.layouts)).values(), queries, store)
    write_dataset(store, result)
    missing = [video for video, reason in left_out.items() if reason == MISSING]
    failed = {video: reason for video, reason in left_out.items() if reason != MISSING}
    return Preparation(store, result, missing=missing, failed=failed, aligned=aligned)


def _labels_to_keep(read: Annotations, left_out: Mapping[str, str], store: Store) -> dict[str, Labels]:
    """Where the annotations leave the clips to the video, the video also says where their windows must end."""
    kept = {video: labels for video, labels in read.labels.items() if video not in left_out}
    for video in kept.keys() - read.ranges.keys():
        kept[video] = fit_to_video(kept[video], kept[video].seconds or store.entry(video).seconds)
    queries = (query for labels in kept.values() for query in labels.queries)
    if empty := [query.qid for query in queries if query.windows and all(a >= b for a, b in query.windows)]:
        note(f"Queries whose window has no length within the video are not trained on, and always miss: {some(empty)}.")
    return kept


def _extract(
    definition: Definition,
    annotations: Path,
    root: Path,
    path: Location,
    overwrite: bool,
    drop_conflicting: bool,
    options: Mapping[str, Any],
) -> tuple[Annotations, dict[str, str]]:
    from avfeat.api.extract import extract_files
    from avfeat.extraction.inputs import by_dataset_id
    from avfeat.extraction.recipe import resolve_recipe
    from avfeat.media.probe import frame_rate

    file_of = by_dataset_id(root)
    before = Store(path, skip_damaged=True) if is_store(path) else None
    known = before.dataset.videos if before is not None and before.dataset else {}

    def rate_of(video: str) -> float | None:
        """Measuring a rate reads the whole file, so a stored video keeps the one that it has."""
        file = file_of(video)
        stored = before.entry(video) if before is not None and video in known and video in before else None
        if stored and (not file or stored.source.looks_unchanged(file)):
            return known[video].fps
        return frame_rate(file) if file else None

    read = read_annotations(definition.name, annotations, rate_of)
    files = {video: file for video in read.labels if (file := file_of(video))}
    if not files:
        raise AvfeatError(
            f"{root} holds none of the annotated videos. Their files are named like {some(read.labels, 2)}."
        )
    running = {key: options[key] for key in ("shard", "ray", "retry_failed")}
    chosen = {key: options[key] for key in ("features", "weights", "device", "decoder", "precision")}
    recipe = resolve_recipe(
        options["pipeline"] or definition.pipeline,
        clip_seconds=definition.clip_seconds,
        clips=definition.name if definition.ranges_for else None,
        **chosen,
    )
    result = extract_files(
        files, path, recipe, ranges=read.ranges, overwrite=overwrite, drop_conflicting=drop_conflicting, **running
    )
    if result.dropped:
        note(f"Dropped {result.dropped}.")
    store, failures, left_out = Store(path, skip_damaged=True), read_failures(path), {}
    for video, labels in read.labels.items():
        if video in failures:
            left_out[video] = failures[video].cause
        elif not holds(store, video, read.ranges.get(video)):
            left_out[video] = MISSING
        elif labels.seconds and abs(store.entry(video).seconds - labels.seconds) > _LENGTH_TOLERANCE_SECONDS:
            left_out[video] = (
                f"it lasts {store.entry(video).seconds:.1f} s, but its labels describe {labels.seconds:.1f} s"
            )
    return read, left_out
