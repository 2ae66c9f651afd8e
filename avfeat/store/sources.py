"""The file behind a video: taking its fingerprint, and checking that it is still the file that was stored."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import structs

from avfeat.errors import VideoError
from avfeat.storage import Location, StorageError, Url, locate
from avfeat.store.records import Source

SCRATCH_BYTES = 1 << 30  # A larger video in a bucket is read by range, not copied.
_BLOCK_BYTES = 8 << 20
_SCRATCH_PREFIX = "avfeat-scratch-"
Heartbeat = Callable[[], None]


class SourceError(VideoError):
    """A stored video's file is missing, or is no longer the same file."""

    def __init__(self, message: str, missing: bool = False, changed: bool = False) -> None:
        super().__init__(message)
        self.missing, self.changed = missing, changed  # Both are false if the file cannot be opened.


def fingerprint(location: Location, beat: Heartbeat | None = None) -> Source:
    """Reads the whole file, and calls `beat` as it goes."""
    before = unhashed(location)
    return confirmed(before, location, _digest(location, beat))


def check_source(source: Source, quick: bool = False) -> Location:
    """Where a stored video's file is. Its content is read only if its size is the same and its times are not.

    `quick` is for callers that will not open the file. It ignores ctime, which a mere `chmod` changes.
    """
    if not source.path:
        raise SourceError("its features were imported, so there is no video file", missing=True)
    location = locate(source.path)
    try:
        untouched = source.looks_unchanged(location) if quick else source.vouches_for(unhashed(location))
        same = untouched or (location.stat().st_size == source.size and _digest(location) == source.sha256)
    except (FileNotFoundError, NotADirectoryError):
        remedy = "put it back, or for a store run `avfeat store sync`"
        raise SourceError(f"{location} is missing; {remedy}", missing=True) from None
    except OSError as error:
        raise SourceError(f"cannot open {location}: {error.strerror}") from error
    if not same:
        raise SourceError(f"{location} has changed since its features were extracted; extract it again", changed=True)
    return location


def same_place(location: Location, stored_path: str) -> bool:
    """Whether a stored path names this file, perhaps through a link."""
    if str(location) == stored_path:
        return True
    with suppress(OSError):
        return isinstance(location, Path) and location.samefile(stored_path)
    return False


@contextmanager
def fetched(url: Url, beat: Heartbeat | None = None) -> Iterator[tuple[Path, Source]]:
    """A copy in scratch space of a video in a bucket, and its fingerprint, which is taken on the way."""
    before = unhashed(url)
    with _scratch_folder(url) as folder:
        copy = folder / f"video{url.suffix[:16]}"
        with copy.open("wb") as file:
            sha256 = _digest(url, beat, copy_to=file)
        yield copy, confirmed(before, url, sha256)


def sweep_scratch() -> None:
    """Delete the copies that killed processes left behind."""
    import psutil

    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        pid = folder.name.removeprefix(_SCRATCH_PREFIX).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _scratch_folder(url: Url) -> Iterator[Path]:
    sweep_scratch()
    if shutil.disk_usage(tempfile.gettempdir()).free < 2 * url.stat().st_size:
        raise StorageError(f"{tempfile.gettempdir()} has no room for a copy of {url}. Set TMPDIR to a larger disk.")
    with tempfile.TemporaryDirectory(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-") as folder:
        yield Path(folder)


def _digest(location: Location, beat: Heartbeat | None = None, copy_to: BinaryIO | None = None) -> str:
    digest = hashlib.sha256()
    with location.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
            if copy_to:
                copy_to.write(block)
            if beat:
                beat()
    return digest.hexdigest()


def unhashed(location: Location) -> Source:
    stat = location.stat()
    return Source(
        path=str(location), size=stat.st_size, mtime_ns=stat.st_mtime_ns, sha256="", ctime_ns=stat.st_ctime_ns
    )


def confirmed(before: Source, location: Location, sha256: str) -> Source:
    # Locating it afresh asks the bucket again, where a listed URL would repeat its listing.
    if not before.looks_unchanged(locate(str(location))):
        raise VideoError("the file changed while it was being read; run again once it is complete")
    return structs.replace(before, sha256=sha256)
