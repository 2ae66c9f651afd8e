"""Reading users' text and writing results, so that a crash leaves either the old file or the new."""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from avfeat.errors import AvfeatError, UsageError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 256 << 20
_UNFINISHED = ".avfeat-unfinished-"
# The names that stores and runs use. A user's results may lie beside them under any other name.
_OWN_FILES = re.compile(
    r"(store|dataset|run)\.json|log\.jsonl|curves\.png|shards|removed|failures.*|index|index-.*|queries\.npz|\..*|.*\.(safetensors|pt)",
    re.IGNORECASE,
)


def as_path(path: PathLike) -> Path:
    """An absolute path, with `~` and `..` worked out and links left as they are."""
    if url := re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", str(path)):  # The rest may hold a password.
        raise UsageError(f"Give a local path, not a {url[0]} URL. Only videos and stores can be in a bucket.")
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def as_list(items: object) -> list[Any]:
    """Let an argument be one name or path, several, or none."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def cache_dir() -> Path:
    """Where weights, converted graphs and the features behind `score VIDEO` are kept."""
    import platformdirs

    return as_path(os.environ.get("AVFEAT_CACHE") or platformdirs.user_cache_dir("avfeat"))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A short name for anything that JSON can hold, the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise AvfeatError(f"{path} is larger than {limit >> 20} MB, the limit for this kind of file. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise AvfeatError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A text file as editors and spreadsheets save it, with `\\n` ending each line. Valid UTF-8 is always UTF-8."""
    from bs4 import UnicodeDammit

    if not (data := read_bytes(path, limit)):
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise AvfeatError(f"{path} is not a text file that avfeat can read. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json[T](text: str | bytes, kind: type[T], where: object) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.DecodeError as error:
        hint = " NaN and Infinity are not allowed." if re.search(r"\b(NaN|Infinity)\b", str(text)) else ""
        raise AvfeatError(f"{where}: {error}.{hint}") from error


def read_json[T](path: Path, kind: type[T]) -> T:
    return parse_json(read_text(path), kind, path)


def read_json_lines[T](path: Path, kind: type[T], limit: int = MAX_TEXT_BYTES) -> list[T]:
    lines = enumerate(read_text(path, limit).split("\n"), 1)
    return [parse_json(line, kind, f"{path}, line {number}") for number, line in lines if line.strip()]


def cannot_write(path: Path, error: OSError) -> AvfeatError:
    """The error for a read-only or full disk, and the like."""
    remedy = "Set AVFEAT_CACHE to a folder that you can write to." if path.is_relative_to(cache_dir()) else ""
    return AvfeatError(f"Cannot write {path}: {error.strerror or error}. {remedy or 'Fix that and run again.'}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to make folders, locks or files at `path` into a clear error."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`; on success, sync it and rename it to `path`.

    A file that carries its own checksum, and can be made again, may do without the wait for the disk.
    """
    temporary = path.with_name(f"{_UNFINISHED}{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if sync:
            _sync(temporary, os.O_RDWR)
        temporary.replace(path)
        if sync:
            with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
                _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_json_lines(path: Path, values: Iterable[object]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(msgspec.json.encode(value) + b"\n" for value in values)


def is_unfinished(name: str) -> bool:
    """Whether this is the name of a file that `replacing` had not finished."""
    return name.startswith(_UNFINISHED)


def sweep(folder: Path) -> None:
    """Delete what killed writers left behind, once it is too old to belong to a live one."""
    for path in folder.glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 3600:
                path.unlink()


def holds_other_files(folder: Path) -> bool:
    """Whether making `folder` a store or a run would mix it with a user's own files."""
    return folder.is_file() or (folder.is_dir() and any(not p.name.startswith(".") for p in folder.iterdir()))


def refuse_overwriting(output: Path, inputs: Iterable[PathLike]) -> None:
    """Stop if `output` is one of `inputs` under any name, or one of the files that make up an input store or run."""
    if output.is_dir():
        raise AvfeatError(f"{output} is a folder. Give -o a file name.")
    exists, real = output.exists(), output.resolve()
    for source in map(Path, inputs):
        if source.is_dir():
            inside = real.is_relative_to(source.resolve())
            if inside and _OWN_FILES.fullmatch(real.relative_to(source.resolve()).parts[0]):
                raise AvfeatError(f"Writing {output} would replace an input in {source}. Give -o another name.")
        elif exists and source.exists() and output.samefile(source):
            raise AvfeatError(f"Writing {output} would replace an input ({source}). Give -o another name.")


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
