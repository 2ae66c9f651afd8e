"""Deciding what a run trains on."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from avfeat.cards import read_pipeline
from avfeat.datasets.choice import choose_split, val_may_validate
from avfeat.datasets.labels import read_store_labels
from avfeat.datasets.registry import definition_of
from avfeat.datasets.splits import hold_out
from avfeat.errors import AvfeatError, UsageError, choose, some
from avfeat.files import PathLike, key_of
from avfeat.learning.method import Method
from avfeat.learning.models import Model
from avfeat.learning.run import Blueprint, Record
from avfeat.learning.settings import resolve
from avfeat.observer import note
from avfeat.store import Spec, Store
from avfeat.store.labels import SUBSETS, Dataset, Labels, Split

FEWEST_TO_VALIDATE = 5  # Fewer would choose an epoch by luck, and are better spent on fitting.


@dataclass(frozen=True)
class Plan:
    blueprint: Blueprint
    store: Store
    labels: dict[str, Labels]  # all that training may see, so none of a test video's
    unlabelled: list[str]  # a sample of the videos that the labels do not mention
    weights: Mapping[str, PathLike]


def plan_run(
    store: Store,
    model: Model,
    *,
    labels: Path | None,
    split: str | None,
    seed: int,
    settings: Mapping[str, Any],
    features: list[str],
    pipeline: PathLike | None,
    weights: Mapping[str, PathLike] | None = None,
) -> Plan:
    dataset = _dataset(store, labels, model.method_type)
    recipe = read_pipeline(pipeline or definition_of(dataset.name).pipeline)
    chosen, options = resolve(model.card, model.method_type.settings_type, recipe, settings)
    method = model.method_type(chosen)
    check_adaptation(model.card.name, method, method.default_adaptation)
    specs = _specs(store, features)
    choice = choose_split(dataset, split)
    split, lists = choice.name, _with_features(choice.videos, store, specs)
    videos = _divide(lists, dataset, method.validation_share, seed)
    if not videos.train:
        raise AvfeatError(f"The split {split} has no training videos in {store.path}. Try --split fold0.")
    seen = {video: method.visible(dataset.videos[video]) for video in videos.train + videos.val}
    if stale := [video for video, row in seen.items() if row.target and row.clips != store.entry(video).clips]:
        raise AvfeatError(f"The labels of {some(stale)} no longer fit their features. Run `avfeat prepare` again.")
    method.check_labels({video: seen[video] for video in videos.train})
    record = Record(
        model=model.card.name,
        seed=seed,
        settings=msgspec.structs.asdict(chosen),
        options=options,
        specs=specs,
        dataset=dataset.name,
        split=split,
        videos=videos,
        tags={video: row.topic for video, row in dataset.videos.items() if row.topic},
        data=key_of(seen, [(store.entry(video).source.sha256, store.entry(video).ranges) for video in seen]),
        card=str(model.path or ""),
        code=model.code_key,
    )
    unlabelled = _sample_others(store, dataset, specs, method.unlabelled_videos)
    return Plan(Blueprint(record, model), store, seen, unlabelled, weights or {})


def check_adaptation(model: str, method: Method, adaptation: str) -> str:
    if adaptation != "none" and not method.adaptations:
        raise UsageError(f"The {model} model does not adapt. Leave out --adapt.")
    return choose(f"{model} adaptation", adaptation, ["none", *method.adaptations])


def _dataset(store: Store, labels: Path | None, method_type: type[Method]) -> Dataset:
    if not store:
        raise AvfeatError(f"{store.path} holds no videos. Run `avfeat extract` first.")
    if labels:
        dataset = read_store_labels(labels, store)
    elif store.dataset:
        return store.dataset
    else:
        dataset = method_type.labels_without_file(store)
    if unused := len(store) - len(dataset.videos):
        reason = f"are not listed in {labels.name}" if labels else "are not in a topic's folder"
        note(f"{unused} of the store's {len(store)} videos {reason}.")
    return dataset


def _specs(store: Store, features: list[str]) -> dict[str, Spec]:
    """Detectors take features with one vector per clip."""
    usable = [name for name, spec in store.specs.items() if spec.kind == "clips"]
    if not usable:
        raise AvfeatError(f"{store.path} has no features to train on. Run `avfeat extract --features clip`.")
    return {name: store.specs[choose("feature", name, usable)] for name in sorted(features or usable)}


def _has(store: Store, video: str, specs: Mapping[str, Spec]) -> bool:
    return video in store and specs.keys() <= store.places(video).keys()


def _sample_others(store: Store, dataset: Dataset, specs: Mapping[str, Spec], most: int) -> list[str]:
    """Videos that the labels do not mention, so never a test video. The choice is the same on every machine."""
    if not most:
        return []
    others = sorted((video for video in store if video not in dataset.videos), key=key_of)
    return list(islice((video for video in others if _has(store, video, specs)), most))


def _with_features(lists: Split, store: Store, specs: Mapping[str, Spec]) -> Split:
    """The same lists, without the videos that lack a feature."""
    lacking = [video for video in lists.train + lists.val if not _has(store, video, specs)]
    if not lacking:
        return lists
    problem = f"{some(lacking)} in {store.path} lack some of {', '.join(specs)}"
    remedy = "Extract them, or choose with --features."
    if 2 * len(lacking) >= len(lists.train + lists.val):
        raise AvfeatError(f"{problem}. {remedy}")
    note(f"Not trained on: {problem}. {remedy}")
    return Split(*([video for video in lists.subset(subset) if _has(store, video, specs)] for subset in SUBSETS))


def _divide(lists: Split, dataset: Dataset, share: float, seed: int) -> Split:
    if val_may_validate(dataset, lists):
        return lists
    fit, validate = hold_out({video: dataset.videos[video].topic for video in lists.train}, share, seed)
    if len(validate) < FEWEST_TO_VALIDATE:
        return Split(train=lists.train, test=lists.test)
    return Split(train=fit, val=validate, test=lists.test)
