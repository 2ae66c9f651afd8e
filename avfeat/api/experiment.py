import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from avfeat.api.experiment_jobs import Job, Test, run_jobs
from avfeat.cards import feature_names
from avfeat.datasets.comparison import Row, Table, compare
from avfeat.datasets.labels import read_store_labels
from avfeat.datasets.result_files import as_csv, as_latex, as_markdown, records_of
from avfeat.datasets.selection import ALL, Part
from avfeat.errors import AvfeatError, UsageError, choose, some
from avfeat.files import PathLike, as_list, as_path, holds_other_files, key_of, write_bytes
from avfeat.learning.models import Model, find_model
from avfeat.learning.plan import plan_run
from avfeat.learning.run import Blueprint
from avfeat.learning.settings import setting_names
from avfeat.observer import Observer, note, observing
from avfeat.store import Store, open_store
from avfeat.store.labels import Dataset

MOST_SEEDS = 100
_MARK = ".avfeat-experiment"


@dataclass(frozen=True)
class Experiment:
    path: Path
    tables: list[Table]  # for each store that was tested on, one per protocol

    def records(self) -> list[dict[str, Any]]:
        """The lines of results.csv, for `pandas.DataFrame`."""
        return records_of(self.tables)


@dataclass(frozen=True)
class _Variant:
    """One entry of --model."""

    label: str
    name: str  # a built-in model, or the path of a card
    model: Model
    settings: dict[str, Any]


@dataclass(frozen=True)
class _Target:
    """A store to test on."""

    store: Store
    dataset: Dataset
    key: str  # changes with its place and its videos


def experiment(
    store: PathLike,
    output: PathLike,
    *,
    model: str | Iterable[PathLike] = "blend",
    split: str | Iterable[str] | None = None,
    seeds: int = 1,
    adapt: str | Iterable[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    test_on: str | Iterable[PathLike] | None = None,
    labels: PathLike | None = None,
    features: str | list[str] | None = None,
    pipeline: PathLike | None = None,
    device: str = "auto",
    ray: str | None = None,
) -> Experiment:
    """Train and test models x splits x seeds x adaptations, and write the tables. Called again, it resumes."""
    folder, opened, labels_path = as_path(output), open_store(store), as_path(labels) if labels else None
    if not 1 <= seeds <= MOST_SEEDS:
        raise UsageError(f"--seeds is how many to run, from 1 to {MOST_SEEDS}; got {seeds}.")
    if holds_other_files(folder) and not (folder / _MARK).exists():
        raise AvfeatError(f"{folder} exists and is not an earlier experiment. Give -o a new or empty folder.")
    variants, adaptations = _variants(_names(model), settings or {}), _names(adapt)
    known = dict.fromkeys(name for variant in variants for name in variant.model.method_type.adaptations)
    for name in adaptations:
        choose("adaptation for these models", name, ["none", *known])
    own = _target(opened, labels_path)
    targets = [own, *(_target(open_store(path), None) for path in _names(test_on))]
    splits = _splits(own.dataset, _names(split))
    training: dict[str, Any] = {"labels": labels_path, "pipeline": pipeline, "features": feature_names(features)}
    jobs: dict[Path, Job] = {}
    # For each target: its rows, each with the score file of every split and seed.
    files: list[dict[Row, dict[tuple[str, int], Path]]] = [{} for _ in targets]
    for variant, split_name, seed in product(variants, splits, range(seeds)):
        with observing(Observer()):  # Every run is planned first, so that a mistake costs no training.
            blueprint = plan_run(
                opened, variant.model, split=split_name, seed=seed, settings=variant.settings, **training
            ).blueprint
        run = folder / "runs" / _run_name(blueprint)
        arguments = {"model": variant.name, "split": split_name, "seed": seed, "settings": variant.settings}
        job = jobs.setdefault(run, Job(store=str(opened.path), run=run, training=training | arguments))
        for (target, rows), adaptation in product(
            zip(targets, files, strict=True), _adaptations_of(blueprint, adaptations)
        ):
            scores = run / "scores" / f"{adaptation}-{target.key}.jsonl"
            rows.setdefault(Row(variant.label, adaptation), {})[split_name, seed] = scores
            part = _part(own, target, split_name)
            job.tests[scores] = Test(str(target.store.path), adaptation, part.subset or None, part.split or None)
    write_bytes(folder / _MARK, b"")
    try:
        run_jobs(list(jobs.values()), device, ray)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Finished runs are kept; the same command resumes.")
        raise
    tables = []
    for target, rows in zip(targets, files, strict=True):
        parts = _with_features({name: _part(own, target, name) for name in splits}, target, blueprint)
        title = own.store.path.name if target is own else f"{own.store.path.name}, tested on {target.store.path.name}"
        tables += compare(title, target.dataset, parts, rows)
    for suffix, text in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex)):
        write_bytes(folder / f"results.{suffix}", text(tables).encode())
    return Experiment(folder, tables)


