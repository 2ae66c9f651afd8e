"""Erasing what no longer counts, and joining small shards. Each step is one commit, so a kill loses nothing."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from avfeat.errors import AvfeatError, counted, some
from avfeat.files import is_unfinished
from avfeat.observer import Progress, note
from avfeat.storage import Location, storage_at
from avfeat.store import writer
from avfeat.store.catalog import Catalog, ShardInfo
from avfeat.store.commits import commit, inspect, merge_all_segments
from avfeat.store.failures import forget_failures_of_deleted_files
from avfeat.store.index import Root
from avfeat.store.manifest import write_manifest
from avfeat.store.places import Place
from avfeat.store.rebuild import REMOVALS, VERSION_1_INDEX
from avfeat.store.records import Source, Spec, Video
from avfeat.store.shard import DAMAGE, Shard, is_shard, write_shard
from avfeat.store.sources import sweep_scratch

EraseCopies = Callable[[list[Source]], None]


@dataclass(frozen=True)
class Compaction:
    path: Location
    shards_before: int
    shards: int
    bytes_before: int
    bytes: int


@dataclass(frozen=True)
class _Contents:
    """What a group of shards held at one commit."""

    shards: list[str]  # those that were still in the store
    epoch: str
    kept: list[tuple[Place, Video]]
    specs: dict[tuple[str, str], Spec]  # by feature and key
    gone: list[Source]  # the files of removed and replaced videos


def compact_store(store: Location, erase_copies: EraseCopies) -> Compaction:
    """`erase_copies` is given the files of removed and replaced videos, before the store forgets them."""
    removals = storage_at(store).list(REMOVALS)  # Those made from now on may not be erased by this run.
    before = commit(store, lambda catalog: catalog.root)
    shards, live = inspect(store, lambda catalog: (catalog.shards(), _live_tracks(catalog)))
    unused = {name: 1 - live[name] / max(info.videos * len(info.features), 1) for name, info in shards.items()}
    if dirty := [name for name in shards if unused[name]]:
        megabytes = max(sum(shards[name].size * unused[name] for name in dirty) / 1e6, 0.1)
        note(f"Erasing about {megabytes:,.1f} MB of removed or replaced features from {counted(len(dirty), 'shard')}.")
    if before.unreadable:
        note(f"Deleting {counted(len(before.unreadable), 'shard')} that cannot be read: {some(before.unreadable)}.")
    groups = [group for group in _groups(shards, unused) if len(group) > 1 or unused[group[0]]]
    with Progress("Compacting", len(groups)) as progress:
        for done, group in enumerate(groups, 1):
            while not _rewrite(store, group, erase_copies, unneeded={name for name in group if not live[name]}):
                progress.update(done - 1)
            progress.update(done)
    erase_copies([])
    forget_failures_of_deleted_files(store)
    merge_all_segments(store)
    after = _sweep(store, set(before.unreadable))
    for name in removals:
        storage_at(store).delete(f"{REMOVALS}/{name}")
    return Compaction(
        path=store,
        shards_before=before.totals.shards,
        shards=after.totals.shards,
        bytes_before=before.totals.bytes,
        bytes=after.totals.bytes,
    )


def _live_tracks(catalog: Catalog) -> Counter[str]:
    """How many of each shard's tracks still count."""
    live = Counter[str]()
    for _, places in catalog.videos():
        for place in places:
            live[place.shard] += len(place.features)
    return live


def _groups(shards: Mapping[str, ShardInfo], unused: Mapping[str, float]) -> Iterator[list[str]]:
    """Small and partly unused shards of the same features, in groups that each fill about one shard."""
    alike = defaultdict(list)
    for name, info in shards.items():
        if unused[name] or _fullness(info) < 0.5:
            alike[tuple(sorted(info.features.items())), tuple(sorted(info.precision.items()))].append(name)
    for names in alike.values():
        group: list[str] = []
        filled = 0.0
        for name in names:
            share = max(_fullness(shards[name]) * (1 - unused[name]), 0.001)
            if group and filled + share > 1:
                yield group
                group, filled = [], 0.0
            group.append(name)
            filled += share
        yield group


def _fullness(info: ShardInfo) -> float:
    return max(info.size / writer.SHARD_BYTES, info.videos / writer.SHARD_VIDEOS)


