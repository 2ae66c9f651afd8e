"""What a query needs to know of each video, kept on disk, so that it scans this instead of the features.

An index only chooses which videos to score, and deleting it loses nothing. It is a folder of blocks. A block that is
damaged, or that holds a video which has since changed or gone, is dropped, and its other videos are indexed again.
"""

import hashlib
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import msgspec
from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import write_bytes

_MOST_SMALL_BLOCKS = 8  # Each few videos that are added make one. Beyond this they are joined.
_SMALL_BLOCK_BYTES = 1 << 20


class Table(Protocol):
    """Facts about some videos, which fill one block."""

    @property
    def videos(self) -> list[str]: ...

    def to_bytes(self) -> bytes:
        """Everything but the videos' names, which the cache does not keep."""

    @classmethod
    def from_bytes(cls, videos: list[str], data: memoryview) -> Self: ...


class _Block(Struct):
    videos: list[bytes]  # a hash of each one's id and version
    table: memoryview


def indexed[T: Table](
    kind: type[T], folder: Path | None, versions: Mapping[str, str], compute: Callable[[list[str]], Iterable[T]]
) -> Iterator[T]:
    """Tables that hold each video of `versions` once. `compute` makes those that the index lacks, and they are added.

    A video's version is any text that changes when its features do. With no `folder`, nothing is kept.
    """
    if folder is None:
        yield from compute(list(versions))
        return
    keys = {video: _key(video, version) for video, version in versions.items()}
    waiting = {key: video for video, key in keys.items()}
    for path in _worth_keeping(folder):
        block = _read(path)
        if block and all(key in waiting for key in block.videos):
            yield kind.from_bytes([waiting.pop(key) for key in block.videos], block.table)
        else:
            _delete(path)
    for table in compute(list(waiting.values())) if waiting else ():
        data = msgspec.msgpack.encode(_Block([keys[video] for video in table.videos], memoryview(table.to_bytes())))
        with suppress(AvfeatError):  # A read-only cache costs time and nothing else.
            write_bytes(folder / f"{uuid.uuid4().hex}.block", zlib.crc32(data).to_bytes(4) + data)
        yield table
    with suppress(OSError):
        (folder / "used").touch()


def _key(video: str, version: str) -> bytes:
    return hashlib.sha256(f"{video}\0{version}".encode(errors="surrogatepass")).digest()[:12]


def _worth_keeping(folder: Path) -> list[Path]:
    paths, small = sorted(folder.glob("[!.]*.block")), []
    with suppress(OSError):
        small = [path for path in paths if path.stat().st_size < _SMALL_BLOCK_BYTES]
    if len(small) > _MOST_SMALL_BLOCKS:
        for path in small:
            _delete(path)
    return paths


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _read(path: Path) -> _Block | None:
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(path.read_bytes())
        if zlib.crc32(data[4:]) == int.from_bytes(data[:4]):
            return msgspec.msgpack.decode(data[4:], type=_Block)
    return None
