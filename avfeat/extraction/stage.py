"""A stage turns jobs into finished videos. `Worker` is the stage for one machine, and `RayStage` that for a cluster."""

import os
import stat
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np

from avfeat.errors import VideoError
from avfeat.files import key_of
from avfeat.storage import Location, Url
from avfeat.store import Source, Video
from avfeat.store.failures import Failure

HALF_PRECISIONS = ("bf16", "fp16")
_PARALLEL_REQUESTS = 32


@dataclass(frozen=True)
class Job:
    """The features wanted of one file."""

    id: str
    path: Location
    features: tuple[str, ...]
    size: int
    mtime_ns: int
    ctime_ns: int = 0
    ranges: np.ndarray | None = None  # (clips, 2) seconds, where a dataset has its own clips
    sha256: str = ""  # if known already; otherwise the decoder works it out as it reads
    attempt: str = ""  # see Failure

    @classmethod
    def of(cls, video: str, path: Location, features: Iterable[str], ranges: np.ndarray | None = None) -> "Job":
        """Raises `VideoError` for a path that cannot be a video."""
        try:
            facts = path.stat()
        except OSError as error:
            if isinstance(path, Path) and path.is_symlink():
                raise VideoError(f"it links to {path.readlink()}, which cannot be opened: {error.strerror}") from error
            raise VideoError(cause_of(error)) from error
        if path_text(path) != str(path):
            raise VideoError("its path is not valid Unicode; rename it")
        if isinstance(facts, os.stat_result) and not stat.S_ISREG(facts.st_mode):
            is_folder = stat.S_ISDIR(facts.st_mode)
            raise VideoError("it is a folder that cannot be searched" if is_folder else "it is not a regular file")
        return cls(video, path, tuple(features), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, ranges)

    def with_source(self, source: Source) -> "Job":
        return replace(self, size=source.size, mtime_ns=source.mtime_ns, ctime_ns=source.ctime_ns, sha256=source.sha256)

    @property
    def source(self) -> Source:
        return Source(
            path=str(self.path), size=self.size, mtime_ns=self.mtime_ns, sha256=self.sha256, ctime_ns=self.ctime_ns
        )

    @property
    def ranges_key(self) -> str:
        return "" if self.ranges is None else key_of(self.ranges.tolist())

    def failure(self, stage: str, cause: str, lasting: bool = True) -> Failure:
        """A failure that is not `lasting`, such as an outage, is tried again by the next run."""
        attempt = self.attempt if lasting else ""
        return Failure(id=self.id, path=str(self.path), stage=stage, cause=cause, attempt=attempt)


def with_stats(files: Mapping[str, Location]) -> Iterator[tuple[str, Location]]:
    """The files. Those in a bucket that no listing has described are asked about many at a time."""

    def described(location: Location) -> Location:
        if isinstance(location, Url):
            with suppress(OSError):  # `Job.of` will report it.
                return Url(location.scheme, location.bucket, location.key, listed=location.stat())
        return location

    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        for group in map(dict, batched(files.items(), 8 * _PARALLEL_REQUESTS)):
            if any(isinstance(location, Url) and not location.listed for location in group.values()):
                yield from zip(group, pool.map(described, group.values()), strict=True)
            else:
                yield from group.items()


def refusal(video: str, path: Location, error: Exception) -> Failure:
    """The failure of a file for which no job could be made."""
    return Failure(id=video, path=path_text(path), stage="plan", cause=cause_of(error))


def cause_of(error: Exception) -> str:
    return f"cannot open the file: {error.strerror}" if isinstance(error, OSError) else str(error)


def path_text(path: Location) -> str:
    return str(path).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Status:
    """How far a run has come."""

    decoded_seconds: float = 0.0  # of video
    opened_seconds: float = 0.0  # the whole length of the videos opened so far
    opened_bytes: int = 0
    spent: dict[str, float] = field(default_factory=dict)  # seconds of work by step; steps overlap

    def expected_seconds(self, all_bytes: int) -> float:
        """Opening 100,000 files to add up their lengths would take longer than many jobs, so sizes stand in."""
        return max(self.opened_seconds * all_bytes / max(self.opened_bytes, 1), self.decoded_seconds)

    @classmethod
    def total(cls, parts: Iterable["Status"]) -> "Status":
        parts = list(parts)
        spent = Counter[str]()
        for part in parts:
            spent.update(part.spent)
        return cls(
            decoded_seconds=sum(part.decoded_seconds for part in parts),
            opened_seconds=sum(part.opened_seconds for part in parts),
            opened_bytes=sum(part.opened_bytes for part in parts),
            spent=dict(spent),
        )


Update = Video | Failure | Status


class Stage(Protocol):
    """Keeps its networks loaded from one run to the next."""

    def run(self, jobs: Sequence[Job]) -> Generator[Update, None, None]:
        """Yield one video or failure per job, as each ends, with a status every moment and at the end.

        Closing the generator stops the run.
        """

    def close(self) -> None:
        """End every process that the stage started."""
