"""QVHighlights (Lei et al., 2021): one row per query, each relevant 2 s clip rated 0 to 4 by three annotators."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from avfeat.datasets import jsonl
from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.layouts import USUAL_LAYOUTS, Exported
from avfeat.errors import AvfeatError
from avfeat.files import read_json_lines
from avfeat.metrics import moments
from avfeat.metrics import qvhighlights as protocol
from avfeat.store.labels import Labels, Query

_FILES = "highlight_*.jsonl"
_BEST_SUM = 12  # of three ratings


class Row(Struct):
    qid: int | str
    query: str
    vid: str
    duration: Annotated[float, Meta(ge=2, le=86400)]
    relevant_windows: list[tuple[float, float]] | None = None
    relevant_clip_ids: list[int] | None = None
    saliency_scores: list[tuple[int, int, int]] | None = None


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read one JSONL file, or a folder's `highlight_*.jsonl`. A file's name says which subset it holds."""
    queries: dict[str, dict[int | str, Query]] = {}
    seconds: dict[str, float] = {}
    subsets = jsonl.Subsets()
    for file in jsonl.files_at(path, _FILES):
        rows = read_json_lines(file, Row)
        subsets.add(file, (row.vid for row in rows))
        for row in rows:
            known = queries.setdefault(row.vid, {})
            if row.saliency_scores or row.relevant_windows or row.qid not in known:  # Test rows may lack labels.
                known[row.qid] = _query(row, file)
            if seconds.setdefault(row.vid, row.duration) != row.duration:
                raise AvfeatError(f"{file}: the rows of {row.vid} give different durations.")
    labels = {}
    for video, known in queries.items():
        rated = [query.ratings for query in known.values() if query.ratings]
        target = (np.sum(rated, axis=1).max(axis=0) / _BEST_SUM).round(6).tolist() if rated else []
        labels[video] = Labels(target=target, queries=list(known.values()), seconds=seconds[video])
    ranges = {video: DATASET.regular_ranges(_clips(length)) for video, length in seconds.items()}
    return Annotations(labels, ranges, subsets.as_split("native"))


def _clips(seconds: float) -> int:
    return int(seconds / DATASET.clip_seconds)


def _query(row: Row, file: Path) -> Query:
    windows = row.relevant_windows or []
    if not all(0 <= start <= end for start, end in windows):
        raise AvfeatError(f"{file}: a window of query {row.qid} ends before it starts.")
    if row.saliency_scores is None:
        return Query(row.qid, row.query, windows=windows)
    ratings = np.zeros((_clips(row.duration), 3), dtype=int)
    clips = row.relevant_clip_ids or []
    if len(clips) != len(row.saliency_scores) or not all(0 <= clip < len(ratings) for clip in clips):
        raise AvfeatError(f"{file}: query {row.qid} needs three ratings for each relevant clip, within its duration.")
    if clips:
        ratings[clips] = row.saliency_scores
    return Query(row.qid, row.query, ratings.T.tolist(), windows)


def _rows(video: str, exported: Exported) -> list[dict[str, Any]]:
    labels, middles, rows = exported.labels[video], exported.times[video].mean(axis=1), []
    for query in labels.queries:
        row: dict[str, Any] = {"qid": query.qid, "query": query.text, "duration": labels.seconds, "vid": video}
        if query.windows:
            row["relevant_windows"] = query.windows
        if query.ratings:
            ratings = np.transpose(query.ratings)
            relevant = ratings.any(axis=1)
            for start, end in query.windows:  # All three may have rated a relevant clip 0.
                relevant |= (start < middles) & (middles < end)
            row["relevant_clip_ids"] = np.flatnonzero(relevant).tolist()
            row["saliency_scores"] = ratings[relevant].tolist()
        rows.append(row)
    return rows


def _recognises(path: Path) -> bool:
    if path.is_dir() or path.match(_FILES):
        return bool(jsonl.files_at(path, _FILES))
    return bool(jsonl.first_record(path).get("saliency_scores"))


_ANNOTATIONS = jsonl.writer("highlight_{}_release.jsonl", _rows)
DATASET = Definition(
    name="qvhighlights",
    read=read,
    recognises=_recognises,
    pipeline="qvhighlights",
    metrics=protocol.METRICS,
    moment_metrics=moments.IN_DETAIL,
    layouts={project: replace(layout, annotations=_ANNOTATIONS) for project, layout in USUAL_LAYOUTS.items()},
    reports_on_val=True,
)
