"""The user's marks, kept in an ordinary labels file."""

import csv
import io
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from avfeat.datasets.labels import HEADERS, row_score, row_span
from avfeat.datasets.names import Names
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of, read_text, write_bytes, writing
from avfeat.search.query import Mark
from avfeat.tables import Header, Row, as_text, find_header, read_table

_COLUMNS = ["video", "start", "end", "score"]
_DECIMALS = 4


@dataclass
class _Contents:
    """The file's lines, and which of them are marks on the videos under review."""

    lines: list[str]
    header: Header
    places: dict[Mark, list[int]]  # a mark's rows, as indexes into `lines`
    rows: dict[int, Row]  # by those indexes
    top_score: float  # what a kept moment scores, since a labels file's largest score counts as 1

    def text(self) -> str:
        return "".join(self.lines)

    def place_of(self, mark: Mark) -> int:
        if mark not in self.places:
            raise AvfeatError("That mark is no longer in the labels file. Reload the page.")
        return self.places[mark][-1]

    def remove(self, mark: Mark) -> None:
        for place in self.places.pop(mark, []):
            self.lines[place] = ""


class MarksFile:
    """Each change reads the file, edits only the rows concerned, and replaces it atomically.

    So other rows, columns and comments stay as they are, even those that someone adds while the page is open.
    """

    def __init__(self, path: Path, sources: Mapping[str, str], seconds_of: Callable[[str], float]) -> None:
        """`sources` maps the ids of the videos under review to their files."""
        self.path, self.sources = path, sources
        self._names, self._seconds_of = Names(sources, path.parent), seconds_of
        self._lock = threading.RLock()
        self._history: list[tuple[str, str]] = []  # the file's text before and after each change
        self._cached: tuple[str, _Contents] | None = None

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def read(self) -> list[Mark]:
        """The marks in the file's order, which is the order of the reel."""
        return list(self._current().places)

    def count_others(self) -> int:
        """How many rows are on videos that are not under review."""
        contents = self._current()
        return len(contents.rows) - sum(map(len, contents.places.values()))

    def add(self, mark: Mark, replaces: Mark | None = None) -> None:
        """A mark that replaces another, as after a trim, takes over its row. So does one on the very same span."""
        mark = replace(mark, start=round(mark.start, _DECIMALS), end=round(mark.end, _DECIMALS))
        with self._editing() as contents:
            if replaces:
                contents.place_of(replaces)  # It must still be there.
            _add_missing_columns(contents)
            old = contents.places.keys() & {replaces, replace(mark, keep=True), replace(mark, keep=False)}
            for place in (place for each in old for place in contents.places[each]):
                contents.lines[place] = _line(mark, contents, _cells_to_keep(contents.rows[place], mark))
            if not old:
                cells = {"video": as_text(mark.video), "bytes": str(self._names.size_of(mark.video) or "")}
                contents.lines.append(_line(mark, contents, cells))

    def remove(self, mark: Mark) -> None:
        with self._editing() as contents:
            contents.remove(mark)

    def swap(self, one: Mark, other: Mark) -> None:
        with self._editing() as contents:
            lines, first, second = contents.lines, contents.place_of(one), contents.place_of(other)
            lines[first], lines[second] = lines[second], lines[first]

    def undo(self) -> None:
        with self._locked():
            if not self._history:
                return
            before, after = self._history.pop()
            if self._text() != after:
                self._history.clear()
                raise AvfeatError(f"{self.path} was changed outside this page, so undoing would lose those changes.")
            self._write(before)

    def _current(self) -> _Contents:
        with self._lock:
            text = self._text()
            if not self._cached or self._cached[0] != text:
                self._cached = text, self._parse(text)
            return self._cached[1]

    @contextmanager
    def _editing(self) -> Iterator[_Contents]:
        with self._locked():
            before = self._text()
            contents = self._parse(before)
            yield contents
            if (after := contents.text()) != before:
                self._write(after)
                self._history.append((before, after))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Against this server's other threads, and against a second `review` of the same file."""
        lock_path = cache_dir() / "locks" / key_of(ascii(str(self.path.resolve())))
        with self._lock, writing(lock_path):
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(lock_path):
                yield

    def _text(self) -> str:
        text = read_text(self.path) if self.path.exists() else ""
        if not text.strip():
            return ",".join([*_COLUMNS, "bytes"]) + "\n"
        return text if text.endswith("\n") else text + "\n"

    def _write(self, text: str) -> None:
        # Excel reads a file as UTF-8 only if it begins with a byte-order mark.
        write_bytes(self.path.resolve(), text.encode("utf-8" if text.isascii() else "utf-8-sig"))

    def _parse(self, text: str) -> _Contents:
        header = find_header(self.path, text, HEADERS)
        if not {"start", "score"} & set(header.columns):
            raise AvfeatError(f"{self.path} holds topics, not moments. Give --labels another file for your marks.")
        lines = [line + "\n" for line in text.split("\n")[:-1]]
        rows = read_table(self.path, HEADERS, text)
        contents = _Contents(lines, header, places={}, rows={}, top_score=max(map(row_score, rows), default=0) or 1.0)
        for row in rows:
            # A cell may hold line breaks. Gather such a row into its last line, so that it moves as one.
            last = row.line - 1
            first = last - sum(cell.count("\n") for cell in row.typed.values())
            lines[first : last + 1] = [""] * (last - first) + ["".join(lines[first : last + 1])]
            contents.rows[last] = row
            if video := self._names.find(row):
                span = row_span(row) or (0.0, self._seconds_of(video))
                mark = Mark(video, *span, keep=row_score(row) > 0)
                # Of several rows for one span, the last counts.
                earlier = [p for keep in (True, False) for p in contents.places.pop(replace(mark, keep=keep), [])]
                contents.places[mark] = [*earlier, last]
        return contents


def _add_missing_columns(contents: _Contents) -> None:
    """Existing rows keep their meaning: an empty score is the default, and empty times mean the whole video."""
    header = contents.header
    if missing := [column for column in _COLUMNS if column not in header.columns]:
        place = header.lines - 1
        contents.lines[place] = header.delimiter.join([contents.lines[place].rstrip("\n"), *missing]) + "\n"
        contents.header = replace(header, columns=header.columns + missing)


def _cells_to_keep(row: Row, mark: Mark) -> dict[str, str]:
    """The row's cells without its times. Its score stays only if it agrees with the mark."""
    changed = {"start", "end"}
    if not row.cells.get("score") or (row_score(row) > 0) != mark.keep:
        changed.add("score")
    return {column: cell for column, cell in row.typed.items() if column not in changed}


def _line(mark: Mark, contents: _Contents, given: dict[str, str]) -> str:
    header = contents.header

    def number(value: float) -> str:
        text = f"{value:.{_DECIMALS}f}".rstrip("0").rstrip(".")
        return text.replace(".", ",") if header.delimiter == ";" else text

    score = contents.top_score if mark.keep else 0
    cells = {"start": number(mark.start), "end": number(mark.end), "score": number(score)} | given
    # Unquoted, a name's leading space could be taken for part of the delimiter.
    spaced = mark.video.startswith(" ")
    line = io.StringIO()
    writer = csv.writer(
        line, delimiter=header.delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL if spaced else csv.QUOTE_MINIMAL
    )
    writer.writerow(cells.get(column, "") for column in header.columns)
    return line.getvalue()
