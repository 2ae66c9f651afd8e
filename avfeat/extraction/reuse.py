"""Finding features that have been computed before, by the content of their file."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from msgspec import structs

from avfeat.errors import AvfeatError
from avfeat.extraction.cache import FeatureCache
from avfeat.extraction.stage import HALF_PRECISIONS, Job
from avfeat.extraction.store_list import stores_with
from avfeat.storage import Location, locate
from avfeat.store import Source, Spec, Store, Video
from avfeat.store.records import FORMAT_VERSION
from avfeat.store.sources import fingerprint

_SAMPLE_BYTES = 4096
_MOST_TO_COMPARE = 16  # With more stored videos of one size, hashing the file is quicker.


class KnownFeatures:
    """Searches the store that a command works on, then the cache, then the other stores that the cache lists."""

    def __init__(
        self, specs: Mapping[str, Spec], precision: str, own_store: Store | None, cache: FeatureCache | None
    ) -> None:
        self._specs, self._precision, self._own_store, self._cache = specs, precision, own_store, cache
        self._stores = [] if own_store is None else [own_store]
        self._offered: Mapping[Any, list[str]] = stores_with(cache.keys) if cache else {}  # features, by store
        for path in self._offered:
            if own_store is None or path != own_store.path:
                with suppress(AvfeatError, OSError):
                    self._stores.append(Store(path))

    def identify(self, job: Job, has_twin: bool, heartbeat: Callable[[], None]) -> Job:
        """The job with its file's hash, if that is on record or the file may be a copy of a known one.

        Any other file is hashed as it is decoded, so that it is read only once.
        """
        if job.sha256:
            return job
        if self._cache and (sha256 := self._cache.known_hash(job.source)):
            return replace(job, sha256=sha256)
        same_size = [
            entry.source for store in self._stores for entry in islice(store.with_size(job.size), _MOST_TO_COMPARE)
        ]
        for source in same_size:
            if source.ctime_ns and source.vouches_for(job.source):
                return replace(job, sha256=source.sha256)
        in_cache = self._cache is not None and self._cache.holds_size(job.size)
        if has_twin or in_cache or len(same_size) >= _MOST_TO_COMPARE or any(_may_be(job, s) for s in same_size):
            return job.with_source(fingerprint(job.path, heartbeat))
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
        for name in list(missing):
            take(self._from_cache(job, name))
        for store in self._stores:
            if missing and store is not self._own_store:
                take(self._from_store(store, job, [name for name in missing if name in self._offered[store.path]]))
        return for_job(join(parts), job) if parts else None

    def _from_cache(self, job: Job, name: str) -> Video | None:
        if not self._cache:
            return None
        found = self._cache.read(job.source, job.ranges_key, name, self._specs[name])
        if not found or not self._is_precise_enough(found, name):
            return None
        self._cache.remember_hash(job.source)
        return found

    def _from_store(self, store: Store, job: Job, names: list[str]) -> Video | None:
        names = [name for name in names if name in store.specs and store.specs[name].key == self._specs[name].key]
        with suppress(AvfeatError, KeyError):  # What is damaged, or was removed a moment ago, is computed again.
            for entry in islice(store.with_content(job.source), _MOST_TO_COMPARE):
                places = store.places(entry.id)
                versions = {name: places[name].entry.format_version for name in names if name in places}
                # Release 0.1.0 read some cameras' files wrongly, so its features stay within their own store.
                held = [name for name in versions if store is self._own_store or versions[name] == FORMAT_VERSION]
                if held and entry.ranges == job.ranges_key:
                    found = store.read(entry.id, held)
                    if found.entry.source.sha256 == job.sha256:  # Another run may have just replaced it.
                        return select(found, [name for name in held if self._is_precise_enough(found, name)])
        return None

    def _is_precise_enough(self, video: Video, name: str) -> bool:
        return self._precision != "fp32" or video.precision.get(name) not in HALF_PRECISIONS


def find_twins(jobs: Sequence[Job], heartbeat: Callable[[], None]) -> set[str]:
    """The ids of the jobs whose file may be a copy of another job's: it has the same size and the same sample."""
    by_size, by_sample = defaultdict(list), defaultdict(list)
    for job in jobs:
        by_size[job.size].append(job)
    for job in (job for group in by_size.values() if len(group) > 1 for job in group):
        heartbeat()
        with suppress(OSError, AvfeatError):  # The decoder will report it.
            by_sample[job.size, _sample(job.path, job.size)].append(job.id)
    return {video for group in by_sample.values() if len(group) > 1 for video in group}


def _may_be(job: Job, stored: Source) -> bool:
    """False only if the stored video's file is still there, and plainly differs from the job's."""
    with suppress(OSError, AvfeatError):
        other = locate(stored.path)
        if type(other) is type(job.path) and stored.looks_unchanged(other):  # A local run sends no request.
            return _sample(other, job.size) == _sample(job.path, job.size)
    return True


def _sample(location: Location, size: int) -> int:
    with location.open("rb") as file:
        file.seek(size // 2)
        return zlib.crc32(file.read(_SAMPLE_BYTES))


def join(parts: list[Video]) -> Video:
    """One video with the tracks of all `parts`, which describe the same content."""
    video = parts[0]
    for part in parts[1:]:
        oldest = min(video.entry.format_version, part.entry.format_version)
        video = replace(
            video,
            entry=structs.replace(video.entry, format_version=oldest),
            features=video.features | part.features,
            own_tracks=video.own_tracks | part.own_tracks,
            precision=video.precision | part.precision,
        )
    return video


def select(video: Video, names: Sequence[str]) -> Video:
    """The video with only these of its tracks, in this order."""
    return replace(
        video,
        features={name: video.features[name] for name in names if name in video.features},
        own_tracks={name: video.own_tracks[name] for name in names if name in video.own_tracks},
        precision={name: video.precision[name] for name in names if name in video.precision},
    )


def for_job(video: Video, job: Job) -> Video:
    """The same content under an identified job's id and path."""
    return replace(select(video, job.features), entry=structs.replace(video.entry, id=job.id, source=job.source))
