"""Comparing the files asked for with what a store holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from msgspec import structs

from avfeat.errors import VideoError
from avfeat.extraction.stage import HALF_PRECISIONS, Job, refusal, with_stats
from avfeat.files import key_of
from avfeat.observer import Progress
from avfeat.storage import Location
from avfeat.store import Entry, Spec
from avfeat.store.failures import Failure, read_failures
from avfeat.store.sources import fingerprint, same_place
from avfeat.store.update import Update


@dataclass(frozen=True)
class Task:
    """Which files go into which store."""

    files: Mapping[str, Location]  # by id
    store: Location
    ranges: Mapping[str, np.ndarray] = field(default_factory=dict)  # by id, where a dataset has its own clips
    retry_failed: bool = False
    overwrite: bool = False
    drop_conflicting: bool = False


@dataclass
class Plan:
    update: Update
    failures: dict[str, Failure]  # those that the store lists for these files
    jobs: list[Job] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    moved: list[Entry] = field(default_factory=list)  # skipped videos whose file has a new place or time
    replacing: set[str] = field(default_factory=set)  # jobs whose id holds a different file
    refused: list[Failure] = field(default_factory=list)
    failed_before: list[Failure] = field(default_factory=list)


def make_plan(task: Task, specs: Mapping[str, Spec], precision: str) -> Plan:
    """Reads the store, and changes nothing."""
    update = Update(task.store, specs, task.files, overwrite=task.overwrite, drop_conflicting=task.drop_conflicting)
    plan = Plan(update, read_failures(task.store, videos=task.files))
    settings = key_of(specs)  # A failure under other settings says nothing about these.
    with Progress("Checking files", len(task.files)) as progress:
        for number, (video, path) in enumerate(with_stats(task.files)):
            heartbeat = partial(progress.update, number, f"{number}/{len(task.files)} files")
            heartbeat()
            try:
                job = Job.of(video, path, specs, task.ranges.get(video))
                if video in update.store:
                    job = _compare(job, plan, task.overwrite, precision, heartbeat)
            except (VideoError, OSError) as error:
                plan.refused.append(refusal(video, path, error))
                continue
            if not job.features:
                plan.skipped.append(video)
                continue
            job = replace(job, attempt=key_of(str(path), job.size, job.mtime_ns, job.ctime_ns, settings))
            failure = plan.failures.get(video)
            if failure and failure.attempt == job.attempt and not (task.retry_failed or task.overwrite):
                plan.failed_before.append(failure)
            else:
                plan.jobs.append(job)
    return plan


def _compare(job: Job, plan: Plan, overwrite: bool, precision: str, heartbeat: Callable[[], None]) -> Job:
    """The job for a file whose id is stored: only the features that are missing, if it is the same file."""
    old = plan.update.store.entry(job.id)
    if old.source.vouches_for(job.source):
        job = replace(job, sha256=old.source.sha256)
    elif job.size == old.source.size:
        job = job.with_source(fingerprint(job.path, heartbeat))
    if not job.sha256 or job.sha256 != old.source.sha256:
        if not overwrite and not same_place(job.path, old.source.path):
            raise VideoError(
                f"the store holds a different file under this id, from {old.source.path or 'an import'}; extract a "
                "folder above both so that their ids differ, use another store, or pass --overwrite to replace it"
            )
        plan.replacing.add(job.id)
        return job
    if old.ranges != job.ranges_key:
        return job
    missing = plan.update.missing(job.id)
    if precision == "fp32":
        stored = plan.update.store.precision(job.id)
        missing = tuple(name for name in job.features if name in missing or stored.get(name) in HALF_PRECISIONS)
    if not missing and job.source != old.source:
        plan.moved.append(structs.replace(old, source=job.source))
    if overwrite:
        job = replace(job, sha256="")  # Nothing on record is trusted: the decoder hashes the file again.
    return replace(job, features=missing)
