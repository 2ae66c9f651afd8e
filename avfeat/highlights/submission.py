"""QVHighlights' submission format: one line per query."""

from collections import Counter
from pathlib import Path

import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError, some
from avfeat.files import read_json_lines
from avfeat.highlights.scores import MOST_BYTES


class ScoredQuery(Struct, omit_defaults=True, gc=False):
    qid: int | str | None = None
    query: str = ""
    vid: str = ""
    pred_saliency_scores: list[float] = []


def read_submission(path: Path) -> list[ScoredQuery] | None:
    """None if the file's lines are not about queries."""
    lines = read_json_lines(path, ScoredQuery, MOST_BYTES)
    if not lines or lines[0].qid is None:
        return None
    for line in lines:
        if not line.pred_saliency_scores or not np.isfinite(line.pred_saliency_scores).all():
            raise AvfeatError(f"{path}: the scores of query {line.qid} are missing or not finite.")
    counts = Counter(f"query {line.qid}" for line in lines)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise AvfeatError(f"{path} has more than one line for {some(repeated)}.")
    return lines
