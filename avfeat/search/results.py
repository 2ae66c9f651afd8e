"""What a scorer says about a video."""

from dataclasses import dataclass

import numpy as np

from avfeat.store import Source

MATCH = 0.5  # Scores run from 0 to 1, and one of at least this is a match.


@dataclass(frozen=True)
class Moment:
    """A span of one video, in seconds. `pandas.DataFrame` takes a list of these."""

    video: str
    start: float
    end: float
    score: float
    source: str = ""  # the video's file; empty for imported features
    text: str = ""  # the words said, if the query asked for words
    query: str = ""  # what it matches

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Detection:
    """How a trained run came to its scores."""

    topic: str = ""
    adaptation: str = ""  # the method; or "no sound"; or "reverted" if it went wrong and the scores are unadapted
    unadapted: np.ndarray | None = None  # (clips,) the scores before adaptation, if it changed them
    trained_on: bool = False  # the run saw this video's labels


@dataclass(frozen=True)
class Result:
    """One video's scores and moments."""

    video: str
    times: np.ndarray  # (clips, 2) seconds
    scores: np.ndarray  # (clips,) from 0 to 1
    moments: tuple[Moment, ...]  # best first
    fingerprint: Source  # the file as it was when its features were extracted
    detection: Detection = Detection()

    @property
    def source(self) -> str:
        return self.fingerprint.path
