"""QVHighlights (Lei et al., 2021): a row a query, each relevant 2 s clip rated 0 to 4 by three annotators."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from avfeat.datasets.annotations import CLIP_SECONDS, Annotations, RateOf, regular_ranges
from avfeat.errors import AvfeatError
from avfeat.files import read_json_lines
from avfeat.store.labels import SUBSETS, Labels, Query, Split


class Row(Struct):
    qid: int | str
    query: str
    vid: str
    duration: Annotated[float, Meta(ge=CLIP_SECONDS, le=86400)]
    relevant_clip_ids: list[int] | None = None
    saliency_scores: list[tuple[int, int, int]] | None = None


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read one JSONL file, or a folder's `highlight_*.jsonl`. A file's name says which subset it holds."""
    queries: dict[str, dict[int | str, Query]] = {}
    seconds: dict[str, float] = {}
    subset_of: dict[str, str | None] = {}
    for file in sorted(path.glob("highlight_*.jsonl")) if path.is_dir() else [path]:
        subset = next((word for word in re.split(r"[\W_]", file.stem.lower()) if word in SUBSETS), None)
        for row in read_json_lines(file, Row):
            known = queries.setdefault(row.vid, {})
            if row.saliency_scores is not None or row.qid not in known:  # Test rows come with and without labels.
                known[row.qid] = Query(row.qid, row.query, _ratings(row, file))
            if seconds.setdefault(row.vid, row.duration) != row.duration:
                raise AvfeatError(f"{file}: the rows of {row.vid} give different durations.")
            if subset_of.setdefault(row.vid, subset) != subset:
                raise AvfeatError(f"{file}: {row.vid} is in both {subset_of[row.vid]} and {subset}.")
    labels = {}
    for video, known in queries.items():
        rated = [query.ratings for query in known.values() if query.ratings]
        target = (np.sum(rated, axis=1).max(axis=0) / 12).round(6).tolist() if rated else []
        labels[video] = Labels(target=target, queries=list(known.values()), seconds=seconds[video])
    native = Split(*([video for video in labels if subset_of[video] == name] for name in SUBSETS))
    ranges = {video: regular_ranges(int(length / CLIP_SECONDS)) for video, length in seconds.items()}
    return Annotations(labels, ranges, native if any(subset_of.values()) else None)


def _ratings(row: Row, file: Path) -> list[list[int]]:
    if row.saliency_scores is None:
        return []
    ratings = np.zeros((int(row.duration / CLIP_SECONDS), 3), dtype=int)
    clips = row.relevant_clip_ids or []
    if len(clips) != len(row.saliency_scores) or not all(0 <= clip < len(ratings) for clip in clips):
        raise AvfeatError(f"{file}: query {row.qid} needs three ratings for each relevant clip, within its duration.")
    if clips:
        ratings[clips] = row.saliency_scores
    return ratings.T.tolist()
