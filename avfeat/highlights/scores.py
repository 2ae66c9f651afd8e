"""SCORES.jsonl: one line per video."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from avfeat.errors import AvfeatError, some
from avfeat.files import read_json_lines
from avfeat.search.results import Moment, Result
from avfeat.store import Source

MOST_BYTES = 2 << 30
_MOST_SECONDS = 1e7


class Fingerprint(Struct, frozen=True, gc=False):
    """The source file as it was when its features were extracted."""

    size: int
    mtime_ns: int
    sha256: str
    ctime_ns: int = 0

    @classmethod
    def of(cls, file: Source) -> "Fingerprint":
        return cls(size=file.size, mtime_ns=file.mtime_ns, sha256=file.sha256, ctime_ns=file.ctime_ns)


class ScoredMoment(Struct, frozen=True, omit_defaults=True, gc=False):
    start: float
    end: float
    score: float
    text: str = ""
    query: str = ""


class ScoredVideo(Struct, omit_defaults=True, gc=False):
    """One line of the file. Only the first three fields are required; files from 0.1.0 lack the last three."""

    video: str = ""
    times: list[tuple[float, float]] = []
    scores: list[float] = []
    source: str = ""
    prompt: str = ""
    topic: str = ""
    adaptation: str = ""
    unadapted: list[float] = []
    labels: list[float] = []
    split: str = ""
    subset: str = ""
    trained_on: bool = False
    fingerprint: Fingerprint | None = None
    moments: list[ScoredMoment] | None = None  # those that match, best first
    qid: int | str | None = None  # For a dataset with queries, there is one line per query, and `prompt` is its text.

    @classmethod
    def of(cls, result: Result) -> "ScoredVideo":
        file, detection = result.fingerprint, result.detection
        return cls(
            video=result.video,
            times=result.times.tolist(),
            scores=result.scores.tolist(),
            source=result.source,
            topic=detection.topic,
            adaptation=detection.adaptation,
            unadapted=[] if detection.unadapted is None else detection.unadapted.tolist(),
            trained_on=detection.trained_on,
            fingerprint=Fingerprint.of(file) if file.path else None,
            moments=[
                ScoredMoment(start=each.start, end=each.end, score=each.score, text=each.text, query=each.query)
                for each in result.moments
            ],
        )

    def stored_source(self) -> Source | None:
        """The file that was scored, if the line says."""
        if not (file := self.fingerprint):
            return None
        return Source(path=self.source, **structs.asdict(file))

    def matches(self) -> list[Moment]:
        return [
            Moment(self.video, each.start, each.end, each.score, source=self.source, text=each.text, query=each.query)
            for each in self.moments or []
        ]


def read_scores(path: Path, *, by_query: bool = False) -> list[ScoredVideo]:
    lines = read_json_lines(path, ScoredVideo, MOST_BYTES)
    if not lines:
        raise AvfeatError(f"{path} holds no scores.")
    for line in lines:
        if not line.video or len(line.times) != len(line.scores) or not _are_spans(line.times):
            raise AvfeatError(f"{path}: {line.video or 'each line'} needs a video, and a [start, end] for each score.")
        if not line.scores or not np.isfinite(line.scores).all():
            raise AvfeatError(f"{path}: the scores of {line.video} are missing or not finite.")
        if not _are_spans((moment.start, moment.end) for moment in line.moments or []):
            raise AvfeatError(f"{path}: a moment of {line.video} does not end after it starts.")
    counts = Counter((line.video, line.qid if by_query else None) for line in lines)
    if repeated := [video for (video, _), count in counts.items() if count > 1]:
        hint = "" if lines[0].qid is None else " It scores a dataset's queries, which only `evaluate` reads."
        raise AvfeatError(f"{path} has more than one line for {some(repeated)}.{hint}")
    return lines


def _are_spans(times: Iterable[tuple[float, float]]) -> bool:
    return all(0 <= start < end < _MOST_SECONDS for start, end in times)
