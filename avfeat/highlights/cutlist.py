"""Cuts as a CSV file that people can edit and render again."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import filterfalse
from pathlib import Path

from avfeat.errors import AvfeatError, counted
from avfeat.highlights.cuts import Cut
from avfeat.observer import note
from avfeat.storage import Url, locate
from avfeat.store import Source
from avfeat.tables import Row, as_text, read_table

MOST_CUTS = 100_000
_ZERO = re.compile(r"0+(?:[.,]0*)?")
_FINGERPRINT = re.compile(r"(\d+)/(-?\d+)/([0-9a-f]*)(?:/(-?\d+))?")  # size, mtime, SHA-256, ctime


def write_cuts(cuts: Sequence[Cut], path: Path) -> None:
    rows = [
        {
            "video": as_text(cut.video),
            "start": f"{cut.start:.4f}",
            "end": f"{cut.end:.4f}",
            "score": f"{cut.score:.4f}",
            "source": as_text(cut.source),
            "query": as_text(cut.query),
            "text": as_text(cut.text),
            "audio_track": cut.audio_track,
            "fingerprint": _fingerprint_text(cut.fingerprint),
        }
        for cut in cuts
    ]
    columns = ["video", "start", "end", "score", "source"]
    columns += [name for name in ("query", "text", "audio_track", "fingerprint") if any(row[name] for row in rows)]
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the mark to read UTF-8.
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def read_cuts(path: Path) -> list[Cut]:
    """A row's file is its `source`, or else its `video`, counted from the list's folder."""
    rows = read_table(path, [["video", "start", "end"], ["source", "start", "end"]])
    if not rows:
        raise AvfeatError(f"{path} has a header but no cuts.")
    if len(rows) > MOST_CUTS:
        raise AvfeatError(f"{path} has more than {MOST_CUTS:,} cuts, the limit. Split it.")
    if rejected := sum(map(_is_rejection, rows)):
        note(f"Leaving out {counted(rejected, 'row')} of {path} with a score of 0, which rejects a span.")
        if not (rows := list(filterfalse(_is_rejection, rows))):
            raise AvfeatError(f"{path} has only rejected spans.")
    find = cache(lambda name: _find_file(name, path.parent))
    cuts = []
    for row in rows:
        column = "source" if row.cells.get("source") else "video"
        name = row[column]
        if not (source := find(row.exact(column)) or find(name)):
            raise AvfeatError(f"{row.where}: there is no file {path.parent / name}.")
        cut = Cut(
            video=_optional(row, "video") or name,
            source=source,
            start=row.seconds("start"),
            end=row.seconds("end"),
            score=_score(row),
            query=_optional(row, "query"),
            text=_optional(row, "text"),
            audio_track=_audio_track(row),
            fingerprint=_fingerprint(row, source),
        )
        if cut.seconds <= 0:
            raise AvfeatError(f"{row.where}: the cut must end after it starts.")
        cuts.append(cut)
    return cuts


def _is_rejection(row: Row) -> bool:
    """A labels file is a cut list too. Those that avfeat writes have a `source`, and their scores are only shown."""
    return "source" not in row.cells and bool(_ZERO.fullmatch(row.cells.get("score", "")))


def _find_file(name: str, folder: Path) -> str | None:
    """The name as written comes first; then with Windows' separators, and in the other Unicode forms."""
    if isinstance(locate(name), Url):
        return name
    for spelling in (name, name.replace("\\", "/")):
        for form in (spelling, *(unicodedata.normalize(form, spelling) for form in ("NFC", "NFD", "NFKC"))):
            if (path := folder / Path(form).expanduser()).is_file():
                return str(locate(str(path)))
    return None


def _optional(row: Row, column: str) -> str:
    return row[column] if row.cells.get(column) else ""


def _score(row: Row) -> float:
    """It is only shown, so anything but a number counts as none."""
    try:
        return row.number("score")
    except AvfeatError:
        return 0.0


def _audio_track(row: Row) -> int | None:
    if not row.cells.get("audio_track"):
        return None
    if (number := row.number("audio_track")) < 1 or number % 1:
        raise AvfeatError(f"{row.where}: the audio_track must be a whole number from 1.")
    return int(number)


def _fingerprint_text(file: Source | None) -> str:
    return f"{file.size}/{file.mtime_ns}/{file.sha256}/{file.ctime_ns}" if file else ""


def _fingerprint(row: Row, source: str) -> Source | None:
    if not row.cells.get("fingerprint"):
        return None
    if not (match := _FINGERPRINT.fullmatch(row["fingerprint"].lower())):
        raise AvfeatError(f"{row.where}: the fingerprint is not as avfeat wrote it. Empty that cell to skip the check.")
    return Source(path=source, size=int(match[1]), mtime_ns=int(match[2]), sha256=match[3], ctime_ns=int(match[4] or 0))
