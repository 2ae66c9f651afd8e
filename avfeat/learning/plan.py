"""Deciding what a run trains on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from avfeat.cards import ModelCard, read_pipeline
from avfeat.datasets.labels import folder_topics, read_labels
from avfeat.datasets.splits import hold_out
from avfeat.errors import AvfeatError, choose, some
from avfeat.files import PathLike, key_of
from avfeat.learning.run import Record
from avfeat.learning.settings import Settings, resolve
from avfeat.observer import note
from avfeat.store import Store
from avfeat.store.labels import Dataset, Labels, Split

FEWEST_TO_VALIDATE = 5  # Fewer would choose an epoch by luck, and are better spent on fitting.


def plan_run(
    store: Store,
    card: ModelCard,
    labels: Path | None,
    split: str | None,
    seed: int,
    given: Mapping[str, Any],
    features: list[str],
    pipeline: PathLike | None,
) -> tuple[Record, dict[str, Labels]]:
    """The run's record, and the labels that training may see: none of a test video, and for weak training only tags."""
    weak = card.method == "weak"
    dataset = _dataset(store, labels, weak)
    recipe = read_pipeline(pipeline or ("default" if dataset.name == "labels" else dataset.name))
    settings, options = resolve(card, recipe, given)
    specs = {name: store.specs[choose("feature", name, store.specs)] for name in sorted(features or store.specs)}
    split = split or ("" if dataset.name == "labels" else dataset.default_split)
    lists = dataset.split(split) if split else Split(train=list(dataset.videos))
    if lacking := [v for v in lists.train + lists.val if v not in store or specs.keys() - store.places(v).keys()]:
        raise AvfeatError(
            f"{some(lacking)} in {store.path} lack some of {', '.join(specs)}. Extract them, or choose with --features."
        )
    seen = {video: dataset.videos[video] for video in lists.train + lists.val}
    seen = {video: Labels(row.topic) for video, row in seen.items()} if weak else seen
    if stale := [video for video, row in seen.items() if row.target and row.clips != store.entry(video).clips]:
        raise AvfeatError(f"The labels of {some(stale)} no longer fit their features. Run `avfeat prepare` again.")
    videos = _divide(lists, dataset, settings, seed)
    _check({video: seen[video] for video in videos.train}, weak, settings, split)
    seen = {video: seen[video] for video in videos.train + videos.val}
    data = key_of(seen, [(store.entry(video).source.sha256, store.entry(video).ranges) for video in seen])
    tags = {video: row.topic for video, row in dataset.videos.items() if row.topic}
    return Record(card.name, seed, settings, options, specs, dataset.name, split, videos, tags, data), seen


def _dataset(store: Store, labels: Path | None, weak: bool) -> Dataset:
    if not store:
        raise AvfeatError(f"{store.path} holds no videos. Run `avfeat extract` first.")
    if labels:
        dataset = read_labels(labels, store, lambda video: store.read(video, []).times)
    elif store.dataset:
        return store.dataset
    elif weak:
        dataset = folder_topics(store)
    else:
        raise AvfeatError(f"{store.path} has no labels. Pass --labels with a CSV of video,start,end.")
    if unused := len(store) - len(dataset.videos):
        reason = f"not listed in {labels.name}" if labels else "not in a topic's folder"
        note(f"Not trained on: {unused} of the store's {len(store)} videos, {reason}.")
    return dataset


def _divide(lists: Split, dataset: Dataset, settings: Settings, seed: int) -> Split:
    """A split's own `val` list serves only beside a labelled test set; otherwise it is what people report on."""
    if lists.val and any(dataset.videos[video].target for video in lists.test) and dataset.name != "qvhighlights":
        return lists
    fit, validate = hold_out({video: dataset.videos[video].topic for video in lists.train}, settings.validation, seed)
    return (
        Split(fit, validate, lists.test) if len(validate) >= FEWEST_TO_VALIDATE else Split(lists.train, [], lists.test)
    )


def _check(fit: Mapping[str, Labels], weak: bool, settings: Settings, split: str) -> None:
    topics = sorted({row.topic for row in fit.values() if row.topic})
    if not fit and split:
        raise AvfeatError(f"The split {split} has no training videos in this store.")
    if weak and len(topics) < 2:
        raise AvfeatError(
            f"Weak training tells topics apart, so it needs two or more; found {some(topics) or 'none'}. "
            "Extract footage/<topic>/*.mp4, or pass --labels with a CSV of video,topic."
        )
    if (weak or settings.per_topic) and (untagged := [video for video, row in fit.items() if not row.topic]):
        raise AvfeatError(f"Training by topic needs a topic for each video; {some(untagged)} have none.")
    if weak:
        return
    if not all(row.target for row in fit.values()):
        raise AvfeatError("This model needs clip labels (video,start,end). With topics alone, use --model lowrank.")
    for topic in topics if settings.per_topic else [""]:
        values = {value for row in fit.values() if topic in ("", row.topic) for value in row.target}
        if len(values) < 2:
            raise AvfeatError(
                f"{'No' if values == {0} else 'Every'} training clip{topic and ' of ' + topic} is a highlight, "
                "so there is nothing to learn. Label the best moments, and leave the rest unlabelled."
            )
