"""An object in a bucket, with the reading methods of a `Path`, and storage under such a URL."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any, BinaryIO, cast

from avfeat.storage.base import StorageError
from avfeat.storage.bucket import Bucket, ObjectStat

_BLOCK_BYTES = 1 << 20
_CACHED_BLOCKS = 16


class Url:
    """Not a dataclass, so that results encoded as JSON show it as text, as they do a `Path`."""

    __slots__ = ("bucket", "key", "listed", "scheme")

    def __init__(self, scheme: str, bucket: str, key: str, listed: ObjectStat | None = None) -> None:
        self.scheme, self.bucket = scheme, bucket
        self.key = key  # taken literally: `%`, `?` and `#` are parts of a name
        self.listed = listed  # what a listing said of it

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and str(self) == str(other)

    def __lt__(self, other: "Url") -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"<Url {self}>"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "Url":
        return Url(self.scheme, self.bucket, f"{self.key}/{name}".strip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        return Url(self.scheme, self.bucket, self.key.rpartition("/")[0])

    @property
    def service(self) -> Bucket:
        return Bucket(self.scheme, self.bucket)

    def stat(self) -> ObjectStat:
        """For a URL from `walk`, this is what the listing said, and costs no request."""
        return self.listed or self.service.stat(self.key)

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.stat())
        return False

    def is_dir(self) -> bool:
        return next(self.walk(), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def walk(self) -> Iterator["Url"]:
        """Every object below this URL, at any depth."""
        for key, stat in self.service.list(self.key):
            yield Url(self.scheme, self.bucket, key, stat)

    def read_bytes(self) -> bytes:
        return self.service.get(self.key)

    def open(self, mode: str = "rb") -> BinaryIO:
        """A seekable file that fetches ranges as they are read."""
        if mode != "rb":
            raise ValueError(f"A URL opens only with the mode 'rb', not {mode!r}.")
        return cast(BinaryIO, _RangeReader(self))


class _RangeReader(io.RawIOBase):
    """Small reads share cached blocks; a large read is one request. All come from one version of the object."""

    def __init__(self, url: Url) -> None:
        stat = url.service.stat(url.key)
        self.name, self._size, self._position = url.name, stat.st_size, 0

        def fetch(start: int, end: int) -> bytes:
            return url.service.get(url.key, start, min(end, stat.st_size), stat.etag)

        self._fetch, self._fetch_cached = fetch, lru_cache(_CACHED_BLOCKS)(fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        end = min(start + len(target), self._size)
        if end <= start:
            return 0
        if end - start >= _BLOCK_BYTES:
            data = self._fetch(start, end)
        else:
            data = b"".join(
                self._fetch_cached(block, block + _BLOCK_BYTES)[max(start - block, 0) : end - block]
                for block in range(start - start % _BLOCK_BYTES, end, _BLOCK_BYTES)
            )
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


@cache
def _check_conditional_puts(root: Url) -> None:
    """Some S3-compatible services ignore the condition, and concurrent runs would then lose each other's videos."""
    if all(root.service.put_if_absent((root / ".lock").key, b"") for _ in range(2)):
        raise StorageError(f"The service behind {root} ignores conditional writes, which a store needs. Upgrade it.")


class BucketStorage:
    def __init__(self, root: Url) -> None:
        self._root, self._bucket = root, root.service

    def list(self, folder: str) -> dict[str, int]:
        parent = self._root / folder
        return {url.name: url.stat().st_size for url in parent.walk() if url.parent == parent}

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return (self._root / name).stat().st_size
        return None

    def get(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        return self._bucket.get((self._root / name).key, start, end)

    def readable(self, name: str) -> BinaryIO:
        return (self._root / name).open()

    def put(self, name: str, data: bytes | memoryview) -> None:
        self._bucket.put((self._root / name).key, data)

    def put_if_absent(self, name: str, data: bytes) -> None:
        _check_conditional_puts(self._root)
        self._bucket.put_if_absent((self._root / name).key, data)

    def delete(self, name: str) -> None:
        self._bucket.delete((self._root / name).key)
