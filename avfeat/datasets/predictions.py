"""What `evaluate` judges: avfeat's score files and QVHighlights' submissions, read into one record."""

from collections import Counter
from pathlib import Path

import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError, some
from avfeat.files import read_json_lines

MOST_BYTES = 2 << 30
Window = tuple[float, float, float]  # start, end and score


class _Moment(Struct, gc=False):
    start: float
    end: float
    score: float


class Prediction(Struct, gc=False):
    """One line: about a video, or with `qid` about one of its queries."""

    video: str = ""
    qid: int | str | None = None
    times: list[tuple[float, float]] = []
    scores: list[float] = []
    moments: list[_Moment] | None = None
    source: str = ""
    split: str = ""
    subset: str = ""
    trained_on: bool = False
    adaptation: str = ""
    # A submission's names for the video, scores and moments
    vid: str = ""
    pred_saliency_scores: list[float] = []
    pred_relevant_windows: list[Window] | None = None

    @property
    def name(self) -> str:
        return self.video if self.qid is None else f"query {self.qid}"

    @property
    def windows(self) -> list[Window] | None:
        """As listed. None if the line predicts no moments for a query."""
        if self.qid is not None and self.moments is not None:
            return [(moment.start, moment.end, moment.score) for moment in self.moments]
        return self.pred_relevant_windows


def read_predictions(path: Path) -> list[Prediction]:
    lines = read_json_lines(path, Prediction, MOST_BYTES)
    if not lines:
        raise AvfeatError(f"{path} holds no scores.")
    for line in lines:
        line.video, line.scores = line.video or line.vid, line.scores or line.pred_saliency_scores
        _check(line, path)
    if len({line.qid is None for line in lines}) > 1:
        raise AvfeatError(f"{path} mixes lines about videos with lines about queries. Give each line a qid, or none.")
    counts = Counter((line.name, line.split) for line in lines)
    if repeated := [name for (name, _), count in counts.items() if count > 1]:
        raise AvfeatError(f"{path} has more than one line for {some(repeated)}.")
    return lines


def _check(line: Prediction, path: Path) -> None:
    if line.qid is None and (not line.video or len(line.times) != len(line.scores)):
        raise AvfeatError(f"{path}: {line.video or 'each line'} needs a video, and a [start, end] for each score.")
    if not all(0 <= start < end for start, end in line.times):
        raise AvfeatError(f"{path}: a clip of {line.name} does not end after it starts.")
    if not line.scores and (line.qid is None or line.windows is None):
        raise AvfeatError(f"{path}: {line.name} has no scores and no windows. Are these annotations, not predictions?")
    if not np.isfinite(line.scores).all() or not np.isfinite(line.windows or []).all():
        raise AvfeatError(f"{path}: the scores or windows of {line.name} are not finite.")
    if any(end < start for start, end, _ in line.windows or []):
        raise AvfeatError(f"{path}: a window of {line.name} ends before it starts. Write [start, end, score].")
