"""CSV files as people save them from spreadsheets and editors."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from avfeat.errors import AvfeatError
from avfeat.files import read_text

_NUMBER = r"\d+(?:[.,]\d*)?|[.,]\d+"
_TIME = re.compile(rf"(?:(\d+):)??(?:(\d+):)?({_NUMBER})\s*(?:s|secs?|seconds?)?", re.IGNORECASE)
_FORMULA = r"'*[=+\-@\t\r]"
_MOST_TITLE_LINES = 20


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]
    where: str  # the file and line, for errors
    delimiter: str

    def __getitem__(self, column: str) -> str:
        if not (value := self.cells.get(column)):
            raise AvfeatError(f"{self.where}: the {column} is empty.")
        return re.sub(rf"^'(?={_FORMULA})", "", value)

    def number(self, column: str) -> float:
        if not (match := re.fullmatch(rf"\+?((?:{_NUMBER})(?:[eE][-+]?\d{{1,2}})?)\s*(%?)", self[column])):
            raise AvfeatError(f"{self.where}: the {column} {self[column]!r} is not a number of 0 or more.")
        return float(match[1].replace(",", ".")) / (100 if match[2] else 1)

    def seconds(self, column: str) -> float:
        """A time given as seconds, `M:SS` or `H:MM:SS.mmm`."""
        text = unicodedata.normalize("NFKC", self[column])
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and ("," in text) != (self.delimiter == ";"):
            raise AvfeatError(
                f"{self.where}: the {column} {text!r} may have thousands or decimals. Write it as M:SS.mmm."
            )
        if grouped := re.fullmatch(r"[1-9]\d{0,2}(?:( )\d{3}(?:[.,]\d+)?|(,)\d{3}\.\d+|(\.)\d{3},\d+)", text):
            text = text.replace(grouped[grouped.lastindex or 1], "")
        if match := _TIME.fullmatch(text):
            hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
            if not ((match[2] and seconds >= 60) or (match[1] and minutes >= 60)):
                return hours * 3600 + minutes * 60 + seconds
        elif re.fullmatch(r"\+?[\d.]+(?:[eE][-+]?\d+)?", text):
            return self.number(column)
        raise AvfeatError(f"{self.where}: the {column} {text!r} is not a time. Write seconds, M:SS or H:MM:SS.mmm.")


def read_table(path: Path, headers: Sequence[Sequence[str]]) -> list[Row]:
    """Read the rows below the first line that names all the columns of one of `headers`."""
    text = read_text(path)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in islice(reader, _MOST_TITLE_LINES):
                names = [re.sub(r"\s*[(\[](s|sec|seconds)[)\]]$", "", cell.strip().lower()) for cell in cells]
                if any(set(header) <= set(names) for header in headers):
                    rows = (_row(names, cells, delimiter, f"{path}, line {reader.line_num}") for cells in reader)
                    return [row for row in rows if row]
    except csv.Error as error:
        raise AvfeatError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error
    expected = " or ".join(f"`{','.join(header)}`" for header in headers)
    raise AvfeatError(f"{path} has no header line. Begin it with {expected}.")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Reading a row undoes this."""
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def _row(names: list[str], cells: list[str], delimiter: str, where: str) -> Row | None:
    cells = [cell.strip() for cell in cells]
    filled = [cell for cell in cells if cell]
    if not filled or [cell.lower() for cell in cells] == names or (len(filled) == 1 and filled[0].startswith("#")):
        return None
    if any(cells[len(names) :]):
        raise AvfeatError(f"{where}: more cells than the header has. Quote any cell that holds a {delimiter!r}.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise AvfeatError(f"{where}: two columns are named {twice[0]!r}. Rename one.")
    return Row(dict(zip(names, cells + [""] * len(names), strict=False)), where, delimiter)
