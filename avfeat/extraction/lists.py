"""Files that name videos: plain lists of paths, and manifests whose `id` column lets the caller choose the ids."""

import codecs
import csv
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from msgspec import Struct

from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.shards import Shard
from avfeat.files import parse_json, read_text
from avfeat.storage import Location, Url, locate
from avfeat.tables import find_header, read_table

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_NO_PATH = re.compile(r"#|```|sep=.?$")  # a comment, a Markdown fence, or a spreadsheet's note of its delimiter


@dataclass(frozen=True, slots=True)
class Listed:
    location: Location  # It may not exist, and then fails as a video.
    id: str | None  # None in a plain list
    where: str  # the file and line, for errors


@dataclass(frozen=True, slots=True)
class _Line:
    path: str
    id: object
    where: str


class _JsonRow(Struct):
    path: str
    id: str | int | None = None


def read_list(file: Location, shard: Shard | None = None) -> Iterator[Listed]:
    """Relative paths count from the list's own folder. A manifest's rows outside `shard` are passed over."""
    if isinstance(file, Path):
        yield from _read(file, file.parent, shard)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"list{file.suffix}")
        with file.open() as remote, copy.open("wb") as local:
            shutil.copyfileobj(remote, local, 8 << 20)
        try:
            yield from _read(copy, file.parent, shard)
        except AvfeatError as error:
            raise AvfeatError(str(error).replace(str(copy), str(file))) from error


def is_manifest(file: Path) -> bool:
    """Whether a CSV or JSON Lines file lists paths, and not cuts or scores."""
    with suppress(AvfeatError, OSError):
        if file.suffix.lower() == ".jsonl":
            with file.open("rb") as lines:
                return bool(parse_json(lines.readline().removeprefix(codecs.BOM_UTF8), _JsonRow, file))
        if file.suffix.lower() in (".csv", ".tsv"):
            return "start" not in find_header(file, read_text(file), [("path",)]).columns
    return False


def _read(file: Path, folder: Location, shard: Shard | None) -> Iterator[Listed]:
    readers = {".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines}
    lines = readers.get(file.suffix.lower(), _text)(file)
    first = next(lines, None)
    if first is None:
        raise AvfeatError(f"{file} lists no videos.")
    for line in chain([first], lines):
        if first.id is not None or line.id is not None:
            video = _checked_id(first if first.id is None else line)
            if shard is None or video in shard:
                yield Listed(_locate(line, folder), video, line.where)
        else:
            location = _locate(line, folder)
            if not _NO_PATH.match(line.path.strip()) or location.exists():
                yield Listed(location, None, line.where)


def _text(file: Path) -> Iterator[_Line]:
    """A table if it has a `path` column, and otherwise one path per line."""
    text = read_text(file)
    try:
        has_ids = "id" in find_header(file, text, [("path",)]).columns
    except AvfeatError:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip(" \t,;\xa0"):
                yield _Line(line, None, f"{file}, line {number}")
        return
    for row in read_table(file, [("path",)]):
        yield _Line(row.exact("path"), row["id"] if has_ids else None, row.where)


def _json_lines(file: Path) -> Iterator[_Line]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            where = f"{file}, line {number}"
            row = parse_json(line, _JsonRow, where)
            yield _Line(row.path, row.id, where)


def _parquet(file: Path) -> Iterator[_Line]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise AvfeatError("Parquet needs the extra: run `pip install '.[parquet]'` in avfeat's folder.") from None
    try:
        with file.open("rb") as opened:
            table = pyarrow.parquet.ParquetFile(opened)
            names = {name.lower(): name for name in table.schema_arrow.names}
            if "path" not in names:
                raise AvfeatError(f"{file} has no `path` column. It has: {', '.join(names.values())}.")
            columns = [names[name] for name in ("path", "id") if name in names]
            rows = (row for batch in table.iter_batches(columns=columns) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                path, where = row[names["path"]], f"{file}, row {number}"
                if not isinstance(path, str):
                    raise AvfeatError(f"{where}: the path must be text; got {path!r}.")
                yield _Line(path, row.get(names.get("id")), where)
    except (pyarrow.ArrowException, OSError) as error:
        raise AvfeatError(f"Cannot read {file} as Parquet: {error}") from error


def _checked_id(line: _Line) -> str:
    """An id also names the files that `export` writes, so it must stay within their folder."""
    if not isinstance(line.id, str | int) or isinstance(line.id, bool) or not str(line.id).strip():
        raise AvfeatError(f"{line.where}: the id must be text or a whole number; got {line.id!r}.")
    video = str(line.id)
    if re.search(r"[\x00-\x1f\x7f]", video) or {"", ".", ".."} & set(re.split(r"[/\\]", video)):
        raise AvfeatError(
            f"{line.where}: the id {video!r} cannot name a file. Leave out control characters, `..` and empty parts."
        )
    return video


def _locate(line: _Line, folder: Location) -> Location:
    """A path as typed wins if it exists. Otherwise it is tried without spaces, quotes and empty cells,
    with Windows separators turned, and with accents composed and decomposed."""
    text = line.path.strip()
    if not text or "\0" in text:
        raise AvfeatError(f"{line.where}: {text!r} is not a path.")
    bare = text.rstrip(" \t,;")  # A spreadsheet ends a line with its empty cells.
    if bare.startswith('"') and bare.endswith('"'):
        bare = next(csv.reader([bare]))[0]
    elif len(bare) > 1 and bare[0] == bare[-1] == "'":
        bare = bare[1:-1]
    if bare.startswith("file://"):
        bare = url2pathname(urlparse(bare).path)
    elif _URL.match(bare):
        try:
            return locate(bare)
        except UsageError as error:
            raise AvfeatError(f"{line.where}: {error}") from error
    if isinstance(folder, Url):
        return Path(bare) if os.path.isabs(bare) else folder / bare.removeprefix("./")  # noqa: PTH117
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise AvfeatError(f"{line.where}: this locale cannot spell {text}. Set LC_ALL=C.UTF-8 and run again.") from None
    plain = bare.replace("\\", "/")
    accents = [unicodedata.normalize(form, plain) for form in ("NFC", "NFD")]
    forms = dict.fromkeys([line.path, text, bare, plain, *accents])
    paths = [_joined(folder, form) for form in forms]
    if len(paths) > 1:
        return Path(next(filter(os.path.lexists, paths), _joined(folder, plain)))
    return Path(paths[0])


def _joined(folder: Path, path: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))  # noqa: PTH111, PTH118
