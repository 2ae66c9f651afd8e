"""Files that name videos: plain lists of paths, and manifests whose `id` column lets the caller choose the ids."""

import codecs
import csv
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname
from uuid import UUID

from avfeat.errors import AvfeatError, UsageError, some
from avfeat.extraction.shards import Shard
from avfeat.files import parse_json, read_text
from avfeat.observer import note
from avfeat.storage import Location, Url, locate
from avfeat.tables import DELIMITERS, find_header, read_table

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_MOST_ROW_BYTES = 1 << 20  # A longer first line holds scores.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_LIKE_AN_ID = re.compile(r".*[_ ]id|videoid|vid|uuid")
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
                return "path" in _json_row(lines.readline(_MOST_ROW_BYTES).removeprefix(codecs.BOM_UTF8), str(file))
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
        columns = find_header(file, text, [("path",)]).columns
    except AvfeatError:
        if file.suffix.lower() in (".csv", ".tsv") and _begins_a_table(text.partition("\n")[0], file.parent):
            raise AvfeatError(f"{file} has no `path` column. Begin it with the header line `id,path`.") from None
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip(" \t,;\xa0"):
                yield _Line(line, None, f"{file}, line {number}")
        return
    _note_unused_ids(file, columns)
    for row in read_table(file, [("path",)], text):
        yield _Line(row.exact("path"), row["id"] if "id" in columns else None, row.where)


def _begins_a_table(line: str, folder: Path) -> bool:
    """Whether a line is a table's header or row, and not a comment or one path that holds a comma."""
    rows = (next(csv.reader([line], delimiter=delimiter), []) for delimiter in DELIMITERS)
    has_several_cells = any(sum(bool(cell.strip()) for cell in cells) > 1 for cells in rows)
    is_like_a_table = has_several_cells or line.strip().lower() == "id"
    return is_like_a_table and not _NO_PATH.match(line) and not _locate(_Line(line, None, ""), folder).exists()


def _note_unused_ids(file: Path, columns: Collection[str]) -> None:
    if "id" not in columns and (others := [name for name in columns if _LIKE_AN_ID.fullmatch(name)]):
        note(f"{file.name} has no `id` column, so the ids are the paths. To use {some(others)}, rename it `id`.")


def _json_lines(file: Path) -> Iterator[_Line]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            where = f"{file}, line {number}"
            row = _json_row(line, where)
            if number == 1:
                _note_unused_ids(file, row)
            yield _line_of(row, where)


def _json_row(line: str | bytes, where: str) -> dict[str, Any]:
    return {key.lower(): value for key, value in parse_json(line, dict[str, Any], where).items()}


def _line_of(row: dict[str, Any], where: str) -> _Line:
    if not isinstance(path := row.get("path"), str):
        raise AvfeatError(f"{where}: the `path` must be text; got {path!r}.")
    return _Line(path, row.get("id"), where)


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
            # pandas keeps an index of evenly spaced numbers in the metadata, and not as a column.
            for index in (table.schema_arrow.pandas_metadata or {}).get("index_columns", []):
                if isinstance(index, dict) and str(index["name"]).lower() == "id" and "id" not in names:
                    raise AvfeatError(f"The ids of {file} are a pandas index. Save it with `index=True`.")
            _note_unused_ids(file, names)
            used = [name for name in ("path", "id") if name in names]
            batches = table.iter_batches(columns=[names[name] for name in used])
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield _line_of({name: row[names[name]] for name in used}, f"{file}, row {number}")
    except (pyarrow.ArrowException, OSError) as error:
        raise AvfeatError(f"Cannot read {file} as Parquet: {error}") from error


def _checked_id(line: _Line) -> str:
    """An id also names the files that `export` writes, so it must stay within their folder."""
    if not isinstance(line.id, str | int | Decimal | UUID) or isinstance(line.id, bool) or not str(line.id).strip():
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
