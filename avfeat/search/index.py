"""Clip tables kept on disk, with one byte per number, so that a query scans them instead of the features.

An index only chooses which videos to score, and deleting it loses nothing. It is a folder of blocks. A block that is
damaged, or that holds a video which has since changed or gone, is dropped, and its other videos are indexed again.
"""

import hashlib
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import write_bytes
from avfeat.search.table import ClipTable, in_blocks

_MOST_SMALL_BLOCKS = 8  # Each few videos that are added make one. Beyond this they are joined.
_SMALL_BLOCK_BYTES = 1 << 20


class _Block(Struct):
    """Arrays are little-endian bytes."""

    videos: list[bytes]  # a hash of each one's id and version; the cache keeps no names
    counts: list[int]
    scales: memoryview  # (width,) float32
    vectors: memoryview  # (clips, width) int8, to be multiplied by the scales
    hubness: memoryview
    filler: memoryview
    subjects: memoryview


def indexed_tables(
    folder: Path, versions: Mapping[str, str], compute: Callable[[list[str]], Iterable[ClipTable]]
) -> Iterator[ClipTable]:
    """Tables that hold each video of `versions` once. `compute` makes those that the index lacks, and they are added.

    A video's version is any text that changes when its features do.
    """
    keys = {video: _key(video, version) for video, version in versions.items()}
    waiting = {key: video for video, key in keys.items()}
    for path in _worth_keeping(folder):
        block = _read(path)
        if block and all(key in waiting for key in block.videos):
            yield _to_table(block, [waiting.pop(key) for key in block.videos])
        else:
            _delete(path)
    for table in in_blocks(compute(list(waiting.values()))) if waiting else ():
        data = msgspec.msgpack.encode(_to_block(table, [keys[video] for video in table.videos]))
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


def _to_block(table: ClipTable, keys: list[bytes]) -> _Block:
    scales = np.maximum(np.abs(table.vectors).max(axis=0), 1e-12) / 127
    return _Block(
        videos=keys,
        counts=table.counts.tolist(),
        scales=scales.astype("<f4").data,
        vectors=np.round(table.vectors / scales).astype(np.int8).ravel().data,
        hubness=table.hubness.astype("<f4").data,
        filler=table.filler.astype("<f4").data,
        subjects=table.subjects.astype("<i2").data,
    )


def _to_table(block: _Block, videos: list[str]) -> ClipTable:
    scales = np.frombuffer(block.scales, "<f4")
    return ClipTable(
        videos=videos,
        counts=np.array(block.counts),
        vectors=np.frombuffer(block.vectors, np.int8).reshape(-1, len(scales)) * scales,
        hubness=np.frombuffer(block.hubness, "<f4"),
        filler=np.frombuffer(block.filler, "<f4"),
        subjects=np.frombuffer(block.subjects, "<i2"),
    )
