"""A sorted map on any storage, made of files that never change: a log-structured merge tree.

Each commit writes a numbered root, which lists the segments. Where segments share a key, the newest holds its value.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from avfeat.storage import Storage
from avfeat.store.records import Spec
from avfeat.store.segment import IndexUnreadable, Segment, SegmentInfo, unpack

DELETED = Raw(msgspec.msgpack.encode(None))
_AFTER_EVERY_KEY = chr(0x10FFFF)


class Totals(Struct):
    """Kept up to date by each commit, so that describing a store reads none of its videos."""

    videos: int = 0
    clips: int = 0
    microseconds: int = 0
    without_audio: int = 0
    videos_with: dict[str, int] = {}  # by feature
    shards: int = 0
    bytes: int = 0


class Root(Struct):
    """The state of a store after one commit. It holds no video's name."""

    number: int = 0
    history: list[str] = []  # a random token for each recent commit, by which a writer knows that its commit won
    revision: int = 0  # rises with each commit
    last_removal: int = 0  # the revision at which videos were last removed
    epoch: str = ""  # changes when files that no commit names are about to be deleted
    specs: dict[str, Spec] = {}  # in force
    staged: dict[str, Spec] = {}  # of a run whose features will replace conflicting ones once it succeeds
    settings: dict[str, Any] = {}
    overwrites: dict[str, int] = {}  # the revision at which each unfinished --overwrite began
    unreadable: dict[str, str] = {}  # shards that could not be read when the index was rebuilt, and why
    awaits_extraction: bool = False  # No extraction has finished since those shards were found.
    totals: Totals = msgspec.field(default_factory=Totals)
    segments: list[SegmentInfo] = []  # oldest first


def root_file(number: int) -> str:
    return f"index/{number:012d}.root"


def root_numbers(storage: Storage) -> list[int]:
    stems = (name.removesuffix(".root") for name in storage.list("index"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def read_root(storage: Storage) -> tuple[list[int], Root | None]:
    """The numbers of the roots that exist, and the newest root: None if there is none, or if it is damaged."""
    while numbers := root_numbers(storage):
        with suppress(FileNotFoundError):  # Newer commits have replaced it since the listing.
            try:
                return numbers, unpack(storage.get(root_file(numbers[-1])), Root)
            except IndexUnreadable:
                return numbers, None
    return [], None


def merged(segments: Sequence[Segment], start: str = "", end: str = _AFTER_EVERY_KEY) -> Iterator[tuple[str, Any]]:
    """Each key of these segments once, in order, with its newest value, which may be `DELETED`."""
    return _newest([segment.scan(start, end) for segment in reversed(segments)])


def _newest(newest_first: Sequence[Iterator[tuple[str, Any]]]) -> Iterator[tuple[str, Any]]:
    previous = None
    for item in heapq.merge(*newest_first, key=lambda item: item[0]):  # The merge is stable.
        if item[0] != previous:
            previous = item[0]
            yield item


class Index:
    """The map as of one root, with changes that are not yet committed."""

    def __init__(self, storage: Storage, root: Root) -> None:
        self.segments = [Segment(storage, info) for info in root.segments]
        self._changes: dict[str, bytes] = {}
        self._changed_keys: list[str] | None = None  # in order; worked out when needed

    @property
    def changed(self) -> bool:
        return bool(self._changes)

    def load_small_segments(self) -> None:
        """They are the ones that other runs soon merge and delete."""
        for segment in self.segments:
            segment.load_if_small()

    def get(self, key: str) -> Raw | None:
        if key in self._changes:
            value: Raw | None = Raw(self._changes[key])
        else:
            found = (segment.get(key) for segment in reversed(self.segments))
            value = next((each for each in found if each is not None), None)
        return None if value == DELETED else value

    def put(self, key: str, value: object) -> None:
        """None deletes the key."""
        self._changes[key] = msgspec.msgpack.encode(value)
        self._changed_keys = None

    def scan(self, prefix: str, after: str | None = None) -> Iterator[tuple[str, Raw]]:
        """The keys that begin with `prefix`, without it, in order, with their values."""
        start = prefix if after is None else f"{prefix}{after}\0"
        end = prefix + _AFTER_EVERY_KEY
        stored = [segment.scan(start, end) for segment in reversed(self.segments)]
        for key, value in _newest([self.changes(start, end), *stored]):
            if value != DELETED:
                yield key[len(prefix) :], value

    def changes(self, start: str = "", end: str = _AFTER_EVERY_KEY) -> Iterator[tuple[str, Raw]]:
        if self._changed_keys is None:
            self._changed_keys = sorted(self._changes)
        keys = self._changed_keys
        return ((key, Raw(self._changes[key])) for key in keys[bisect_left(keys, start) : bisect_left(keys, end)])
