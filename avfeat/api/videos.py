"""The videos behind STORE|VIDEO..., with only the features that a command needs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avfeat.datasets.registry import ranges_rule
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.extraction.inputs import find_videos
from avfeat.files import PathLike, as_list, as_path
from avfeat.store import Spec, Store, Video
from avfeat.store.failures import Failure
from avfeat.store.manifest import is_store

if TYPE_CHECKING:
    from avfeat.extraction.producer import Producer

MOST_SECONDS_TO_COMPLETE = 2 * 3600  # For more of a store's footage than this, missing tracks take an `extract`.


def open_videos(
    inputs: PathLike | Iterable[PathLike],
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str | None = None,
    like: Mapping[str, Spec] | None = None,
) -> "Videos":
    """Open one store, or find the videos in files, folders and lists. Nothing is computed until `read`.

    `features` and `weights` supply any custom cards and checkpoints. `like` is a run's specs, to be matched.
    """
    paths = [as_path(path) for path in as_list(inputs)]
    if len(paths) == 1 and is_store(paths[0]):
        store = Store(paths[0])
        return Videos(store, {}, features, weights, device, store.specs)
    if any(map(is_store, paths)):
        raise UsageError("Name one store, or videos.")
    return Videos(None, find_videos(paths), features, weights, device, like or {})


class Videos:
    def __init__(
        self,
        store: Store | None,
        files: dict[str, Path],
        features: str | list[str] | None,
        weights: Mapping[str, PathLike] | None,
        device: str | None,
        like: Mapping[str, Spec],
    ) -> None:
        self.store, self._files = store, files
        self._features, self._weights, self._device, self._like = features, weights, device, like
        self._failed: dict[str, Failure] = {}

    @cached_property
    def ids(self) -> list[str]:
        return list(self._files if self.store is None else self.store)

    @cached_property
    def paths(self) -> dict[str, Path]:
        """Each video's file. Imported features have none."""
        if self.store is None:
            return self._files
        stored = {video: self.store.entry(video).source.path for video in self.ids}
        return {video: Path(path) for video, path in stored.items() if path}

    @property
    def failed(self) -> list[Failure]:
        """The videos that `read` has had to leave out so far."""
        return list(self._failed.values())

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
        missing = {video: absent for video in ids if (absent := _absent(store, video, names))}
        new = [name for name in names if any(name in absent for absent in missing.values())]
        producer = None
        if missing:
            try:
                producer = self._producer_for_store(store, new, list(missing))
            except AvfeatError as error:
                if len(missing) == len(ids):
                    raise
                for video in missing:
                    self.fail(Failure(video, store.entry(video).source.path, stage="plan", cause=str(error)))
        yield from store.read_all([video for video in ids if video not in missing], names)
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

        files = {video: Path(store.entry(video).source.path) for video in ids}
        ranges = {video: store.read(video, []).times for video in ids if store.entry(video).ranges}
        with closing(producer), closing(producer.in_memory(files, ranges, own_store=store)) as outcomes:
            for computed in self._without_failures(outcomes):
                stored = store.read(computed.id, [name for name in names if name not in computed.tracks])
                if computed.entry.same_clips(stored.entry):
                    yield select(join([stored, computed]), names)
                else:
                    cause = "the file has changed since its features were extracted; extract it again"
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

        return Producer(recipe_like(self._like, names, self._features, self._weights, self._device))


def _absent(store: Store, video: str, names: list[str]) -> list[str]:
    held = store.places(video)
    return [name for name in names if name not in held]


def _dataset_ranges(clips: str, files: Mapping[str, Path]) -> dict[str, np.ndarray]:
    """A run trained on a dataset with irregular clips expects clips like that dataset's."""
    if not (ranges_for := ranges_rule(clips)):
        return {}
    from avfeat.media.probe import frame_rate, frame_times

    rates = {video: frame_rate(path) for video, path in files.items()}
    return {video: ranges_for(len(frame_times(files[video])), fps) for video, fps in rates.items() if fps}
