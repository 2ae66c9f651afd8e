"""Cuts as a CSV file that people can edit and render again."""

import csv
from collections.abc import Sequence
from pathlib import Path

from avfeat.errors import AvfeatError
from avfeat.highlights.spans import Cut
from avfeat.tables import as_text, read_table


def write_cuts(cuts: Sequence[Cut], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the mark to read UTF-8.
        rows = ([as_text(c.video), f"{c.start:.4f}", f"{c.end:.4f}", f"{c.score:.4f}", as_text(c.source)] for c in cuts)
        csv.writer(file).writerows([["video", "start", "end", "score", "source"], *rows])


def read_cuts(path: Path) -> list[Cut]:
    """A row's file is its `source`, or else its `video`, counted from the list's folder."""
    cuts = []
    for row in read_table(path, [["video", "start", "end"], ["source", "start", "end"]]):
        name = row["source"] if row.cells.get("source") else row["video"]
        forms = [path.parent / Path(form).expanduser() for form in (name, name.replace("\\", "/"))]
        if not (source := next(filter(Path.is_file, forms), None)):
            raise AvfeatError(f"{row.where}: there is no file {forms[0]}.")
        cut = Cut(
            row["video"] if row.cells.get("video") else name, str(source), row.seconds("start"), row.seconds("end")
        )
        if cut.seconds <= 0:
            raise AvfeatError(f"{row.where}: the cut must end after it starts.")
        cuts.append(cut)
    if not cuts:
        raise AvfeatError(f"{path} has a header but no cuts.")
    return cuts
