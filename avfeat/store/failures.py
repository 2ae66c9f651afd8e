"""Videos that could not be extracted, a small file each, so that writers never share one."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from avfeat.files import key_of, write_json


class Failure(Struct, frozen=True):
    id: str
    path: str
    stage: str  # plan, decode or network
    cause: str
    attempt: str = ""  # a key of the file's state and the settings; when it changes, the video is tried again


def record_failure(store: Path, failure: Failure) -> None:
    write_json(_path(store, failure.id), failure)


def forget_failure(store: Path, video: str) -> None:
    _path(store, video).unlink(missing_ok=True)


def read_failures(store: Path) -> dict[str, Failure]:
    failures = []
    for path in (store / "failures").glob("[!.]*.json"):
        with suppress(OSError, msgspec.DecodeError):  # Its video is then simply tried again.
            failures.append(msgspec.json.decode(path.read_bytes(), type=Failure))
    return {failure.id: failure for failure in sorted(failures, key=lambda failure: failure.id)}


def _path(store: Path, video: str) -> Path:
    return store / "failures" / f"{key_of(video)}.json"