def _rewrite(store: Location, group: list[str], erase_copies: EraseCopies, unneeded: set[str]) -> bool:
    """Replace a group of shards by new ones with only what counts. False if another run changed that meanwhile."""
    contents = inspect(store, partial(_read, store, group, unneeded))
    if contents is None:
        return False
    erase_copies(contents.gone)
    alike = defaultdict(list)
    for place, video in contents.kept:
        alike[tuple(sorted(place.features.items()))].append((place, video))
    written, moves = {}, []
    for features, held in alike.items():
        specs = {feature[0]: contents.specs[feature] for feature in features}
        name, size, table = write_shard(store, [video for _, video in held], specs)
        written[name] = ShardInfo(size, len(held), table.features, table.precision)
        for position, ((place, _), entry) in enumerate(zip(held, table.entries, strict=True)):
            moves.append((place, structs.replace(place, shard=name, position=position, entry=entry)))

    def edit(catalog: Catalog) -> bool:
        if not any(catalog.shard(name) for name in contents.shards):  # done already, by this run or another
            return all(catalog.shard(name) for name in written)
        if catalog.root.epoch != contents.epoch or any(old not in catalog.places(old.entry.id) for old, _ in moves):
            return False
        for old, new in moves:
            catalog.set_places(old.entry.id, [new if each == old else each for each in catalog.places(old.entry.id)])
        for name, info in (dict.fromkeys(contents.shards) | written).items():
            catalog.set_shard(name, info)
        return True

    swapped = commit(store, edit)
    if swapped:  # Otherwise the sweep deletes the new shards.
        for name in contents.shards:
            storage_at(store).delete(f"shards/{name}")
    return swapped


def _read(store: Location, group: list[str], unneeded: set[str], catalog: Catalog) -> _Contents | None:
    """None if another compaction has just replaced one of the shards."""
    contents = _Contents([name for name in group if catalog.shard(name)], catalog.root.epoch, [], {}, [])
    for name in contents.shards:
        try:
            with closing(Shard(store, name)) as shard:
                contents.specs.update({(feature, spec.key): spec for feature, spec in shard.specs().items()})
                for position, entry in enumerate(shard.table().entries):
                    places = catalog.places(entry.id)
                    if all(place.entry.source.sha256 != entry.source.sha256 for place in places):
                        contents.gone.append(entry.source)
                    for place in places:
                        if (place.shard, place.position) == (name, position):
                            contents.kept.append((place, shard.read(place, place.features)))
        except DAMAGE as error:
            if name in unneeded:
                continue
            if not inspect(store, lambda newest: newest.shard(name)):  # noqa: B023
                return None
            raise AvfeatError(
                f"Cannot read shard {name} of {store}: {error}. Restore it, or run `avfeat info {store} --verify` to "
                "set its damaged videos aside. Then compact again."
            ) from error
    return contents


def _sweep(store: Location, unreadable: set[str]) -> Root:
    """Delete the files that no commit names: replaced ones, and what killed runs left.

    A live run's new file looks the same as a killed run's. So the files are listed first and the epoch is changed
    second: a run that wrote one of them has either committed it by then, or sees the new epoch and writes it again.
    """
    storage = storage_at(store)
    listed = [
        f"{folder}/{name}".lstrip("/")
        for folder in ("shards", "index", "failures", REMOVALS, "")
        for name in storage.list(folder)
        if is_unfinished(name) or (folder == "shards" and is_shard(name)) or name.endswith(".segment")
    ]

    def fence(catalog: Catalog) -> tuple[Root, set[str]]:
        root = catalog.root
        root.epoch = secrets.token_hex(8)
        root.unreadable = {name: reason for name, reason in root.unreadable.items() if name not in unreadable}
        shards = {f"shards/{name}" for name in (*catalog.shards(), *root.unreadable)}
        return root, shards | {segment.file for segment in root.segments}

    root, named = commit(store, fence)
    shards = [name.removeprefix("shards/") for name in listed if name.startswith("shards/") and name not in named]
    if strays := [name for name in shards if is_shard(name) and name not in unreadable]:
        note(f"Deleting {counted(len(strays), 'shard')} that no run finished adding: {some(strays)}.")
    for name in (*listed, VERSION_1_INDEX):
        if name not in named:
            storage.delete(name)
    write_manifest(store, root.specs, root.settings)
    with suppress(OSError):
        sweep_scratch()
    return root
