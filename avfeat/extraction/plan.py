"""Comparing the files asked for with what a store holds."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from avfeat.errors import UsageError
from avfeat.files import key_of, sha256
from avfeat.store import Source, Store, Video
from avfeat.store.failures import Failure, read_failures


@dataclass(frozen=True)
class Job:
    id: str
    path: Path
    features: tuple[str, ...]
    ranges: np.ndarray | None
    revision: int
    size: int
    attempt: str  # see Failure

    def failure(self, stage: str, cause: str) -> Failure:
        return Failure(self.id, _text(self.path), stage, cause, self.attempt)


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    moved: list[Video] = field(default_factory=list)  # entries without features, which record a file's new place
    refused: list[Failure] = field(default_factory=list)
    failed_before: list[Failure] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)  # done, with a failure still on record


def make_plan(
    files: Mapping[str, Path],
    store: Store | None,
    features: Collection[str],
    settings: str,
    ranges: Mapping[str, np.ndarray],
    retry_failed: bool,
    overwrite: bool,
) -> Plan:
    """`settings` is a key of the specs: a failure under other settings says nothing about these."""
    plan, failures = Plan(), read_failures(store.path) if store is not None else {}
    revision = (store.revision if store is not None else 0) + 1
    for video, path in files.items():
        own_ranges, missing = ranges.get(video), tuple(features)
        try:
            stat = path.stat()
            if _text(path) != str(path):
                raise OSError(0, "its path is not valid Unicode; rename it")
            if not os.path.isfile(path):  # noqa: PTH113
                raise OSError(0, "it is not a regular file")
            if store and video in store and not overwrite:
                old = store.entry(video)
                here = Source(str(path), stat.st_size, stat.st_mtime_ns, old.source.sha256)
                if here == old.source or (here.size == old.source.size and sha256(path) == here.sha256):
                    if old.ranges == ranges_key(own_ranges):
                        missing = tuple(name for name in features if name not in store.places(video))
                    if here != old.source and not missing:
                        entry = structs.replace(old, source=here, revision=revision)
                        plan.moved.append(replace(store.read(video, []), entry=entry))
                elif not _same_place(path, old.source.path):
                    plan.refused.append(Failure(video, str(path), "plan", _clash(old.source.path)))
                    continue
        except OSError as error:
            plan.refused.append(Failure(video, _text(path), "plan", f"cannot open the file: {error.strerror}"))
            continue
        if not missing:
            plan.skipped.append(video)
            plan.mended += [video] * (video in failures)
            continue
        attempt = key_of(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, settings)
        if video in failures and failures[video].attempt == attempt and not (retry_failed or overwrite):
            plan.failed_before.append(failures[video])
        else:
            plan.jobs.append(Job(video, path, missing, own_ranges, revision, stat.st_size, attempt))
    return plan


def ranges_key(ranges: np.ndarray | None) -> str:
    return "" if ranges is None else key_of(ranges.tolist())


def take_shard(files: Mapping[str, Path], shard: str) -> dict[str, Path]:
    """The videos of `I/N`, by a hash of their ids that is the same on every machine."""
    index, _, count = (part.strip() for part in shard.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise UsageError(f"--shard takes I/N, with I from 0 to N-1, such as 0/8; got {shard!r}.")
    return {video: path for video, path in files.items() if int(key_of(video), 16) % int(count) == int(index)}


def _same_place(path: Path, stored: str) -> bool:
    return str(path) == stored or (Path(stored).exists() and path.samefile(stored))


def _clash(stored: str) -> str:
    return (
        f"the store holds a different file under this id, from {stored or 'an import'}; extract a folder above both so "
        "that their ids differ, use another store, or pass --overwrite to replace it"
    )


def _text(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()
