from dataclasses import dataclass
from pathlib import Path

from avfeat.files import PathLike
from avfeat.storage import Location, Url
from avfeat.store import Spec, open_store
from avfeat.store.catalog import Catalog
from avfeat.store.failures import Failure, read_failures
from avfeat.store.labels import SUBSETS
from avfeat.store.places import conflicts
from avfeat.store.verify import Problem, unreadable_shards
from avfeat.store.verify import verify as verify_store


@dataclass(frozen=True)
class Info:
    path: Location
    videos: int
    clips: int
    seconds: float
    without_audio: int
    shards: int
    bytes: int
    specs: dict[str, Spec]
    staged: list[str]  # features that an unfinished run is replacing with those of other settings
    videos_with: dict[str, int]  # by feature
    dataset: str
    splits: dict[str, dict[str, int]]
    left_out: dict[str, str]  # a dataset's videos without usable features, and why
    damaged_clips: dict[str, int]  # by video: clips in which the decoder met damaged data
    failures: list[Failure]
    unreadable_shards: dict[str, str]
    problems: list[Problem] | None  # None unless verified


def info(store: PathLike | Url, *, verify: bool = False) -> Info:
    """Describe a store. With `verify`, read all of it, and mark what the next `extract` must redo."""
    opened = open_store(store, skip_damaged=True)
    totals, dataset = opened.root.totals, opened.dataset
    splits = {name: dataset.split(name) for name in dataset.splits} if dataset else {}
    return Info(
        path=opened.path,
        videos=totals.videos,
        clips=totals.clips,
        seconds=totals.microseconds / 1e6,
        without_audio=totals.without_audio,
        shards=totals.shards,
        bytes=totals.bytes,
        specs=opened.specs,
        staged=list(conflicts(opened.specs, opened.root.staged)),
        videos_with={name: count for name, count in totals.videos_with.items() if count},
        dataset=dataset.name if dataset else "",
        splits={name: {subset: len(split.subset(subset)) for subset in SUBSETS} for name, split in splits.items()},
        left_out=dataset.left_out if dataset else {},
        damaged_clips=opened.ask(Catalog.damaged_clips),
        failures=list(read_failures(opened.path, skip_deleted=True).values()),
        unreadable_shards=unreadable_shards(opened),
        problems=verify_store(opened, _sound_was_missed) if verify else None,
    )


def _sound_was_missed(location: Location) -> bool:
    from avfeat.media.hearing import sound_was_missed

    return isinstance(location, Path) and sound_was_missed(location)  # Version 1 read only local files.
