"""A store, read as a mapping from id to video."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import batched, islice
from operator import methodcaller

from avfeat.errors import AvfeatError, choose, some
from avfeat.files import PathLike, as_list
from avfeat.observer import note
from avfeat.storage import Location, Url, locate
from avfeat.store.catalog import Catalog
from avfeat.store.commits import load
from avfeat.store.labels import Dataset, read_dataset
from avfeat.store.manifest import is_store
from avfeat.store.open_shards import OpenShards, ShardError
from avfeat.store.places import Place, current, entry_of, spec_keys, specs_after
from avfeat.store.records import Entry, Source, Spec, Video
from avfeat.store.segment import IndexUnreadable

_VIDEOS_PER_PASS = 200_000  # how many places `scan` sorts at once


class RemovedError(AvfeatError, KeyError):
    """A video is absent from the newer state that an open store has moved on to."""

    def __str__(self) -> str:
        return f"{self.args[0]} is not in {self.args[1]}, which another run has changed meanwhile. Run again."


class Store(Mapping[str, Video]):
    """A store as it was when opened. If another run replaces the files that it needs, it moves on to the newer state.

    Opening reads no more of a large store than of a small one. No file is kept open, so a `Store` may be pickled,
    forked and shared by threads. With `specs`, it shows the store as it will be once those are in force.
    """

    def __init__(self, path: Location, specs: Mapping[str, Spec] | None = None, skip_damaged: bool = False) -> None:
        self.path, self._skip_damaged = path, skip_damaged
        self._load()
        self.ask(lambda catalog: catalog.index.load_small_segments())
        self.root = self._catalog.root
        self.specs = specs_after(self.root.specs, specs or {})
        self.settings, self.revision = self.root.settings, self.root.revision
        self._in_force = spec_keys(self.specs)
        if self.unreadable_shards and not skip_damaged:
            note(
                f"Shard {some(self.unreadable_shards)} of {path} cannot be read, so videos may be missing. Once all "
                "are extracted again, `avfeat store compact` deletes it."
            )

    def __len__(self) -> int:
        if self._in_force == self._catalog.in_force:
            return self._catalog.root.totals.videos
        return sum(1 for _ in self)

    def __iter__(self) -> Iterator[str]:
        return (video for video, _ in self.all_places())

    def __contains__(self, video: object) -> bool:
        return isinstance(video, str) and bool(self._places(video))

    def __getitem__(self, video: str) -> Video:
        return self.read(video)

    def __repr__(self) -> str:
        return f"<avfeat store {self.path}: {len(self)} videos; {', '.join(self.specs)}>"

    @cached_property
    def dataset(self) -> Dataset | None:
        """The labels, topics and splits that `prepare` stored."""
        return read_dataset(self.path)

    @property
    def shards(self) -> dict[str, int]:
        """The name and size of each shard."""
        return {name: info.size for name, info in self.ask(Catalog.shards).items()}

    def precision(self, video: str) -> dict[str, str]:
        """The arithmetic that each of a video's features was computed in, where that is known."""
        found = {}
        for name, place in self.places(video).items():
            info = self.ask(methodcaller("shard", place.shard))
            if info and name in info.precision:
                found[name] = info.precision[name]
        return found

    def entry(self, video: str) -> Entry:
        """A video's length, source and number of clips, without reading any array."""
        return entry_of(self.places(video))

    def entries(self) -> Iterator[Entry]:
        """Every video's entry, in order of id."""
        return (entry_of(places) for _, places in self.all_places())

    def places(self, video: str) -> dict[str, Place]:
        """Where each of a video's features lies."""
        if not isinstance(video, str):
            raise KeyError(f"Ids are text, so write {str(video)!r}.")
        if not (places := self._places(video)):
            raise KeyError(video) if self._catalog.root is self.root else RemovedError(video, self.path)
        return places

    def all_places(self) -> Iterator[tuple[str, dict[str, Place]]]:
        last = None
        while True:
            catalog = self._catalog
            try:
                for last, places in catalog.videos(after=last):  # noqa: B020
                    if found := current(places, self._in_force):
                        yield last, found
                return
            except IndexUnreadable:
                self._load(unreadable=catalog.root.number)

    def lacking(self, features: Iterable[str]) -> list[str]:
        """The videos that lack any of these features."""
        names, totals = set(as_list(features)), self._catalog.root.totals
        if self._in_force == self._catalog.in_force and all(totals.videos_with.get(n) == totals.videos for n in names):
            return []
        return [video for video, places in self.all_places() if not names <= places.keys()]

    def with_size(self, size: int) -> Iterator[Entry]:
        """The videos whose files have this many bytes. If there is none, a new file need not be hashed."""
        return (entry for entry in self._by_content(size, "") if entry.source.size == size)

    def with_content(self, source: Source) -> Iterator[Entry]:
        """The videos that were extracted from a file with this content, but for those marked to be redone."""
        return (entry for entry in self._by_content(source.size, source.sha256) if entry.source.sha256 == source.sha256)

    def read(self, video: str, features: Iterable[str] | None = None) -> Video:
        """Read a video with all its tracks, or only those named."""
        (found,) = self.read_all([video], features)
        return found

    def read_all(self, videos: Iterable[str], features: Iterable[str] | None = None) -> Iterator[Video]:
        """Read many videos in the order given. Neighbours in a shard share one opening of it."""
        names = None if features is None else as_list(features)
        with closing(OpenShards(self.path)) as shards:
            for video in videos:
                found = self._read(shards, video, self.places(video), names)
                if found is None:
                    raise RemovedError(video, self.path)
                yield found

    def scan(self, features: Iterable[str] | None = None, videos: Iterable[str] | None = None) -> Iterator[Video]:
        """Read every video that has these features, or those of `videos`, in the order that is quickest."""
        names = None if features is None else [choose("feature", name, self.specs) for name in as_list(features)]
        everything = self.all_places() if videos is None else ((video, self._places(video)) for video in videos)
        wanted = (item for item in everything if item[1] and all(name in item[1] for name in names or ()))

        def first_place(item: tuple[str, dict[str, Place]]) -> tuple[str, int]:
            place = item[1][names[0]] if names else next(iter(item[1].values()))
            return place.shard, place.position

        for unsorted in batched(wanted, _VIDEOS_PER_PASS):
            batch = sorted(unsorted, key=first_place)
            readers = Counter(first_place(item)[0] for item in batch)
            whole = {name for name, count in readers.items() if count >= 16}
            with closing(OpenShards(self.path, whole)) as shards:
                for video, places in batch:
                    if found := self._read(shards, video, places, names):
                        yield found

    def ask[T](self, question: Callable[[Catalog], T]) -> T:
        """Put a question to the index. It is put again if the index has to be loaded afresh."""
        while True:
            catalog = self._catalog
            try:
                return question(catalog)
            except IndexUnreadable:
                self._load(unreadable=catalog.root.number)

    def _read(self, shards: OpenShards, video: str, places: dict[str, Place], names: list[str] | None) -> Video | None:
        """None if another run has removed the video and erased it."""
        while places:
            if absent := [name for name in names or () if name not in places]:
                raise AvfeatError(f"{video} has no {some(absent)} features in {self.path}. Extract them first.")
            try:
                return shards.read(places, list(places) if names is None else names)
            except ShardError:
                if self._places(video) == places:  # Compaction may have moved it to another shard.
                    self._load()
                    damaged = self._catalog.root.unreadable.keys() & {p.shard for p in places.values()}
                    if self._places(video) == places or damaged:
                        raise
                places = self._places(video)
        return None

    def _places(self, video: str) -> dict[str, Place]:
        return current(self.ask(lambda catalog: catalog.places(video)), self._in_force)

    def _by_content(self, size: int, sha256: str) -> Iterator[Entry]:
        """Thousands of files may be copies of one, so the ids are fetched a few at a time."""
        done, step = 0, 4
        while videos := self.ask(lambda c: list(islice(c.ids_by_content(size, sha256), done, done + step))):  # noqa: B023
            for places in map(self._places, videos):
                if places and not any(name in place.redo for name, place in places.items()):
                    yield entry_of(places)
            done, step = done + step, step * 8

    def _load(self, unreadable: int | None = None) -> None:
        catalog = load(self.path, unreadable)
        self.unreadable_shards = {
            name: reason
            for name, reason in catalog.root.unreadable.items()
            if catalog.storage.size(f"shards/{name}") is not None
        }
        if self.unreadable_shards and catalog.root.awaits_extraction and not self._skip_damaged:
            raise AvfeatError(
                f"Cannot read shard {some(self.unreadable_shards)} of {self.path}, so videos may be missing or "
                "outdated. Run `avfeat extract` again to redo them, or restore the shard and delete the index folder."
            )
        self._catalog = catalog


def open_store(path: PathLike | Url, *, skip_damaged: bool = False) -> Store:
    """Open a store as a read-only mapping from id to video.

    A shard that cannot be read when the index has to be rebuilt is an error, unless `skip_damaged` is set.
    """
    location = locate(path)
    if not is_store(location):
        raise AvfeatError(f"{location} is not an avfeat store. Make one with `avfeat extract` or `avfeat prepare`.")
    return Store(location, skip_damaged=skip_damaged)
