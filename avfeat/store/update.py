"""One run's change to a store: what it still has to compute, and what its settings replace.

Features whose specs conflict with stored ones are staged. Readers go on seeing the old features until `finish`
swaps them in one commit, so a run that fails or is interrupted loses nothing, and resumes.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from avfeat.errors import AvfeatError, counted, some
from avfeat.files import key_of
from avfeat.storage import Location, storage_at
from avfeat.store.catalog import Catalog
from avfeat.store.commits import commit, inspect
from avfeat.store.index import Root
from avfeat.store.manifest import check_place, write_manifest
from avfeat.store.places import Place, conflicts, current, spec_keys, specs_after
from avfeat.store.reader import Store
from avfeat.store.records import Spec
from avfeat.store.writer import claim, describe_conflicts


@dataclass(frozen=True)
class Dropped:
    features: list[str]
    videos: int  # how many lose one of those features and get no new version of it

    def __str__(self) -> str:
        return f"the {', '.join(self.features)} features of {counted(self.videos, 'video')}"


class Update:
    """Making one only reads. Then: `begin`, add videos through any number of `Writer`s, and `finish`."""

    def __init__(
        self,
        store: Location,
        specs: Mapping[str, Spec],
        videos: Collection[str],
        overwrite: bool = False,
        drop_conflicting: bool = False,
    ) -> None:
        check_place(store)
        self.specs = specs
        self.store = Store(store, specs, skip_damaged=True)  # as it will be
        self.revision = self.store.revision + 1  # for each new entry
        self._videos, self._drop_conflicting = videos, drop_conflicting
        self._may_stage = overwrite or drop_conflicting
        self._settings: Mapping[str, Any] = {}
        self._intact: dict[str, bool] = {}  # by shard
        # The same command finds the overwrite that it began, and redoes only what was written before that.
        self._overwrite = key_of(spec_keys(specs), sorted(videos)) if overwrite else None
        self._redo_up_to = self.store.root.overwrites.get(self._overwrite or "", self.store.revision)
        self._conflicts = conflicts(self.store.root.specs, specs)
        if self._conflicts and not drop_conflicting and (self.to_drop or not overwrite):
            remedy = "--overwrite to redo these videos"
            if self.to_drop:
                remedy = f"--drop-conflicting to drop {self.to_drop}, which this run would not redo"
            raise AvfeatError(
                f"{describe_conflicts(store, self._conflicts)} Use those settings, write to another store, "
                f"or pass {remedy}."
            )

    @cached_property
    def to_drop(self) -> Dropped | None:
        """What `finish` will drop if every video succeeds."""
        if not self._conflicts:
            return None
        named = set(self._videos)
        return inspect(
            self.store.path, lambda catalog: self._losses(catalog, lambda v, _: self.specs if v in named else ())
        )

    def missing(self, video: str) -> tuple[str, ...]:
        """The features that a video still needs, if its file has not changed."""
        places = self.store.places(video) if video in self.store else {}
        return tuple(name for name in self.specs if name not in places or not self._stands(name, places[name]))

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Make the store if need be, and open it to this run's specs."""
        self._settings = settings
        claim(self.store.path, self.specs, settings, stage=self._may_stage and bool(self._conflicts))
        if key := self._overwrite:
            commit(self.store.path, lambda catalog: catalog.root.overwrites.setdefault(key, self._redo_up_to))

    def finish(self, succeeded: bool) -> Dropped | None:
        """Call it after the last writer has closed. Staged features come into force only if some video `succeeded`."""

        def edit(catalog: Catalog) -> tuple[Root, Dropped | None]:
            dropped = None
            if succeeded and spec_keys(self.specs).items() - catalog.in_force.items():
                dropped = self._switch(catalog)
            if succeeded:
                catalog.root.awaits_extraction = False
            catalog.root.overwrites.pop(self._overwrite or "", None)
            return catalog.root, dropped

        root, dropped = commit(self.store.path, edit)
        write_manifest(self.store.path, root.specs, root.settings)
        return dropped

    def _switch(self, catalog: Catalog) -> Dropped | None:
        root, store = catalog.root, self.store.path
        if spec_keys(root.staged) != spec_keys(self.specs):
            raise AvfeatError(
                f"Another run changed the settings of {store}, so this run's {some(self.specs)} features are not "
                "stored. Use the store's new settings, or write to another store."
            )
        dropped = self._losses(catalog, lambda _, places: current(places, catalog.views[-1]))
        if dropped and not self._drop_conflicting:
            raise AvfeatError(
                f"{store} keeps its old features, because the new settings would lose {dropped} that could not be "
                f"redone (`avfeat info {store}` lists failures). This run's work is kept: fix them and run again, or "
                "add --drop-conflicting."
            )
        catalog.set_specs(specs_after(root.specs, self.specs), {})
        root.settings = root.settings | dict(self._settings)
        catalog.recount()
        return dropped

    def _losses(self, catalog: Catalog, redone: Callable[[str, list[Place]], Collection[str]]) -> Dropped | None:
        """The conflicting features that videos hold and that are not `redone` for them."""
        conflicting = conflicts(catalog.root.specs, self.specs).keys()
        features, videos = set[str](), 0
        for video, places in catalog.videos():
            if lost := (current(places, catalog.in_force).keys() & conflicting) - set(redone(video, places)):
                features |= lost
                videos += 1
        return Dropped(sorted(features), videos) if videos else None

    def _stands(self, name: str, place: Place) -> bool:
        if name in place.redo or (self._overwrite and place.entry.revision <= self._redo_up_to):
            return False
        if place.shard not in self._intact:
            size = storage_at(self.store.path).size(f"shards/{place.shard}")
            written = self.store.ask(lambda catalog: catalog.shard(place.shard))
            self._intact[place.shard] = written is not None and size == written.size
        return self._intact[place.shard]
