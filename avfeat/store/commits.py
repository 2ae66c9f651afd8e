"""Changing a store. A commit is one put-if-absent of the next root, so any number of runs may commit at once."""

import random
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import structs

from avfeat.errors import AvfeatError
from avfeat.observer import note
from avfeat.storage import Location, storage_at
from avfeat.store.catalog import Catalog
from avfeat.store.index import DELETED, Root, merged, read_root, root_file
from avfeat.store.manifest import read_manifest, write_manifest
from avfeat.store.rebuild import VERSION_1_INDEX, rebuild
from avfeat.store.segment import MOST_KEYS, IndexUnreadable, Segment, SegmentInfo, pack, write_segments

_HISTORY = 256
_ROOTS_KEPT = 8
_SEGMENTS_PER_MERGE = 6
_MOST_ATTEMPTS = 500


def load(store: Location, unreadable: int | None = None) -> Catalog:
    """The newest state. If that is the root numbered `unreadable`, the index is damaged, and is rebuilt in memory."""
    manifest, storage = read_manifest(store), storage_at(store)
    numbers, root = read_root(storage)
    if root is None or root.number == unreadable:
        return rebuild(store, manifest, max(numbers, default=0))
    return Catalog(storage, root)


def inspect[T](store: Location, look: Callable[[Catalog], T]) -> T:
    """What `look` finds in the newest state. It may be called more than once."""
    unreadable = None
    while True:
        catalog = load(store, unreadable)
        try:
            return look(catalog)
        except IndexUnreadable:
            unreadable = catalog.root.number


def commit[T](store: Location, edit: Callable[[Catalog], T]) -> T:
    """Apply `edit` to the newest state, all or nothing. If another run commits first, it is applied again."""

    def attempt(catalog: Catalog) -> tuple[T, Root | None]:
        if catalog.rebuilt:
            catalog.root.epoch = secrets.token_hex(8)
        before = pack(catalog.root)
        result = edit(catalog)
        if not catalog.rebuilt and not catalog.index.changed and pack(catalog.root) == before:
            return result, catalog.root
        return result, _publish(store, catalog)

    for number in range(_MOST_ATTEMPTS):
        result, root = inspect(store, attempt)
        if root:
            return result
        time.sleep(random.uniform(0, min(0.01 * 2 ** min(number, 8), 2)))
    raise AvfeatError(f"Cannot commit to {store}: other runs always came first. Run again with fewer at once.")


def _publish(store: Location, catalog: Catalog) -> Root | None:
    """The new root, or None if another commit took its number."""
    storage, root = catalog.storage, catalog.root
    if catalog.rebuilt:
        # First shut out releases that read only version 1: the index would not know of their shards.
        old = read_manifest(store)
        write_manifest(store, root.specs, root.settings, old.rejected if old else None)
    written, token = write_segments(storage, catalog.index.changes()), secrets.token_hex(6)
    root.segments = [*root.segments, *written]
    root.number, root.revision, root.history = root.number + 1, root.revision + 1, [*root.history, token][-_HISTORY:]
    storage.put_if_absent(root_file(root.number), pack(root))
    # The put may have succeeded only because that number's root was already deleted, so the newest root decides.
    numbers, newest = read_root(storage)
    if newest is None or token not in newest.history:
        if newest and 0 <= newest.number - root.number < _HISTORY:
            for segment in written:
                storage.delete(segment.file)
        return None
    for number in numbers[:-_ROOTS_KEPT]:
        storage.delete(root_file(number))
    if catalog.rebuilt:
        write_manifest(store, root.specs, root.settings)
        storage.delete(VERSION_1_INDEX)
        for name, reason in root.unreadable.items():
            note(f"Shard {name} of {store} cannot be read ({reason}). Its videos must be extracted again.")
    return root


def merge_recent_segments(store: Location) -> None:
    """Keep lookups quick. A segment is merged only with as many newer keys, so each key is rewritten seldom."""
    _, root = read_root(storage_at(store))
    if root is None:
        return
    run: list[SegmentInfo] = []
    for segment in reversed(root.segments):
        keys = sum(each.keys for each in run)
        if segment.sealed or keys >= MOST_KEYS or segment.keys > max(keys, 1000):
            break
        run.insert(0, segment)
    if len(run) >= _SEGMENTS_PER_MERGE or (len(run) > 1 and sum(each.keys for each in run) >= MOST_KEYS):
        with suppress(IndexUnreadable):  # Another run has merged them.
            _merge(store, root, run)


def merge_all_segments(store: Location) -> None:
    """Rewrite the index without the keys and values that were deleted or replaced."""

    def seal(catalog: Catalog) -> Root:
        catalog.root.segments = [structs.replace(segment, sealed=True) for segment in catalog.root.segments]
        return catalog.root

    def read_through(catalog: Catalog) -> None:
        for _ in merged(catalog.index.segments):
            pass

    while True:
        root = commit(store, seal)
        try:
            if not root.segments or _merge(store, root, root.segments):
                return
        except IndexUnreadable:
            commit(store, read_through)  # This rebuilds the index if it is damaged.


def _merge(store: Location, root: Root, run: Sequence[SegmentInfo]) -> bool:
    """Replace neighbouring segments by their merge. False if another run got to them first."""
    storage = storage_at(store)
    items = merged([Segment(storage, info) for info in run])
    if run[0] == root.segments[0]:  # Nothing older remains for a deletion to hide.
        items = (item for item in items if item[1] != DELETED)
    written = write_segments(storage, items)

    def swap(catalog: Catalog) -> bool:
        segments = catalog.root.segments
        if any(new.name == each.name for new in written[:1] for each in segments):
            return True  # An attempt that seemed to fail had won.
        start = segments.index(run[0]) if run[0] in segments else None
        if start is None or segments[start : start + len(run)] != list(run) or catalog.root.epoch != root.epoch:
            return False
        segments[start : start + len(run)] = written
        return True

    swapped = commit(store, swap)
    for segment in run if swapped else written:
        storage.delete(segment.file)
    return swapped
