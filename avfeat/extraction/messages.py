"""What passes between the main process and a decoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avfeat.cards import Input
from avfeat.media.clock import Clock
from avfeat.store.records import Source

if TYPE_CHECKING:
    from avfeat.extraction.sampling import Pooling


@dataclass(frozen=True)
class Request:
    path: Path
    rules: dict[str, Input]  # by feature
    clock: Clock
    decoder: str
    cores: int  # for this video
    network_load: float  # core-seconds that its networks take a second of video


@dataclass(frozen=True)
class Piece:
    """One input for a network."""

    feature: str
    data: np.ndarray
    cuts: list[int]  # where each unit's run of outputs begins


@dataclass(frozen=True)
class Beat:
    """The decoder is alive, and this far into the video. It is a readable video's first message."""

    seconds: float
    rough_length: float


@dataclass(frozen=True)
class Decoded:
    source: Source
    seconds: float
    has_audio: bool
    times: np.ndarray
    damaged: np.ndarray
    poolings: dict[str, "Pooling"]


@dataclass(frozen=True)
class Failed:
    cause: str


Message = Piece | Beat | Decoded | Failed
