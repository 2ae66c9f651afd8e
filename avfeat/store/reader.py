"""A store, read as a mapping from id to video."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from avfeat.errors import AvfeatError, some
from avfeat.files import PathLike, as_path
from avfeat.store import shard
from avfeat.store.index import read_tables
from avfeat.store.labels import Dataset, read_dataset
from avfeat.store.manifest import is_store, read_manifest
from avfeat.store.records import Entry, Video

Place = tuple[str, Entry]  # a shard's name, and the entry within it


class Store(Mapping[str, Video]):
    """The store as it was when opened. It keeps no file open, so it may be pickled, forked and shared by threads."""

    def __init__(self, path: Path) -> None:
        manifest = read_manifest(path)
        self.path, self.specs, self.settings = path, manifest.specs, manifest.settings
        tables, self.unreadable_shards = read_tables(path)
        self.shards = list(tables)
        in_force = {(name, spec.key) for name, spec in self.specs.items()}
        self._features = {
            name: [feature for feature, key in table.features.items() if (feature, key) in in_force]
            for name, table in tables.items()
        }
        self.revision = max((entry.revision for table in tables.values() for entry in table.entries), default=0)
        places: dict[str, list[Place]] = {}
        for name, table in tables.items():
            rejected = set(manifest.rejected.get(name, ()))
            if self._features[name] or not table.features:  # A shard without features records files that moved.
                for entry in table.entries:
                    if entry.id not in rejected:
                        places.setdefault(entry.id, []).append((name, entry))
        current = ((video, self._current(places[video])) for video in sorted(places))
        self._places = {video: found for video, found in current if found}

    def _current(self, places: list[Place]) -> list[Place]:
        """The entries that describe the newest version of the file, oldest first."""
        if len(places) > 1:
            places.sort(key=lambda place: place[1].revision)
            places = [place for place in places if place[1].same_clips(places[-1][1])]
        return places if any(self._features[name] for name, _ in places) else []

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, video: object) -> bool:
        return video in self._places

    def __getitem__(self, video: str) -> Video:
        return self.read(video)

    def __repr__(self) -> str:
        return f"<avfeat store {self.path}: {len(self)} videos; {', '.join(self.specs)}>"

    @cached_property
    def dataset(self) -> Dataset | None:
        """The labels, topics and splits that `prepare` stored."""
        return read_dataset(self.path)

    def entry(self, video: str) -> Entry:
        """A video's length, source and number of clips, without reading any array."""
        return self._places[video][-1][1]

    def places(self, video: str) -> dict[str, Place]:
        """Where each of a video's features lies."""
        return {feature: place for place in self._places[video] for feature in self._features[place[0]]}

    def read(self, video: str, features: Iterable[str] | None = None) -> Video:
        """Read a video with all its features, or only those named."""
        (found,) = self.read_all([video], features)
        return found

    def read_all(self, videos: Iterable[str], features: Iterable[str] | None = None) -> Iterator[Video]:
        """Read many videos in the order given; neighbours in a shard share one opening of it."""
        wanted = None if features is None else list(features)
        open_shards: dict[str, shard.Shard] = {}
        try:
            for video in videos:
                places = self.places(video)
                names = list(places) if wanted is None else wanted
                if absent := [name for name in names if name not in places]:
                    raise AvfeatError(f"{video} has no {some(absent)} features in {self.path}. Extract them first.")
                needed = dict([places[name] for name in names] or [self._places[video][-1]])
                for name in open_shards.keys() - needed.keys():
                    open_shards.pop(name).close()
                arrays: dict[str, np.ndarray] = {}
                for name, entry in needed.items():
                    try:
                        if name not in open_shards:
                            open_shards[name] = shard.Shard(self.path / "shards" / name)
                        part = open_shards[name].read(entry, [n for n in names if places[n][0] == name])
                    except shard.DAMAGE as error:
                        raise AvfeatError(
                            f"Cannot read {video} from shard {name}: {error}. "
                            f"Run `avfeat info {self.path} --verify`, then extract again."
                        ) from error
                    arrays |= part.features
                yield Video(self.entry(video), part.times, {name: arrays[name] for name in names}, part.damaged)
        finally:
            for each in open_shards.values():
                each.close()


def open_store(path: PathLike) -> Store:
    """Open a store as a read-only mapping from id to video."""
    folder = as_path(path)
    if not is_store(folder):
        raise AvfeatError(f"{folder} is not an avfeat store. Make one with `avfeat extract` or `avfeat prepare`.")
    return Store(folder)
