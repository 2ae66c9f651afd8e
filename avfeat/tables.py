"""CSV files as people save them from spreadsheets and editors."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec import Struct

from avfeat.errors import AvfeatError
from avfeat.files import read_text

_NUMBER = r"\d+(?:[.,]\d*)?|[.,]\d+"
_PLAIN = re.compile(r"[0-9]{1,15}(?:\.[0-9]*)?")  # Most cells are, and need none of the slower patterns.
_SCORE = re.compile(rf"\+?(?P<number>(?:{_NUMBER})(?:[eE][-+]?\d{{1,2}})?)\s*(?P<percent>%?)")
_TIME = re.compile(
    rf"(?:(?P<hours>\d+):)??(?:(?P<minutes>\d+):)?(?P<seconds>{_NUMBER})\s*(?:s|secs?|seconds?)?", re.IGNORECASE
)
_THREE_DIGITS_AFTER_A_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# 1 200, 1,200.5 or 1.200,5. The group that matches is the thousands mark.
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:( )\d{3}(?:[.,]\d+)?|(,)\d{3}\.\d+|(\.)\d{3},\d+)")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 20


class Row(Struct, frozen=True, gc=False):
    cells: dict[str, str]  # by column, without the spaces around them
    where: str  # the file and line, for errors
    delimiter: str
    typed: dict[str, str]  # with those spaces
    line: int = 0  # the one on which it ends, from 1

    def __getitem__(self, column: str) -> str:
        if not (value := self.cells.get(column)):
            raise AvfeatError(f"{self.where}: the {column} is empty.")
        return _from_text(value)

    def exact(self, column: str) -> str:
        """A cell with the spaces around it, which may be part of a file's name."""
        return _from_text(self.typed.get(column, ""))

    def number(self, column: str) -> float:
        if _PLAIN.fullmatch(text := self.cells.get(column, "")):
            return float(text)
        if not (match := _SCORE.fullmatch(self[column])):
            raise AvfeatError(f"{self.where}: the {column} {self[column]!r} is not a number of 0 or more.")
        value = float(match["number"].replace(",", "."))
        return value / 100 if match["percent"] else value

    def seconds(self, column: str) -> float:
        """A time given as seconds, `M:SS` or `H:MM:SS.mmm`."""
        if self.delimiter != ";" and _PLAIN.fullmatch(text := self.cells.get(column, "")):
            return float(text)
        text = unicodedata.normalize("NFKC", self[column])
        decimal_mark = "," if self.delimiter == ";" else "."
        if _THREE_DIGITS_AFTER_A_MARK.fullmatch(text) and decimal_mark not in text:
            raise AvfeatError(
                f"{self.where}: the {column} {text!r} may have thousands or decimals. Write it as M:SS.mmm."
            )
        if grouped := _WITH_THOUSANDS.fullmatch(text):
            text = text.replace(grouped[grouped.lastindex or 1], "")
        if match := _TIME.fullmatch(text):
            hours, minutes = int(match["hours"] or 0), int(match["minutes"] or 0)
            seconds = float(match["seconds"].replace(",", "."))
            overflows = (match["minutes"] and seconds >= 60) or (match["hours"] and minutes >= 60)
            if not overflows:
                return hours * 3600 + minutes * 60 + seconds
        elif re.fullmatch(r"\+?[\d.]+(?:[eE][-+]?\d+)?", text):
            return self.number(column)
        raise AvfeatError(f"{self.where}: the {column} {text!r} is not a time. Write seconds, M:SS or H:MM:SS.mmm.")


@dataclass(frozen=True)
class Header:
    columns: list[str]  # in lower case, without units
    delimiter: str
    spaced: bool  # written as `a, b`, so a space after a delimiter is no part of a cell
    lines: int  # how many lines it ends after, a title included


def read_table(path: Path, headers: Sequence[Sequence[str]], text: str | None = None) -> list[Row]:
    """Read the rows below the first line that names all the columns of one of `headers`.

    `text` is the file's content, if the caller has already read it.
    """
    text = read_text(path) if text is None else text
    header = find_header(path, text, headers)
    if not header.spaced:  # The csv module takes a quote for one only if it begins the cell.
        text = re.sub(rf'(?m)(^|{re.escape(header.delimiter)}) +"(?!")', r'\1"', text)
    rows, lines, before = [], text.split("\n"), 0
    for line, cells in _records(path, text, header.delimiter, header.spaced):
        if line > before + 1:
            _check_quotes(lines[before:line], header, f"{path}, line {before + 1}")
        before = line
        if line > header.lines and (row := _row(header, cells, path, line)):
            rows.append(row)
    return rows


def find_header(path: Path, text: str, headers: Sequence[Sequence[str]]) -> Header:
    """How the file at `path`, which holds `text`, lays out its columns."""
    for delimiter in DELIMITERS:
        for line, cells in islice(_records(path, text, delimiter, spaced=False), _MOST_TITLE_LINES):
            columns = [_column_name(cell) for cell in cells]
            if not any(set(header) <= set(columns) for header in headers):
                continue
            if twice := [name for name in columns if name and columns.count(name) > 1]:
                raise AvfeatError(f"{path}, line {line}: two columns are named {twice[0]!r}. Rename one.")
            return Header(columns, delimiter, spaced=any(cell.startswith(" ") for cell in cells), lines=line)
    expected = " or ".join(f"`{','.join(header)}`" for header in headers)
    raise AvfeatError(f"{path} has no header line. Begin it with {expected}.")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Reading a row undoes this."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _records(path: Path, text: str, delimiter: str, spaced: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the number of the line on which it ends."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise AvfeatError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error


def _check_quotes(lines: list[str], header: Header, where: str) -> None:
    """A record of several lines must be quoted properly, or else a stray quote has swallowed the rows after it."""
    try:
        list(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True))
    except csv.Error:
        raise AvfeatError(f"{where}: a quote is left open. Close it, or remove it.") from None


def _column_name(cell: str) -> str:
    return re.sub(r"\s*[(\[](s|sec|seconds)[)\]]$", "", cell.strip().strip('"').lower())


def _row(header: Header, typed: list[str], path: Path, line: int) -> Row | None:
    """None for an empty line, a comment, or the header again, as in files that were joined."""
    columns, cells, where = header.columns, [cell.strip() for cell in typed], f"{path}, line {line}"
    filled = [cell for cell in cells if cell]
    if not filled or (len(filled) == 1 and filled[0].startswith("#")):
        return None
    if cells[-1].lower().startswith(columns[-1]) and [_column_name(c.lstrip("\ufeff")) for c in cells] == columns:
        return None
    if any(cells[len(columns) :]):
        raise AvfeatError(f"{where}: more cells than the header has. Quote any cell that holds a {header.delimiter!r}.")
    cells += [""] * (len(columns) - len(cells))
    return Row(
        cells=dict(zip(columns, cells, strict=False)),
        where=where,
        delimiter=header.delimiter,
        typed=dict(zip(columns, typed, strict=False)),
        line=line,
    )
