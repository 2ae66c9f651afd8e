"""Taking a file's fingerprint while it is decoded, so that it is read from its disk or bucket only once."""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from avfeat.storage import Location, Url
from avfeat.store import Source
from avfeat.store.sources import SCRATCH_BYTES, confirmed, fetched, unhashed

_BLOCK_BYTES = 1 << 20
_LONGEST_GAP = 16 << 20  # A longer jump is a look at an index near the end, and the reader will come back.


class HashingFile(io.RawIOBase):
    """Hashes a file from its start, as far as its reader has got. What the reader skips is read for the hash alone."""

    def __init__(self, file: BinaryIO, name: str, heartbeat: Callable[[], None]) -> None:
        self.name, self._file, self._heartbeat = name, file, heartbeat
        self._digest, self._hashed = hashlib.sha256(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: Any = -1) -> bytes:
        start = self._file.tell()
        if 0 < start - self._hashed <= _LONGEST_GAP:
            self._hash_until(start)
            self._file.seek(start)
        data = self._file.read(size)
        if start <= self._hashed < start + len(data):
            self._digest.update(memoryview(data)[self._hashed - start :])
            self._hashed = start + len(data)
        return data

    def sha256(self, size: int) -> str:
        """Reads whatever is left of the file's `size` bytes."""
        self._hash_until(size)
        return self._digest.hexdigest()

    def _hash_until(self, end: int) -> None:
        self._file.seek(self._hashed)
        while self._hashed < end and (block := self._file.read(min(end - self._hashed, _BLOCK_BYTES))):
            self._digest.update(block)
            self._hashed += len(block)
            self._heartbeat()


@dataclass(frozen=True)
class OpenSource:
    path: Location  # the file itself, or a local copy of a video in a bucket
    file: BinaryIO  # `path`, for the decoder to read
    fingerprint: Callable[[], Source]  # Call it after decoding. It raises if the file has changed meanwhile.


@contextmanager
def open_source(location: Location, heartbeat: Callable[[], None]) -> Iterator[OpenSource]:
    if isinstance(location, Url) and location.stat().st_size <= SCRATCH_BYTES:
        with fetched(location, heartbeat) as (copy, source), copy.open("rb") as file:
            yield OpenSource(copy, file, lambda: source)
        return
    before = unhashed(location)
    with location.open("rb") as file:
        hashing = HashingFile(file, location.name, heartbeat)
        yield OpenSource(
            location, cast(BinaryIO, hashing), lambda: confirmed(before, location, hashing.sha256(before.size))
        )
