"""The cache's list of local stores, through which later commands find their features without a second copy."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of, write_json
from avfeat.store import Spec

_MOST_STORES = 20


class _Record(Struct):
    path: str
    keys: dict[str, str]  # by feature; empty for one that several versions of a user's builder have made


def register_store(store: Path, stored: Mapping[str, Spec], specs: Mapping[str, Spec], keys: Mapping[str, str]) -> None:
    """A run is adding features with these `specs` and reuse `keys` to a store that held `stored`."""
    with suppress(AvfeatError, UnicodeError):
        file = cache_dir() / "stores" / f"{key_of(str(store))}.json"
        before = record.keys if (record := _read(file)) else {}
        after = {name: before.get(name, spec.key) for name, spec in stored.items()}
        for name, key in keys.items():
            adds_to_old = name in stored and stored[name].key == specs[name].key
            after[name] = "" if adds_to_old and key not in (after[name], specs[name].key) else key
        write_json(file, _Record(str(store), after))


def stores_with(keys: Mapping[str, str]) -> dict[Path, list[str]]:
    """The most recently written stores that hold any of these features, each with the features' names."""
    found = []
    for file in (cache_dir() / "stores").glob("[!.]*.json"):
        with suppress(OSError):
            if record := _read(file):
                names = [name for name, key in keys.items() if record.keys.get(name) == key]
                if names and Path(record.path).is_dir():
                    found.append((file.stat().st_mtime_ns, Path(record.path), names))
    return {store: names for _, store, names in sorted(found, reverse=True)[:_MOST_STORES]}


def _read(file: Path) -> _Record | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=_Record)
    return None
