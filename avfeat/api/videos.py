"""The videos behind STORE|VIDEO..., with only the features that a command needs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from avfeat.datasets.registry import ranges_rule
from avfeat.errors import AvfeatError, UsageError, VideoError, some
from avfeat.extraction.inputs import find_videos
from avfeat.files import PathLike, as_list
from avfeat.storage import Location, locate
from avfeat.store import Spec, Store, Video
from avfeat.store.failures import Failure
from avfeat.store.manifest import is_store
from avfeat.store.sources import check_source

if TYPE_CHECKING:
    from avfeat.extraction.producer import Producer

MOST_SECONDS_TO_COMPLETE = 2 * 3600  # For more of a store's footage than this, missing tracks take an `extract`.
_FEW_VIDEOS = 256  # More are read shard by shard, and not in the order given.


def open_videos(
    inputs: PathLike | Iterable[PathLike],
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str | None = None,
    like: Mapping[str, Spec] | None = None,
    sound_files: bool = False,
) -> "Videos":
    """Open one store, or find the videos in files, folders and lists. Nothing is computed until `read`.

    `features` and `weights` supply any custom cards and checkpoints. `like` is a run's specs, to be matched.
    With `sound_files`, folders are searched for recordings of sound too.
    """
    paths = [locate(path) for path in as_list(inputs)]
    if len(paths) == 1 and is_store(paths[0]):
        store = Store(paths[0])
        return Videos(store, {}, features, weights, device, store.specs)
    if any(map(is_store, paths)):
        raise UsageError("Name one store, or videos.")
    return Videos(None, find_videos(paths, sound_files), features, weights, device, like or {})


class Videos:
    def __init__(
        self,
        store: Store | None,
        files: dict[str, Location],
        features: str | list[str] | None,
        weights: Mapping[str, PathLike] | None,
        device: str | None,
        like: Mapping[str, Spec],
    ) -> None:
        self.store, self._files = store, files
        self._features, self._weights, self._device, self._like = features, weights, device, like
        self._failed: dict[str, Failure] = {}
        self.audio_track: int | None = None  # set it to compute sound features from that track alone

    @cached_property
    def ids(self) -> list[str]:
        return list(self._files if self.store is None else self.store)

    @cached_property
    def paths(self) -> dict[str, Location]:
        """Each video's file. Imported features have none."""
        if self.store is None:
            return self._files
        return {entry.id: locate(entry.source.path) for entry in self.store.entries() if entry.source.path}

    @property
    def failed(self) -> list[Failure]:
        """The videos that `read` has had to leave out so far."""
        return list(self._failed.values())

    def open_alike(self, inputs: PathLike, specs: Mapping[str, Spec]) -> "Videos":
        """Other videos, whose features are made with the same cards, weights and device."""
        return open_videos(inputs, self._features, self._weights, self._device, like=specs)

    def afresh(self) -> "Videos":
        """The same videos, with no failures on record."""
        other = copy(self)
        other._failed = {}
        return other

    def fail(self, failure: Failure) -> None:
        self._failed[failure.id] = failure

    def specs(self, names: Iterable[str]) -> dict[str, Spec]:
        """The specs of the features that `read` gives."""
        names = list(names)
        specs = {} if self.store is None else dict(self.store.specs)
        if new := [name for name in names if name not in specs]:
            specs |= self._producer(new).specs
        return {name: specs[name] for name in names}

    def read(self, names: Iterable[str], ids: Iterable[str] | None = None) -> Iterator[Video]:
        """Videos with the features `names`: first those that are stored or cached, then the rest as they finish."""
        names, ids = list(names), list(self.ids if ids is None else ids)
        if self.store is not None:
            yield from self._read_store(self.store, names, ids)
            return
        producer, files = self._producer(names), {video: self._files[video] for video in ids}
        ranges = _dataset_ranges(producer.recipe.clips, files)
        with closing(producer), closing(producer.in_memory(files, ranges)) as outcomes:
            yield from self._without_failures(outcomes)

    def _read_store(self, store: Store, names: list[str], ids: list[str]) -> Iterator[Video]:
        many = len(ids) > _FEW_VIDEOS
        suspects = set(store.lacking(names)).intersection(ids) if many else ids
        missing = {video: absent for video in sorted(suspects) if (absent := _absent(store, video, names))}
        new = [name for name in names if any(name in absent for absent in missing.values())]
        producer = None
        if missing:
            try:
                producer = self._producer_for_store(store, new, list(missing))
            except AvfeatError as error:
                if len(missing) == len(store):
                    raise
                for video in missing:
                    self.fail(Failure(video, store.entry(video).source.path, stage="plan", cause=str(error)))
        whole = [video for video in ids if video not in missing]
        if many and whole:
            yield from store.scan(names, None if len(ids) == len(store) else whole)
        else:
            yield from store.read_all(whole, names)
        if producer:
            yield from self._complete(store, producer, names, list(missing))

    def _producer_for_store(self, store: Store, names: list[str], ids: list[str]) -> "Producer":
        entries = [store.entry(video) for video in ids]
        lack = f"{store.path} has no {some(names)} features for {some(ids, 2)}"
        if not all(entry.source.path for entry in entries):
            raise AvfeatError(f"{lack}, and no video files to compute them from.")
        remedy = f"Run `avfeat extract VIDEOS -o {store.path} --features {','.join(names)}` with the store's settings."
        if sum(entry.seconds for entry in entries) > MOST_SECONDS_TO_COMPLETE:
            raise AvfeatError(f"{lack}. {remedy}")
        try:
            producer = self._producer(names)
        except AvfeatError as error:
            raise AvfeatError(f"{lack}. {error}") from error
        if any(store.specs.get(name, spec).key != spec.key for name, spec in producer.specs.items()):
            raise AvfeatError(f"{lack}, and its others were made with different weights or settings. {remedy}")
        return producer

    def _complete(self, store: Store, producer: "Producer", names: list[str], ids: list[str]) -> Iterator[Video]:
        """Stored videos, with their missing features computed into the cache."""
        from avfeat.extraction.reuse import join, select

        files = {}
        for entry in map(store.entry, ids):
            try:
                files[entry.id] = check_source(entry.source)
            except VideoError as error:
                self.fail(Failure(entry.id, entry.source.path, stage="plan", cause=str(error)))
        ranges = {video: store.read(video, []).times for video in files if store.entry(video).ranges}
        wanted = {video: _absent(store, video, names) for video in files}
        with closing(producer), closing(producer.in_memory(files, ranges, features=wanted)) as outcomes:
            for computed in self._without_failures(outcomes):
                stored = store.read(computed.id, [name for name in names if name not in computed.tracks])
                if not computed.features or len(computed.times) == len(stored.times):
                    yield select(join([stored, computed]), names)
                else:
                    cause = "its stored clips do not fit the file; extract it again with --overwrite"
                    self.fail(Failure(computed.id, computed.source, stage="plan", cause=cause))

    def _without_failures(self, outcomes: Iterator[Video | Failure]) -> Iterator[Video]:
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                self.fail(outcome)
            else:
                yield outcome

    def _producer(self, names: list[str]) -> "Producer":
        from avfeat.extraction.producer import Producer
        from avfeat.extraction.recipe import recipe_like

        recipe = recipe_like(self._like, names, self._features, self._weights, self._device)
        return Producer(replace(recipe, audio_track=self.audio_track) if self.audio_track else recipe)


def _absent(store: Store, video: str, names: list[str]) -> list[str]:
    held = store.places(video)
    return [name for name in names if name not in held]


def _dataset_ranges(clips: str, files: Mapping[str, Location]) -> dict[str, np.ndarray]:
    """A run trained on a dataset with irregular clips expects clips like that dataset's."""
    if not (ranges_for := ranges_rule(clips)):
        return {}
    from avfeat.media.probe import frame_rate, frame_times

    rates = {video: frame_rate(path) for video, path in files.items()}
    return {video: ranges_for(len(frame_times(files[video])), fps) for video, fps in rates.items() if fps}
