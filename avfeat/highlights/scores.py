"""SCORES.jsonl, a line a video; and QVHighlights' submission format, a line a query."""

from collections import Counter
from pathlib import Path

import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError, some
from avfeat.files import read_json_lines

MOST_BYTES = 2 << 30


class Scored(Struct, omit_defaults=True, gc=False):
    video: str = ""
    times: list[tuple[float, float]] = []
    scores: list[float] = []
    source: str = ""
    prompt: str = ""
    topic: str = ""
    adaptation: str = ""  # the method; or "no sound", or "reverted" if it went wrong and the scores are unadapted
    unadapted: list[float] = []
    labels: list[float] = []
    split: str = ""
    subset: str = ""
    trained_on: bool = False  # the run saw this video's labels
    # QVHighlights' submissions
    qid: int | str | None = None
    query: str = ""
    vid: str = ""
    pred_saliency_scores: list[float] = []


def read_scores(path: Path, submissions: bool = False) -> list[Scored]:
    rows = read_json_lines(path, Scored, MOST_BYTES)
    if not rows:
        raise AvfeatError(f"{path} holds no scores.")
    for row in rows:
        if submissions and row.qid is not None:
            row.video, row.scores = row.vid, row.pred_saliency_scores
        elif not row.video or len(row.times) != len(row.scores) or any(not 0 <= a < b < 1e7 for a, b in row.times):
            raise AvfeatError(f"{path}: {row.video or 'each line'} needs a video, and a [start, end] for each score.")
        if not row.scores or not np.isfinite(row.scores).all():
            raise AvfeatError(f"{path}: the scores of {row.video or row.qid} are missing or not finite.")
    counts = Counter(row.video if row.qid is None else f"query {row.qid}" for row in rows)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise AvfeatError(f"{path} has more than one line for {some(twice)}.")
    return rows
