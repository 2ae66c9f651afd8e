"""What the index says: each video's places, the ids of each content, and the shards."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from avfeat.files import key_of
from avfeat.storage import Storage
from avfeat.store.index import Index, Root, Totals
from avfeat.store.places import Place, current, entry_of, spec_keys, specs_after, trimmed
from avfeat.store.records import Entry, Source, Spec
from avfeat.store.segment import SEPARATOR

# The index's keys begin with one of these.
_VIDEO = "v"  # id: its places
_CONTENT = "c"  # size, the start of the SHA-256, and id: true
_DAMAGED = "d"  # id: how many of its clips were decoded past damage
_FOLDER = "f"  # a key of the path of a folder above some video: its FolderInfo
_SHARD = "s"  # name: its ShardInfo
_DIGITS = 16
_PLACES = msgspec.msgpack.Decoder(list[Place])


class ShardInfo(Struct, frozen=True, array_like=True, gc=False):
    size: int
    videos: int
    features: dict[str, str]  # name to the key of its spec
    precision: dict[str, str]


class FolderInfo(Struct, frozen=True, array_like=True):
    inode: int
    mounted: bool  # whether it is a mount point


class Catalog:
    """A store as of one commit. Edits stay in memory; `commits.commit` makes them last."""

    def __init__(self, storage: Storage, root: Root, rebuilt: bool = False) -> None:
        self.storage, self.root, self.index = storage, root, Index(storage, root)
        self.rebuilt = rebuilt  # from the shards, and not yet committed
        self.set_specs(root.specs, root.staged)

    def set_specs(self, specs: Mapping[str, Spec], staged: Mapping[str, Spec]) -> None:
        """If any feature leaves either set, or a staged one comes into force, call `recount` next."""
        self.root.specs, self.root.staged = dict(specs), dict(staged)
        self.in_force = spec_keys(specs)
        self.views = [self.in_force]
        if staged:
            self.views.append(spec_keys(specs_after(specs, staged)))

    def places(self, video: str) -> list[Place]:
        value = self.index.get(_VIDEO + video)
        return [] if value is None else _PLACES.decode(value)

    def videos(self, after: str | None = None) -> Iterator[tuple[str, list[Place]]]:
        """Every id in order, with its places, staged ones included."""
        return ((video, _PLACES.decode(value)) for video, value in self.index.scan(_VIDEO, after))

    def ids_by_content(self, size: int, sha256: str = "") -> Iterator[str]:
        """Candidates only: the index holds the start of each hash."""
        start = sha256[:_DIGITS]
        return (rest[_DIGITS - len(start) :] for rest, _ in self.index.scan(f"{_CONTENT}{size}{SEPARATOR}{start}"))

    def damaged_clips(self) -> dict[str, int]:
        return {video: msgspec.msgpack.decode(value) for video, value in self.index.scan(_DAMAGED)}

    def shard(self, name: str) -> ShardInfo | None:
        value = self.index.get(_SHARD + name)
        return None if value is None else msgspec.msgpack.decode(value, type=ShardInfo)

    def shards(self) -> dict[str, ShardInfo]:
        return {name: msgspec.msgpack.decode(value, type=ShardInfo) for name, value in self.index.scan(_SHARD)}

    def folder(self, path: Path) -> FolderInfo | None:
        value = self.index.get(_FOLDER + key_of(ascii(str(path))))
        return None if value is None else msgspec.msgpack.decode(value, type=FolderInfo)

    def set_folder(self, path: Path, info: FolderInfo) -> None:
        if self.folder(path) != info:
            self.index.put(_FOLDER + key_of(ascii(str(path))), info)

    def set_shard(self, name: str, info: ShardInfo | None) -> None:
        for sign, counted in ((-1, self.shard(name)), (1, info)):
            if counted:
                self.root.totals.shards += sign
                self.root.totals.bytes += sign * counted.size
        self.index.put(_SHARD + name, info)

    def set_places(self, video: str, places: Sequence[Place]) -> None:
        """Replace a video's places, less those that no longer count. With none, the video is gone."""
        old, new = self.places(video), trimmed(places, self.views)
        if new == old:
            return
        self._count(old, -1)
        self._count(new, 1)
        self._write(video, old, new)

    def add(self, place: Place) -> None:
        """Its source also replaces that of older places with the same content."""
        self.set_places(place.entry.id, [*_moved(self.places(place.entry.id), place.entry.source), place])

    def move(self, video: str, source: Source) -> None:
        """Record a new path or time for the same content."""
        self.set_places(video, list(_moved(self.places(video), source)))

    def drop(self, video: str, shard: str) -> None:
        """Forget a video's features in one shard."""
        self.set_places(video, [place for place in self.places(video) if place.shard != shard])

    def mark_for_redoing(self, video: str, shard: str, features: Sequence[str]) -> None:
        places = self.places(video)
        self.set_places(video, [structs.replace(p, redo=tuple(features)) if p.shard == shard else p for p in places])

    def recount(self) -> None:
        """Go through every video after the specs have changed."""
        totals = self.root.totals
        self.root.totals = Totals(shards=totals.shards, bytes=totals.bytes)
        for video, old in self.videos():
            new = trimmed(old, self.views)
            self._count(new, 1)
            self._write(video, old, new)

    def _count(self, places: Sequence[Place], sign: int) -> None:
        found, totals = current(places, self.in_force), self.root.totals
        if not found:
            return
        entry = entry_of(found)
        totals.videos += sign
        totals.clips += sign * entry.clips
        totals.microseconds += sign * round(entry.seconds * 1e6)
        if not entry.has_audio:
            totals.without_audio += sign
        for name in found:
            totals.videos_with[name] = totals.videos_with.get(name, 0) + sign

    def _write(self, video: str, old: Sequence[Place], new: Sequence[Place]) -> None:
        if new != old:
            self.index.put(_VIDEO + video, new or None)
        old_keys, new_keys = ({_content_key(place.entry) for place in places} - {None} for places in (old, new))
        for key in old_keys ^ new_keys:
            self.index.put(str(key), True if key in new_keys else None)
        if any(place.entry.damaged_clips for place in (*old, *new)):
            found = current(new, self.in_force)
            self.index.put(_DAMAGED + video, (entry_of(found).damaged_clips or None) if found else None)


def _moved(places: Sequence[Place], source: Source) -> Iterator[Place]:
    for place in places:
        same_content = place.entry.source.sha256 == source.sha256
        yield structs.replace(place, entry=structs.replace(place.entry, source=source)) if same_content else place


def _content_key(entry: Entry) -> str | None:
    """Imported features have no file, and so no key."""
    source = entry.source
    if not source.sha256:
        return None
    return f"{_CONTENT}{source.size}{SEPARATOR}{source.sha256[:_DIGITS]:<{_DIGITS}}{entry.id}"
