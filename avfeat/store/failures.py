"""Videos that could not be extracted, in one small file each, so that writers never share one."""

import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from msgspec import Struct, structs

from avfeat.errors import AvfeatError
from avfeat.files import key_of
from avfeat.storage import Location, Url, locate, storage_at

_PARALLEL_REQUESTS = 16


class Failure(Struct, frozen=True):
    id: str
    path: str
    stage: str  # plan, decode, network or store
    cause: str
    attempt: str = ""  # a key of the file's state and the settings; when it changes, the video is tried again


class _Record(Failure, frozen=True):
    existed: bool = True  # whether anything was at the path, so that a mistyped path is not taken for a deleted file


def record_failure(store: Location, failure: Failure) -> None:
    record = _Record(**structs.asdict(failure), existed=bool(failure.attempt) or _exists(failure.path))
    storage_at(store).put(_file(failure.id), msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def forget_failure(store: Location, video: str) -> None:
    storage = storage_at(store)
    if storage.size(_file(video)) is not None:
        storage.delete(_file(video))


def read_failures(
    store: Location, skip_deleted: bool = False, videos: Collection[str] | None = None
) -> dict[str, Failure]:
    """By id. With `skip_deleted`, not those of files that have since been deleted. With `videos`, only theirs."""
    storage = storage_at(store)

    def read(name: str) -> Failure | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):  # Its video is then simply tried again.
            record = msgspec.json.decode(storage.get(f"failures/{name}"), type=_Record)
            if not (skip_deleted and record.existed and not _exists(record.path)):
                return Failure(record.id, record.path, record.stage, record.cause, record.attempt)
        return None

    if videos is not None and len(videos) <= _PARALLEL_REQUESTS:
        names = [_name(video) for video in videos]
    else:
        names = [name for name in storage.list("failures") if not name.startswith(".")]
        if names and videos is not None:
            names = list(set(names).intersection(map(_name, videos)))
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        failures = [each for each in (pool.map if isinstance(store, Url) else map)(read, names) if each]
    return {failure.id: failure for failure in sorted(failures, key=lambda failure: failure.id)}


def forget_failures_of_deleted_files(store: Location) -> None:
    for video in read_failures(store).keys() - read_failures(store, skip_deleted=True).keys():
        forget_failure(store, video)


def _exists(path: str) -> bool:
    """A dangling link exists, and so does whatever cannot be checked."""
    # A name that is not Unicode was recorded with escapes.
    path = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), path)
    try:
        location = locate(path)
        return location.is_file() if isinstance(location, Url) else os.path.lexists(location)
    except AvfeatError:
        return True


def _file(video: str) -> str:
    return f"failures/{_name(video)}"


def _name(video: str) -> str:
    return f"{key_of(video)}.json"
