"""Comparing the files asked for with what a store holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from avfeat.errors import UsageError, VideoError
from avfeat.extraction.stage import Job, refusal
from avfeat.files import key_of, sha256
from avfeat.store import Entry, Store
from avfeat.store.failures import Failure, read_failures


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    moved: list[Entry] = field(default_factory=list)  # skipped videos whose file has a new place or time
    replacing: set[str] = field(default_factory=set)  # jobs whose id holds a different file
    refused: list[Failure] = field(default_factory=list)
    failed_before: list[Failure] = field(default_factory=list)
    on_record: set[str] = field(default_factory=set)  # the ids that the store lists as failed


def make_plan(
    files: Mapping[str, Path],
    store: Store | None,
    features: Collection[str],
    *,
    settings: str,
    ranges: Mapping[str, np.ndarray],
    retry_failed: bool,
    overwrite: bool,
) -> Plan:
    """`settings` is a key of the specs: a failure under other settings says nothing about these."""
    failures = read_failures(store.path) if store is not None else {}
    plan = Plan(on_record=set(failures))
    for video, path in files.items():
        try:
            job = Job.of(video, path, features, ranges.get(video))
            if store is not None and video in store:
                job = _compare(job, store, plan, overwrite)
            if not job.features:
                plan.skipped.append(video)
                continue
            attempt = key_of(str(path), job.size, job.mtime_ns, path.stat().st_ctime_ns, settings)
        except VideoError as error:
            plan.refused.append(refusal(video, path, error))
            continue
        except OSError as error:
            plan.refused.append(refusal(video, path, f"cannot open the file: {error.strerror}"))
            continue
        if video in failures and failures[video].attempt == attempt and not (retry_failed or overwrite):
            plan.failed_before.append(failures[video])
        else:
            plan.jobs.append(replace(job, attempt=attempt))
    return plan


def _compare(job: Job, store: Store, plan: Plan, overwrite: bool) -> Job:
    """The job for a file whose id is stored: only the features that are missing, if it is the same file."""
    old = store.entry(job.id)
    if (str(job.path), job.size, job.mtime_ns) == (old.source.path, old.source.size, old.source.mtime_ns):
        job = replace(job, sha256=old.source.sha256)
    elif job.size == old.source.size:
        job = replace(job, sha256=sha256(job.path))
    if not job.sha256 or job.sha256 != old.source.sha256:
        if not overwrite and not _same_place(job.path, old.source.path):
            raise VideoError(
                f"the store holds a different file under this id, from {old.source.path or 'an import'}; extract a "
                "folder above both so that their ids differ, use another store, or pass --overwrite to replace it"
            )
        plan.replacing.add(job.id)
        return job
    if overwrite or old.ranges != job.ranges_key:
        return job
    missing = tuple(name for name in job.features if name not in store.places(job.id))
    if not missing and job.source != old.source:
        plan.moved.append(structs.replace(old, source=job.source))
    return replace(job, features=missing)


def take_shard(files: Mapping[str, Path], shard: str) -> dict[str, Path]:
    """The videos of `I/N`, by a hash of their ids that is the same on every machine."""
    index, _, count = (part.strip() for part in shard.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise UsageError(f"--shard takes I/N, with I from 0 to N-1, such as 0/8; got {shard!r}.")
    return {video: path for video, path in files.items() if int(key_of(video), 16) % int(count) == int(index)}


def _same_place(path: Path, stored: str) -> bool:
    return str(path) == stored or (Path(stored).exists() and path.samefile(stored))
