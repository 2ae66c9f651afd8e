from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from avfeat.files import PathLike
from avfeat.store import Spec, open_store
from avfeat.store.failures import Failure, read_failures
from avfeat.store.labels import SUBSETS
from avfeat.store.verify import Problem
from avfeat.store.verify import verify as verify_store


@dataclass(frozen=True)
class Info:
    path: Path
    videos: int
    clips: int
    seconds: float
    without_audio: int
    shards: int
    bytes: int
    specs: dict[str, Spec]
    videos_with: dict[str, int]  # by feature
    dataset: str
    splits: dict[str, dict[str, int]]
    left_out: dict[str, str]  # a dataset's videos without usable features, and why
    damaged_clips: dict[str, int]  # by video: clips in which the decoder met damaged data
    failures: list[Failure]
    unreadable_shards: dict[str, str]
    problems: list[Problem] | None  # None unless verified


def info(store: PathLike, *, verify: bool = False) -> Info:
    """Describe a store. With `verify`, read all of it, and set aside what the next `extract` must redo."""
    opened = open_store(store)
    entries, dataset = [opened.entry(video) for video in opened], opened.dataset
    splits = {name: dataset.split(name) for name in dataset.splits} if dataset else {}
    return Info(
        path=opened.path,
        videos=len(entries),
        clips=sum(entry.clips for entry in entries),
        seconds=sum(entry.seconds for entry in entries),
        without_audio=sum(not entry.has_audio for entry in entries),
        shards=len(opened.shards),
        bytes=sum((opened.path / "shards" / name).stat().st_size for name in opened.shards),
        specs=opened.specs,
        videos_with=dict(Counter(feature for video in opened for feature in opened.places(video))),
        dataset=dataset.name if dataset else "",
        splits={name: {subset: len(split.subset(subset)) for subset in SUBSETS} for name, split in splits.items()},
        left_out=dataset.left_out if dataset else {},
        damaged_clips={entry.id: entry.damaged_clips for entry in entries if entry.damaged_clips},
        failures=list(read_failures(opened.path).values()),
        unreadable_shards=opened.unreadable_shards,
        problems=verify_store(opened) if verify else None,
    )
