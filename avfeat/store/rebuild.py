"""Working out the index from the shards: for a store of format version 1, or one whose index is lost or damaged."""

import zlib
from collections import defaultdict
from contextlib import closing, suppress

import msgspec
from msgspec import Struct, structs

from avfeat.files import key_of
from avfeat.storage import Location, Storage, storage_at
from avfeat.store import shard
from avfeat.store.catalog import Catalog, ShardInfo
from avfeat.store.index import Root
from avfeat.store.manifest import Manifest
from avfeat.store.places import Place, specs_after
from avfeat.store.records import Entry

VERSION_1_INDEX = "index-1.msgpack"
REMOVALS = "removed"


class Removal(Struct):
    """Keeps removed videos hidden if the index is rebuilt before compaction has erased them."""

    revision: int
    ids: list[str]  # key_of each id


class _Version1Table(Struct, array_like=True):
    features: dict[str, str]
    entries: list[Entry]


def rebuild(store: Location, manifest: Manifest | None, number: int) -> Catalog:
    """Reads only. `number` is that of the newest root, or 0."""
    storage = storage_at(store)
    sizes = {name: size for name, size in sorted(storage.list("shards").items()) if shard.is_shard(name)}
    root = Root(number=number, settings=manifest.settings if manifest else {})
    specs = manifest.specs if manifest else {}
    known = _version_1_tables(storage) if manifest else {}
    tables = {}
    for name in sizes:
        try:
            if name in known:
                tables[name] = known[name]
                continue
            with closing(shard.Shard(store, name)) as opened:
                tables[name] = opened.table()
                if manifest is None:  # Each feature takes the spec of its newest shard.
                    specs = specs_after(specs, opened.specs())
        except FileNotFoundError:
            pass
        except shard.DAMAGE as error:
            root.unreadable[name] = str(error)
    root.specs, root.awaits_extraction = specs, bool(root.unreadable)
    catalog = Catalog(storage, root, rebuilt=True)
    written: dict[str, list[Place]] = defaultdict(list)
    for name, table in tables.items():
        catalog.set_shard(name, ShardInfo(sizes[name], len(table.entries), table.features, table.precision))
        for position, entry in enumerate(table.entries):
            written[entry.id].append(Place(name, position, entry, table.features))
            root.revision = max(root.revision, entry.revision)
    removed = _removals(storage)
    root.revision = max([root.revision, *removed.values()])
    for video, places in written.items():
        removed_at = removed.get(key_of(video), -1) if removed else -1
        _replay(catalog, video, [place for place in places if place.entry.revision > removed_at])
    for name, videos in (manifest.rejected if manifest else {}).items():
        for video in videos:
            catalog.drop(video, name)
    return catalog


def _replay(catalog: Catalog, video: str, places: list[Place]) -> None:
    places.sort(key=lambda place: place.entry.revision)
    catalog.set_places(video, places)
    if len(places) > 1:  # The newest says where the file is. Version 1 recorded a move as an entry without features.
        catalog.move(video, places[-1].entry.source)


def _version_1_tables(storage: Storage) -> dict[str, shard.Table]:
    """Version 1 kept a copy of its shards' tables, after a CRC-32."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        data = memoryview(storage.get(VERSION_1_INDEX))
        if zlib.crc32(data[4:]) == int.from_bytes(data[:4]):
            return {
                name: shard.Table(old.features, {}, [structs.replace(e, format_version=1) for e in old.entries])
                for name, old in msgspec.msgpack.decode(data[4:], type=dict[str, _Version1Table]).items()
            }
    return {}


def _removals(storage: Storage) -> dict[str, int]:
    """The revision at which each id was last removed."""
    revisions: dict[str, int] = {}
    for name in storage.list(REMOVALS):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            removal = msgspec.json.decode(storage.get(f"{REMOVALS}/{name}"), type=Removal)
            revisions |= {key: max(removal.revision, revisions.get(key, 0)) for key in removal.ids}
    return revisions
