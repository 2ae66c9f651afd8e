"""Files that name videos: plain lists of paths, and manifests whose `id` column lets the caller choose the ids."""

import csv
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from msgspec import Struct

from avfeat.errors import AvfeatError, UsageError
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


def read_list(file: Location) -> list[Listed]:
    """Relative paths count from the list's own folder."""
    if isinstance(file, Url):
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, f"list{file.suffix}")
            copy.write_bytes(file.read_bytes())
            try:
                return _read(copy, file.parent)
            except AvfeatError as error:
                raise AvfeatError(str(error).replace(str(copy), str(file))) from error
    return _read(file, file.parent)


def _read(file: Path, folder: Location) -> list[Listed]:
    readers = {".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines}
    lines = list(readers.get(file.suffix.lower(), _text)(file))
    has_ids = any(line.id is not None for line in lines)
    listed = []
    for line in lines:
        location = _locate(line, folder)
        if has_ids or not _NO_PATH.match(line.path.strip()) or location.exists():
            listed.append(Listed(location, _checked_id(line) if has_ids else None, line.where))
    return listed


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
            columns = table.read([names[name] for name in ("path", "id") if name in names]).to_pydict()
    except (pyarrow.ArrowException, OSError) as error:
        raise AvfeatError(f"Cannot read {file} as Parquet: {error}") from error
    for number, path in enumerate(columns[names["path"]]):
        where = f"{file}, row {number + 1}"
        if not isinstance(path, str):
            raise AvfeatError(f"{where}: the path must be text; got {path!r}.")
        yield _Line(path, columns[names["id"]][number] if "id" in names else None, where)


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
    plain = bare.replace("\\", "/")
    accents = [unicodedata.normalize(form, plain) for form in ("NFC", "NFD")]
    forms = dict.fromkeys([line.path, text, bare, plain, *accents])
    paths = [_joined(folder, form) for form in forms]
    if len(paths) > 1:
        return Path(next(filter(os.path.lexists, paths), _joined(folder, plain)))
    return Path(paths[0])


def _joined(folder: Path, path: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))  # noqa: PTH111, PTH118
