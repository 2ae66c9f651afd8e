"""The shards' tables in one file, so that opening a store need not open every shard. Deleting it loses nothing."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from avfeat.errors import AvfeatError
from avfeat.files import write_bytes
from avfeat.store import shard


def read_tables(store: Path, save: bool = False) -> tuple[dict[str, shard.Table], dict[str, str]]:
    """Each shard's table, oldest first, and the reason for each shard that cannot be read."""
    path, folder = store / "index-1.msgpack", store / "shards"
    indexed = _read_index(path)
    tables, unreadable = {}, {}
    for name in sorted(os.listdir(folder)) if folder.is_dir() else []:  # noqa: PTH208 (a Path a shard is slow)
        if name.endswith(".h5") and not name.startswith("."):
            try:
                tables[name] = indexed.get(name) or shard.read_table(folder / name)
            except shard.DAMAGE as error:
                unreadable[name] = str(error)
    if save and tables.keys() != indexed.keys():
        data = msgspec.msgpack.encode(tables)
        with suppress(AvfeatError):
            write_bytes(path, zlib.crc32(data).to_bytes(4) + data)
    return tables, unreadable


def _read_index(path: Path) -> dict[str, shard.Table]:
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(path.read_bytes())
        if zlib.crc32(data[4:]) == int.from_bytes(data[:4]):
            return msgspec.msgpack.decode(data[4:], type=dict[str, shard.Table])
    return {}
