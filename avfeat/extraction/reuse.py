"""Finding features that have been computed before, by the content of their file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from avfeat.errors import AvfeatError
from avfeat.extraction.cache import FeatureCache
from avfeat.extraction.stage import Job
from avfeat.files import sha256
from avfeat.store import Source, Spec, Store, Video


class KnownFeatures:
    """Searches the store that a command works on, then the cache, then the other stores that the cache lists."""

    def __init__(self, specs: Mapping[str, Spec], precision: str, own_store: Store | None, cache: FeatureCache | None):
        self._specs, self._precision, self._own_store, self._cache = specs, precision, own_store, cache
        self._stores = [] if own_store is None else [own_store]
        for path in cache.stores_with(specs.values()) if cache else []:
            if own_store is None or path != own_store.path:
                with suppress(AvfeatError, OSError):
                    self._stores.append(Store(path))
        self._sizes = {store.entry(video).source.size for store in self._stores for video in store}

    def may_hold(self, job: Job) -> bool:
        """Whether anything is known of a file of this size. Only then is it worth hashing before it is decoded."""
        return job.size in self._sizes or bool(self._cache and self._cache.holds_size(job.size))

    def identify(self, job: Job) -> Job:
        """The job with its file's hash."""
        if job.sha256:
            return job
        if self._cache and (known := self._cache.known_hash(str(job.path), job.size, job.mtime_ns)):
            return replace(job, sha256=known)
        job = replace(job, sha256=sha256(job.path))
        if self._cache:
            self._cache.remember_hash(job.source)
        return job

    def read(self, job: Job) -> Video | None:
        """As many of an identified job's features as are known."""
        parts: list[Video] = []
        missing = list(job.features)

        def take(part: Video | None) -> None:
            if part and part.tracks and (not parts or len(part.times) == len(parts[0].times)):
                parts.append(part)
                missing[:] = [name for name in missing if name not in part.tracks]

        if self._own_store is not None:
            take(self._from_store(self._own_store, job, missing))
        for name in list(missing) if self._cache else []:
            assert self._cache
            part = self._cache.read(job.source, job.ranges_key, name, self._specs[name])
            if part and self._is_precise_enough(part, name):
                take(part)
        for store in self._stores:
            if missing and store is not self._own_store:
                take(self._from_store(store, job, missing))
        return for_job(join(parts), job) if parts else None

    def _from_store(self, store: Store, job: Job, names: list[str]) -> Video | None:
        names = [name for name in names if name in store.specs and store.specs[name].key == self._specs[name].key]
        for video in [video for video in store if store.entry(video).source.sha256 == job.sha256]:
            held = [name for name in names if name in store.places(video)]
            if held and store.entry(video).ranges == job.ranges_key:
                with suppress(AvfeatError):  # A damaged entry is computed again.
                    found = store.read(video, held)
                    if store is self._own_store:
                        return found
                    return select(found, [name for name in held if self._is_precise_enough(found, name)])
        return None

    def _is_precise_enough(self, video: Video, name: str) -> bool:
        return self._precision != "fp32" or video.precision.get(name) == "fp32"


def join(parts: list[Video]) -> Video:
    """One video with the tracks of all `parts`, which describe the same content."""
    video = parts[0]
    for part in parts[1:]:
        video = replace(
            video,
            features=video.features | part.features,
            own_tracks=video.own_tracks | part.own_tracks,
            precision=video.precision | part.precision,
        )
    return video


def select(video: Video, names: list[str] | tuple[str, ...]) -> Video:
    """The video with only these of its tracks, in this order."""
    return replace(
        video,
        features={name: video.features[name] for name in names if name in video.features},
        own_tracks={name: video.own_tracks[name] for name in names if name in video.own_tracks},
        precision={name: video.precision[name] for name in names if name in video.precision},
    )


def for_job(video: Video, job: Job) -> Video:
    """The same content under the job's id and path."""
    source: Source = structs.replace(job.source, sha256=video.entry.source.sha256)
    return replace(select(video, job.features), entry=structs.replace(video.entry, id=job.id, source=source))