def _names(value: object) -> list[str]:
    return feature_names(value if isinstance(value, str) else [str(item) for item in as_list(value)])


def _variants(names: Sequence[str], shared: Mapping[str, Any]) -> list[_Variant]:
    """A name may end in settings of its own: `jav:meta_epochs=0`. A shared setting goes to the models that have it."""
    if not names:
        raise UsageError("Name a model with --model.")
    variants, taken = [], set[str]()
    for text in names:
        name, *pairs = re.split(r":(?=\w+=)", text)
        model = find_model(name)
        known = [*setting_names(model.method_type.settings_type), *model.card.options]
        if model.card.paper:
            known.append("schedule")
        taken.update(known)
        settings = {key: value for key, value in shared.items() if key in known}
        for pair in pairs:
            key, _, value = pair.partition("=")
            settings[key] = value
        variants.append(_Variant(" ".join([model.card.name, *pairs]), str(model.path or name), model, settings))
    for key in shared:
        choose("setting for these models", key, sorted(taken))
    if len({variant.label for variant in variants}) < len(variants):
        raise UsageError("Two of these models' cards have the same name. Give each its own.")
    return variants


def _target(store: Store, labels: Path | None) -> _Target:
    dataset = read_store_labels(labels, store) if labels else store.dataset
    if not dataset:
        raise AvfeatError(f"{store.path} has no labels. Run `avfeat prepare`, or pass --labels.")
    # Imported features have no hash, so only the path tells a store from an altered copy of it.
    key = key_of(str(store.path), list(store.entries()), store.specs, dataset.name, dataset.splits)
    return _Target(store, dataset, key)


def _splits(dataset: Dataset, names: list[str]) -> list[str]:
    """With no name: the dataset's own split, or all its folds if it has only those."""
    folds = [name for name in dataset.splits if name.startswith("fold")]
    if names == [ALL] or (not names and dataset.default_split in folds):
        return [name for name in folds if dataset.split(name).test]
    return [choose("split", name, dataset.splits) for name in names or [dataset.default_split]]


def _part(own: _Target, target: _Target, split: str) -> Part:
    """The videos that a run of this split is tested on. Of another dataset: its own test set, or all of it."""
    dataset = target.dataset
    if dataset.name != own.dataset.name:
        split = dataset.default_split
        if split.startswith("fold"):
            return Part(split="", subset="", videos=list(dataset.videos), train=[])
    lists = dataset.split(split)
    tested = any(dataset.videos[video].is_labelled for video in lists.test)
    subset = "test" if tested or not lists.val else "val"
    return Part(split=split, subset=subset, videos=lists.subset(subset), train=lists.train)


def _with_features(parts: Mapping[str, Part], target: _Target, blueprint: Blueprint) -> dict[str, Part]:
    """Without the videos that lack one of the runs' features."""
    lacking = set(target.store.lacking(blueprint.record.specs)) & target.dataset.videos.keys()
    if lacking:
        note(f"{some(sorted(lacking))} in {target.store.path} lack a feature, and do not count.")
    return {name: replace(part, videos=[v for v in part.videos if v not in lacking]) for name, part in parts.items()}


def _adaptations_of(blueprint: Blueprint, adaptations: Sequence[str]) -> list[str]:
    """Those of the adaptations that this model has, or else its default."""
    method = blueprint.method
    return [name for name in adaptations if name in ("none", *method.adaptations)] or [method.default_adaptation]


def _run_name(blueprint: Blueprint) -> str:
    """Ends in a key of all that decides the weights, so runs are shared between tables and never mixed up."""
    record = blueprint.record
    blueprint.new_network()  # Refuses impossible settings.
    key = key_of(record.settings, record.options, record.specs, record.videos, record.tags, record.data, record.code)
    return re.sub(r"[^\w.-]", "_", f"{record.model}-{record.split}-seed{record.seed}-{key[:8]}")
