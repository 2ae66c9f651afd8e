"""Adding to a store. Any number of writers may work on one at once."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from msgspec import structs

from avfeat.errors import AvfeatError, some
from avfeat.files import sweep, writing
from avfeat.storage import Location, storage_at
from avfeat.store.catalog import Catalog, ShardInfo
from avfeat.store.commits import commit, merge_recent_segments
from avfeat.store.drives import record_folders
from avfeat.store.index import Root
from avfeat.store.manifest import check_place, write_manifest
from avfeat.store.places import Place, SpecKeys, conflicts, current, entry_of, spec_keys
from avfeat.store.records import Entry, Spec, Video
from avfeat.store.shard import Table, write_shard
from avfeat.store.tracks import Rows

FLUSH_SECONDS = 45.0  # the most finished work that a kill can cost
SHARD_BYTES = 128 << 20
SHARD_VIDEOS = 5000


def claim(store: Location, specs: Mapping[str, Spec], settings: Mapping[str, Any], stage: bool = False) -> None:
    """Make the store if need be, and put `specs` in force.

    If they conflict with stored features, that is an error, unless `stage` is set: see `update.Update`.
    """
    check_place(store)
    if isinstance(store, Path):
        with writing(store):
            (store / "shards").mkdir(parents=True, exist_ok=True)
        sweep(store / "shards")

    def edit(catalog: Catalog) -> Root:
        root = catalog.root
        if not (reasons := conflicts(root.specs, specs)):
            arriving = spec_keys(specs).items() - catalog.in_force.items()
            was_staged = arriving & spec_keys(root.staged).items()
            catalog.set_specs(root.specs | dict(specs), root.staged)
            root.settings = root.settings | dict(settings)
            if was_staged:
                catalog.recount()
        elif not stage:
            raise AvfeatError(f"{describe_conflicts(store, reasons)} Use those settings, or write to another store.")
        elif spec_keys(root.staged) != spec_keys(specs):
            abandoned = bool(root.staged)
            catalog.set_specs(root.specs, specs)
            if abandoned:
                catalog.recount()
        return root

    root = commit(store, edit)
    write_manifest(store, root.specs, root.settings)


def describe_conflicts(store: Location, reasons: Mapping[str, str]) -> str:
    found = " ".join(f"Its {name} features have {reason}." for name, reason in reasons.items())
    return f"{store} was made with other settings. {found}"


def stored_bytes(video: Video) -> int:
    """Roughly."""
    sizes = (track.vectors.nbytes if isinstance(track, Rows) else 80 * len(track) for track in video.tracks.values())
    return video.times.nbytes + sum(sizes)


class Writer:
    """Gathers finished videos and writes them as shards: by size, by age, and however the block ends.

    Each entry's `revision` must be one more than that of the `Store` that the work was planned from. The writer then
    replaces whatever that store showed, and refuses a video whose id another run has since given to another file.
    """

    def __init__(self, store: Location, specs: Mapping[str, Spec]) -> None:
        self.store, self.specs = store, specs
        self.refused: dict[str, str] = {}  # videos that were added but are not stored, and why
        self.replaced: list[str] = []  # ids that held another file before
        self.seconds_writing = 0.0
        self._waiting: dict[tuple[tuple[str, str], ...], list[Video]] = {}  # by features and their precision
        self._moves: list[Entry] = []
        self._bytes = self._videos = 0
        self._flushed = time.monotonic()

    def add(self, video: Video) -> None:
        """`video` may have any of the features. It keeps those already stored for the same file."""
        if not video.tracks:
            raise ValueError(f"{video.id} has no features to store.")
        for name, track in video.own_tracks.items():
            numbers = track.times if isinstance(track, Rows) else [(e.start, e.end, e.score) for e in track]
            if not np.isfinite(numbers).all():  # JSON cannot hold these, so they could not be read back.
                self.refused[video.id] = f"its {name} track has times or scores that are not finite"
                return
        kind = tuple((name, video.precision.get(name, "")) for name in sorted(video.tracks))
        self._waiting.setdefault(kind, []).append(video)
        self._bytes += stored_bytes(video)
        self._videos += 1
        self.flush_if_due()

    def move(self, entry: Entry) -> None:
        """Record that a stored video's file now has this entry's path and time."""
        self._moves.append(entry)
        self._videos += 1
        self.flush_if_due()

    def flush_if_due(self) -> None:
        full = self._bytes > SHARD_BYTES or self._videos >= SHARD_VIDEOS
        if full or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        started = time.monotonic()
        for kind in list(self._waiting):
            self._write(self._waiting[kind])
            del self._waiting[kind]
        if self._moves:
            commit(self.store, self._enter_moves)
            self._moves = []
        if self._videos:
            merge_recent_segments(self.store)
        self._bytes, self._videos, self._flushed = 0, 0, time.monotonic()
        self.seconds_writing += self._flushed - started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.flush()
        if error is None:
            commit(self.store, self._view)  # What was flushed earlier may have been dropped since.

    def _write(self, videos: list[Video]) -> None:
        """A shard holds only videos that its commit accepts, so it is written again if one is refused meanwhile."""
        while True:
            root, refusals = commit(self.store, lambda catalog: (catalog.root, self._refusals(catalog, videos)))  # noqa: B023
            self.refused |= refusals
            videos = [video for video in videos if video.id not in refusals]
            if not videos or self._write_once(videos, root):
                return

    def _write_once(self, videos: list[Video], root: Root) -> bool:
        stamped = [replace(video, entry=structs.replace(video.entry, revision=root.revision + 1)) for video in videos]
        name, size, table = write_shard(self.store, stamped, self.specs)

        def edit(catalog: Catalog) -> list[str] | None:
            if catalog.shard(name):  # An attempt that seemed to fail had won, or a rebuilt index has found the shard.
                return []
            if catalog.root.epoch != root.epoch or self._refusals(catalog, videos):
                return None
            return self._enter(catalog, name, size, table)

        replaced = commit(self.store, edit)
        if replaced is None:
            storage_at(self.store).delete(f"shards/{name}")
            return False
        self.replaced += replaced
        return True

    def _enter_moves(self, catalog: Catalog) -> None:
        record_folders(catalog, (entry.source.path for entry in self._moves))
        for entry in self._moves:
            catalog.move(entry.id, entry.source)

    def _enter(self, catalog: Catalog, shard: str, size: int, table: Table) -> list[str]:
        """Put a shard's videos in the catalog. Returns the ids that held another file."""
        replaced = []
        record_folders(catalog, (entry.source.path for entry in table.entries))
        catalog.set_shard(shard, ShardInfo(size, len(table.entries), table.features, table.precision))
        for position, written in enumerate(table.entries):
            entry = structs.replace(written, revision=catalog.root.revision + 1)
            old = current(catalog.places(entry.id), catalog.in_force)
            if old and entry_of(old).source.sha256 != entry.source.sha256:
                replaced.append(entry.id)
            catalog.add(Place(shard, position, entry, table.features))
        return replaced

    def _refusals(self, catalog: Catalog, videos: Sequence[Video]) -> dict[str, str]:
        view, refusals = self._view(catalog), {}
        for video in videos:
            found, planned_before = current(catalog.places(video.id), view), video.entry.revision
            if not found:
                if catalog.root.last_removal >= planned_before and len(video.tracks) < len(self.specs):
                    refusals[video.id] = "another run removed it while it was being extracted; run again to add it back"
            elif (old := entry_of(found)).revision >= planned_before and not old.same_clips(video.entry):
                refusals[video.id] = (
                    f"another run has just stored a different file under this id, from {old.source.path or 'an import'}"
                    "; extract a folder above both so that their ids differ, or use another store"
                )
        return refusals

    def _view(self, catalog: Catalog) -> SpecKeys:
        """The specs, in force or staged, among which this writer's are."""
        own = spec_keys(self.specs).items()
        for view in catalog.views:
            if own <= view.items():
                return view
        dropped = [name for name, key in own if catalog.in_force.get(name) != key]
        raise AvfeatError(
            f"Another run dropped the {some(dropped)} features of {self.store} while this one was writing them, so "
            "this run's videos are not stored. Use the store's new settings, or write to another store."
        )
