"""From jobs to videos: what is known already is found again, and a stage computes the rest."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.engines.hardware import Hardware
from avfeat.errors import AvfeatError, VideoError, some
from avfeat.extraction.cache import FeatureCache
from avfeat.extraction.gpu_stage import local_stage
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.reuse import KnownFeatures, find_twins, for_job, join
from avfeat.extraction.stage import Job, Stage, Status, refusal, with_stats
from avfeat.observer import Progress
from avfeat.storage import Location, StorageError
from avfeat.store import Store, Video
from avfeat.store.failures import Failure


@dataclass(frozen=True)
class Done:
    video: Video
    reused: bool  # nothing had to be computed for it


Outcome = Done | Failure | Status
Outcomes = Generator[Outcome, None, None]


class Producer:
    """Built once from a recipe. Networks load when a job first needs them, and stay loaded until `close`."""

    def __init__(self, recipe: Recipe, ray: str | None = None) -> None:
        self.recipe, self._ray = recipe, ray
        self._devices = [] if ray else resolve_devices(recipe.device)
        self.checkpoints = recipe.checkpoints()
        self.specs = recipe.specs({name: checkpoint.sha256 for name, checkpoint in self.checkpoints.items()})
        self._keys = recipe.reuse_keys(self.specs)
        cache = FeatureCache(self._keys)
        self.cache = cache if cache.limit else None

    @cached_property
    def stage(self) -> Stage:
        # Otherwise new weights or code would be stored and cached under the old ones' names.
        keys = self.recipe.reuse_keys(self.recipe.current_specs())
        if changed := [name for name, key in keys.items() if key != self._keys[name]]:
            raise AvfeatError(
                f"The weights or the builder of {some(changed)} changed after this extractor was made. Make a new one."
            )
        if self._ray:
            from avfeat.extraction.cluster import RayStage

            return RayStage(self._ray, self.recipe, self.specs)
        hardware = Hardware(self._devices, usable_cores(), self.recipe.precision)
        return local_stage(self.recipe, self.checkpoints, hardware)

    def close(self) -> None:
        if "stage" in self.__dict__:
            self.stage.close()
            del self.stage

    def in_memory(
        self,
        files: Mapping[str, Location],
        ranges: Mapping[str, np.ndarray] | None = None,
        features: Mapping[str, Sequence[str]] | None = None,
    ) -> Generator[Video | Failure, None, None]:
        """Each file's video, through the cache. `ranges` and `features` are by id; the default is the recipe's."""
        jobs = []
        for video, path in with_stats(files):
            try:
                jobs.append(Job.of(video, path, features[video] if features else self.specs, (ranges or {}).get(video)))
            except VideoError as error:
                yield refusal(video, path, error)
        with closing(self.produce(jobs, keep=True)) as outcomes:
            for outcome in outcomes:
                if not isinstance(outcome, Status):
                    yield outcome.video if isinstance(outcome, Done) else outcome

    def produce(
        self, jobs: Sequence[Job], *, own_store: Store | None = None, reuse: bool = True, keep: bool = False
    ) -> Outcomes:
        """Yield one `Done` or `Failure` per job, as each ends, and a `Status` every moment.

        With `reuse`, features are looked for in `own_store`, the cache and other stores. With `keep`, those that are
        computed go into the cache.
        """
        if not jobs:
            return
        known = KnownFeatures(self.specs, self.recipe.precision, own_store, self.cache) if reuse else None
        waiting: dict[str, list[Job]] = {}  # the id of each job to compute, to the jobs that await its result
        todo = yield from self._recognise(jobs, known, waiting)
        again: list[Job] = []
        with closing(self._compute(todo, keep)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Status):
                    yield outcome
                elif isinstance(outcome, Failure):
                    again += waiting.pop(outcome.id)[1:]  # A copy may be readable where the first file was not.
                    yield outcome
                else:
                    for job in (copies := waiting.pop(outcome.video.id)):
                        # Each gets its own arrays, since a caller may change them in place.
                        computed = deepcopy(outcome.video) if len(copies) > 1 else outcome.video
                        if video := _completed(computed, job, known):
                            yield Done(video, reused=job.id != outcome.video.id)
                        else:
                            again.append(job)  # Its other features have left the cache in the meantime.
        yield from self._compute(again, keep)
        if self.cache:
            self.cache.tidy()

    def _recognise(
        self, jobs: Sequence[Job], known: KnownFeatures | None, waiting: dict[str, list[Job]]
    ) -> Generator[Outcome, None, list[Job]]:
        """Yield the videos that are known whole. Return the work that is left, with each content only once."""
        todo: dict[tuple[str, ...], Job] = {}
        with Progress("Recognising files", len(jobs)) as progress:
            twins = find_twins(jobs, partial(progress.update, 0)) if known else set()
            for number, job in enumerate(jobs):
                heartbeat = partial(progress.update, number, f"{number}/{len(jobs)} files")
                heartbeat()
                if known:
                    with suppress(OSError, VideoError, StorageError):  # The decoder will report it.
                        job = known.identify(job, job.id in twins, heartbeat)
                video = known.read(job) if known and job.sha256 else None
                missing = tuple(name for name in job.features if not video or name not in video.tracks)
                if video and not missing:
                    yield Done(video, reused=True)
                    continue
                work = (job.sha256, job.ranges_key, *missing) if job.sha256 else (job.id,)
                first = todo.setdefault(work, replace(job, features=missing))
                waiting.setdefault(first.id, []).append(job)
        return list(todo.values())

    def _compute(self, jobs: list[Job], keep: bool) -> Outcomes:
        if not jobs:
            return
        all_bytes, started, ended = sum(job.size for job in jobs), time.monotonic(), 0
        with Progress("Extracting", 1) as progress, closing(self.stage.run(jobs)) as updates:
            for update in updates:
                if isinstance(update, Status):
                    seconds, progress.total = update.decoded_seconds, update.expected_seconds(all_bytes) or 1
                    speed = seconds / (time.monotonic() - started)
                    progress.update(
                        seconds, f"{seconds:,.0f}/~{progress.total:,.0f} s, {ended}/{len(jobs)} videos, {speed:.1f}x"
                    )
                else:
                    ended += 1
                if isinstance(update, Video):
                    if keep and self.cache:
                        self.cache.write(update)
                    yield Done(update, reused=False)
                else:
                    yield update


def _completed(computed: Video, job: Job, known: KnownFeatures | None) -> Video | None:
    """The job's video, from the features just computed and those known before."""
    others = tuple(name for name in job.features if name not in computed.tracks)
    parts = [computed]
    if others and known and (part := known.read(replace(job, features=others))):
        parts.append(part)
    video = join(parts)
    if len(parts[-1].times) != len(computed.times) or not video.tracks.keys() >= set(job.features):
        return None
    return for_job(video, job) if job.sha256 else video
