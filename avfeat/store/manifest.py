"""store.json: the specs in force, the settings that made them, and the entries that verification rejected."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import read_bytes, write_json
from avfeat.store import shard
from avfeat.store.records import FORMAT_VERSION, Spec, check_version


class Manifest(Struct):
    format_version: int = FORMAT_VERSION
    specs: dict[str, Spec] = {}
    settings: dict[str, Any] = {}
    rejected: dict[str, list[str]] = {}  # shard to ids


def is_store(path: Path) -> bool:
    return (path / "store.json").is_file() or (path / "shards").is_dir()


def read_manifest(store: Path) -> Manifest:
    path = store / "store.json"
    if not path.exists():
        return _from_shards(store)
    try:
        fields = msgspec.json.decode(read_bytes(path), type=dict[str, Any])
        check_version(msgspec.convert(fields.get("format_version"), int), path)
        return msgspec.convert(fields, Manifest)
    except msgspec.MsgspecError as error:
        raise AvfeatError(f"{path} is damaged ({error}). Delete it: it is rebuilt from the shards.") from error


@contextmanager
def editing_manifest(store: Path) -> Iterator[Manifest]:
    """Change the manifest while other runs wait."""
    from filelock import FileLock

    with FileLock(store / ".lock"):
        manifest = read_manifest(store)
        before = msgspec.json.encode(manifest)
        yield manifest
        if msgspec.json.encode(manifest) != before or not (store / "store.json").exists():
            write_json(store / "store.json", manifest)


def _from_shards(store: Path) -> Manifest:
    """Each feature takes the spec of its newest shard."""
    manifest = Manifest()
    for path in sorted((store / "shards").glob("[!.]*.h5")):
        with suppress(*shard.DAMAGE):
            manifest.specs |= shard.read_specs(path)
    return manifest
