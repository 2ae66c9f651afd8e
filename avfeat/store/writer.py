"""Adding to a store. Any number of writers may work on one at once."""

import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from avfeat.errors import AvfeatError
from avfeat.files import holds_other_files, sweep
from avfeat.store.index import read_tables
from avfeat.store.manifest import editing_manifest, is_store
from avfeat.store.records import Spec, Video
from avfeat.store.shard import write_shard

FLUSH_SECONDS = 45.0  # the most finished work that a kill can cost
SHARD_BYTES = 128 << 20
_SHARDS_BETWEEN_INDEXES = 32


def conflicts(store: Path, stored: Mapping[str, Spec], specs: Mapping[str, Spec], overwrite: bool) -> list[str]:
    """The stored features that cannot stand beside `specs`. Without `overwrite`, any is an error."""
    clips = next(iter(specs.values())).clips
    reasons = {
        name: old.differences(specs[name]) if name in specs else f"clips {old.clips!r}, not {clips!r}"
        for name, old in stored.items()
        if old.clips != clips or old.key != specs.get(name, old).key
    }
    if reasons and not overwrite:
        found = ". ".join(f"Its {name} features have {reason}" for name, reason in reasons.items())
        raise AvfeatError(
            f"{store} was made with other settings. {found}. Use those settings, write to another store, "
            f"or pass --overwrite to drop {', '.join(reasons)} for all of its videos."
        )
    return list(reasons)


def check_place(store: Path) -> None:
    if holds_other_files(store) and not is_store(store):
        raise AvfeatError(f"{store} exists and is not an avfeat store. Give -o a new or empty folder.")


def claim(store: Path, specs: Mapping[str, Spec], settings: Mapping[str, Any], overwrite: bool) -> None:
    """Make the store if need be, and put `specs` in force."""
    check_place(store)
    try:
        (store / "shards").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AvfeatError(f"Cannot make the store {store}: {error.strerror}.") from error
    with editing_manifest(store) as manifest:
        for name in conflicts(store, manifest.specs, specs, overwrite):
            del manifest.specs[name]
        manifest.specs |= specs
        manifest.settings |= settings
    sweep(store / "shards")


def prune(store: Path) -> None:
    """Delete the shards whose features have all been dropped by `--overwrite`."""
    with editing_manifest(store) as manifest:
        in_force = {(name, spec.key) for name, spec in manifest.specs.items()}
        for name, table in read_tables(store)[0].items():
            if table.features and in_force.isdisjoint(table.features.items()):
                (store / "shards" / name).unlink(missing_ok=True)
    read_tables(store, save=True)


class Writer:
    """Gathers finished videos and writes them as shards, by size and by age, and however the block ends."""

    def __init__(self, store: Path, specs: Mapping[str, Spec]) -> None:
        self.store, self.specs = store, specs
        self.seconds_writing = 0.0
        self._waiting: dict[tuple[str, ...], list[Video]] = {}
        self._bytes = self._unindexed = 0
        self._flushed = time.monotonic()

    def add(self, video: Video) -> None:
        self._waiting.setdefault(tuple(sorted(video.features)), []).append(video)
        self._bytes += sum(array.nbytes for array in video.features.values())
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if self._bytes > SHARD_BYTES or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self, index: bool = False) -> None:
        started = time.monotonic()
        for features in list(self._waiting):
            write_shard(self.store / "shards", self._waiting[features], self.specs)
            del self._waiting[features]
            self._unindexed += 1
        if self._unindexed >= (1 if index else _SHARDS_BETWEEN_INDEXES):
            read_tables(self.store, save=True)
            self._unindexed = 0
        self._bytes, self._flushed = 0, time.monotonic()
        self.seconds_writing += self._flushed - started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.flush(index=True)
