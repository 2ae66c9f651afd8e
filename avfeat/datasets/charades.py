"""Charades-STA (Gao et al., 2017): sentences about short indoor videos, each with one window and no ratings."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from msgspec import Struct

from avfeat.datasets import jsonl
from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.layouts import USUAL_LAYOUTS, Exported, Layout, for_lighthouse
from avfeat.errors import AvfeatError
from avfeat.files import read_json_lines, read_text
from avfeat.metrics import moments
from avfeat.store.labels import Labels, Query

_FILES = ("charades_sta_*.txt", "charades_*.jsonl")
_LINE = re.compile(r"(?P<video>\S+)\s+(?P<start>\d+\.?\d*)\s+(?P<end>\d+\.?\d*)\s*##\s*(?P<text>\S.*)")


class Row(Struct):
    """A query as Lighthouse lists it."""

    qid: int | str
    query: str
    vid: str
    relevant_windows: list[tuple[float, float]]
    duration: float = 0.0


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read `charades_sta_train.txt` and `charades_sta_test.txt`, or Lighthouse's JSONL: one file, or their folder."""
    queries: dict[str, list[Query]] = defaultdict(list)
    seconds: dict[str, float] = {}
    subsets = jsonl.Subsets()
    for file in jsonl.files_at(path, *_FILES):
        rows = read_json_lines(file, Row) if file.suffix.lower() == ".jsonl" else _read_lines(file)
        subsets.add(file, (row.vid for row in rows))
        for row in rows:
            queries[row.vid].append(Query(row.qid, row.query, windows=row.relevant_windows))
            seconds[row.vid] = row.duration
    labels = {video: Labels(queries=own, seconds=seconds[video]) for video, own in queries.items()}
    return Annotations(labels, splits=subsets.as_split("native"))


def _read_lines(file: Path) -> list[Row]:
    """The lines have no ids, so a video's queries are `VIDEO_0`, `VIDEO_1` and so on."""
    rows, counts = [], Counter[str]()
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        if not (match := _LINE.fullmatch(line.strip())):
            raise AvfeatError(f"{file}, line {number}: expected `ID START END##sentence`, with times in seconds.")
        video, window = match["video"], (float(match["start"]), float(match["end"]))
        rows.append(Row(qid=f"{video}_{counts[video]}", query=match["text"], vid=video, relevant_windows=[window]))
        counts[video] += 1
    return rows


def _rows(video: str, exported: Exported) -> list[dict[str, Any]]:
    labels = exported.labels[video]
    return [
        {"qid": q.qid, "query": q.text, "duration": labels.seconds, "vid": video, "relevant_windows": q.windows}
        for q in labels.queries
    ]


def _recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(jsonl.files_at(path, *_FILES))
    if path.suffix.lower() == ".txt":
        return bool(_LINE.match(read_text(path).lstrip()))
    first = jsonl.first_record(path)
    return bool(first.get("relevant_windows")) and not first.get("saliency_scores")


DATASET = Definition(
    name="charades",
    read=read,
    recognises=_recognises,
    pipeline="charades",
    clip_seconds=1.0,
    moment_metrics=moments.OVERALL,
    layouts={
        "lighthouse": Layout(
            for_lighthouse, USUAL_LAYOUTS["lighthouse"].text, jsonl.writer("charades_{}_release.jsonl", _rows)
        )
    },
)
