"""One file of the index: keys in order, in compressed blocks, with a footer that says which block holds which keys.

A lookup reads at most one block, by range. The footer also has a short hash of each key, so that a lookup of an absent
key, which is the usual case for a new video, seldom reads any.
"""

import uuid
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import msgspec
from msgspec import Raw, Struct

from avfeat.storage import Storage

MOST_KEYS = 200_000
SEPARATOR = "\t"  # Only the part of a key before this is hashed, so that keys can be looked for by that part alone.
_KEYS_PER_BLOCK = 128
_BLOCKS_PER_READ = 64
_CACHED_BLOCKS = 8
_CACHED_FOOTERS = 512
_SMALL_BYTES = 256 << 10


class IndexUnreadable(Exception):
    """A file of the index is gone or damaged. Either a newer commit has replaced it, or the index must be rebuilt."""


class SegmentInfo(Struct, frozen=True):
    name: str
    keys: int
    size: int
    footer_start: int
    sealed: bool = False  # Only compaction merges a sealed segment.

    @property
    def file(self) -> str:
        return f"index/{self.name}"


class _Footer(Struct, array_like=True):
    first_keys: list[str]
    last_keys: list[str]
    offsets: list[int]  # of each block, and of the end of the last
    hashes: list[bytes]  # of each block's keys, end to end


_footers: dict[str, _Footer] = {}  # By segment name. A writer would otherwise fetch them again for each commit.


def pack(value: object) -> bytes:
    """zlib's checksum makes damage an error instead of a wrong answer."""
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def unpack[T](data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(zlib.decompress(data), type=kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise IndexUnreadable(str(error)) from error


def _hash(key: str) -> bytes:
    return zlib.crc32(key.partition(SEPARATOR)[0].encode(errors="surrogatepass")).to_bytes(4)[:2]


def write_segments(storage: Storage, items: Iterable[tuple[str, Any]]) -> list[SegmentInfo]:
    """Write items, which must be in order of key, to as many files as they fill."""
    written, rest = list[SegmentInfo](), iter(items)
    while True:
        footer, blocks, keys = _Footer([], [], [0], []), [], 0
        while keys < MOST_KEYS and (block := list(islice(rest, _KEYS_PER_BLOCK))):
            blocks.append(pack(dict(block)))
            footer.first_keys.append(block[0][0])
            footer.last_keys.append(block[-1][0])
            footer.offsets.append(footer.offsets[-1] + len(blocks[-1]))
            footer.hashes.append(b"".join(dict.fromkeys(_hash(key) for key, _ in block)))
            keys += len(block)
        if not keys:
            return written
        data = b"".join([*blocks, pack(footer)])
        name = f"{uuid.uuid4().hex}.segment"
        written.append(SegmentInfo(name, keys, len(data), footer.offsets[-1], sealed=keys >= MOST_KEYS))
        storage.put(written[-1].file, data)


class Segment:
    """Values are returned still encoded, so that only those that are wanted are decoded."""

    def __init__(self, storage: Storage, info: SegmentInfo) -> None:
        self._storage, self._info = storage, info
        self._whole: bytes | None = None
        self._footer: _Footer | None = None
        self._blocks: dict[int, dict[str, Raw]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_blocks": {}}

    def load_if_small(self) -> None:
        if self._whole is None and self._info.size <= _SMALL_BYTES:
            self._whole = self._fetch(0, self._info.size)

    def get(self, key: str) -> Raw | None:
        footer = self._read_footer()
        number = bisect_left(footer.last_keys, key)
        if (
            number == len(footer.last_keys)
            or key < footer.first_keys[number]
            or _hash(key) not in footer.hashes[number]
        ):
            return None
        return self._block(number).get(key)

    def scan(self, start: str, end: str) -> Iterator[tuple[str, Raw]]:
        """The items from `start` up to `end`, in order."""
        footer = self._read_footer()
        first, last = bisect_left(footer.last_keys, start), bisect_left(footer.first_keys, end)
        head, separator, _ = start.partition(SEPARATOR)
        one_head = separator and end.startswith(head + separator)
        if first >= last or (one_head and not any(_hash(head) in each for each in footer.hashes[first:last])):
            return
        yield from (item for item in self._block(first).items() if start <= item[0] < end)
        for group in range(first + 1, last, _BLOCKS_PER_READ):
            offsets = footer.offsets[group : min(group + _BLOCKS_PER_READ, last) + 1]
            data = self._read(offsets[0], offsets[-1])
            for begin, stop in pairwise(offsets):
                block = unpack(data[begin - offsets[0] : stop - offsets[0]], dict[str, Raw])
                yield from (item for item in block.items() if item[0] < end)

    def _block(self, number: int) -> dict[str, Raw]:
        block = self._blocks.get(number)
        if block is None:
            offsets = self._read_footer().offsets
            block = unpack(self._read(offsets[number], offsets[number + 1]), dict[str, Raw])
            if len(self._blocks) >= _CACHED_BLOCKS:
                self._blocks = {}
            self._blocks[number] = block
        return block

    def _read_footer(self) -> _Footer:
        if self._footer is None:
            info = self._info
            self._footer = _footers.get(info.name) or unpack(self._read(info.footer_start, info.size), _Footer)
            if len(_footers) >= _CACHED_FOOTERS:
                _footers.clear()
            _footers[info.name] = self._footer
        return self._footer

    def _read(self, start: int, end: int) -> bytes:
        self.load_if_small()
        return self._fetch(start, end) if self._whole is None else self._whole[start:end]

    def _fetch(self, start: int, end: int) -> bytes:
        try:
            return self._storage.get(self._info.file, start, end)
        except FileNotFoundError as error:
            raise IndexUnreadable(f"{self._info.file} is gone") from error
