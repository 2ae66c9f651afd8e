"""store.json, which marks a folder as a store. It gives the format version, and a readable copy of the specs."""

from typing import Any

import msgspec
from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import holds_other_files
from avfeat.storage import Location, Url, storage_at
from avfeat.store.records import FORMAT_VERSION, Spec, check_version

_FILE = "store.json"


class Manifest(Struct, omit_defaults=True):
    format_version: int
    specs: dict[str, Spec] = {}
    settings: dict[str, Any] = {}
    rejected: dict[str, list[str]] = {}  # Version 1 only: by shard, the ids that verification set aside.


def is_store(location: Location) -> bool:
    return (location / _FILE).is_file() or (location / "shards").is_dir()


def check_place(store: Location) -> None:
    """Refuse to make a store among a user's own files."""
    occupied = store.exists() if isinstance(store, Url) else holds_other_files(store)
    if occupied and not is_store(store):
        raise AvfeatError(f"{store} exists and is not an avfeat store. Give -o a new or empty folder.")


def read_manifest(store: Location) -> Manifest | None:
    try:
        fields = msgspec.json.decode(storage_at(store).get(_FILE), type=dict[str, Any])
        check_version(msgspec.convert(fields.get("format_version"), int), store / _FILE)
        return msgspec.convert(fields, Manifest)
    except FileNotFoundError:
        return None
    except msgspec.MsgspecError as error:
        raise AvfeatError(f"{store / _FILE} is damaged ({error}). Delete it: it is rebuilt.") from error


def write_manifest(
    store: Location, specs: dict[str, Spec], settings: dict[str, Any], rejected: dict[str, list[str]] | None = None
) -> None:
    """Write it, unless it already says this."""
    manifest, old = Manifest(FORMAT_VERSION, specs, settings, rejected or {}), read_manifest(store)
    data = msgspec.json.encode(manifest)
    if data != msgspec.json.encode(old):
        storage_at(store).put(_FILE, msgspec.json.format(data) + b"\n")
