"""What passes between the main process and a decoder."""

from dataclasses import dataclass

import numpy as np

from avfeat.cards import Input
from avfeat.extraction.pooling import Pooling
from avfeat.media.chunks import Chunk
from avfeat.media.clock import Clock
from avfeat.storage import Location
from avfeat.store.records import Source


@dataclass(frozen=True)
class Request:
    path: Location
    rules: dict[str, Input]  # by feature
    clock: Clock
    decoder: str = "av"
    cores: int = 1  # for this video
    network_load: float = 0.0  # core-seconds that its networks take per second of video
    audio_track: int | None = None
    gpu: int = 0  # the CUDA device, for a decoder that uses one
    known: Source | None = None  # the file's fingerprint, if it has been worked out already

    @property
    def sound_rates(self) -> set[int]:
        return {rule.rate for rule in self.rules.values() if rule.modality == "sound"}


@dataclass(frozen=True)
class Heartbeat:
    """The decoder is alive, and this far into the video. It is a readable video's first message."""

    seconds: float
    rough_length: float


@dataclass(frozen=True)
class NetworkInput:
    """One input for a network whose outputs are pooled into clips."""

    feature: str
    data: np.ndarray
    cuts: list[int]  # see `pooling.average_runs`

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


@dataclass(frozen=True)
class TrackInput:
    """The next chunk for a track's extractor."""

    feature: str
    chunk: Chunk

    @property
    def nbytes(self) -> int:
        return self.chunk.nbytes


@dataclass(frozen=True)
class Decoded:
    """The last message of a video that was read to its end."""

    source: Source
    seconds: float
    has_audio: bool
    times: np.ndarray
    damaged: np.ndarray
    poolings: dict[str, Pooling]  # by feature on the clip clock


@dataclass(frozen=True)
class DecodeFailed:
    """The last message of any other video."""

    cause: str
    lasting: bool = True  # false for an outage, which says nothing about the file


Message = Heartbeat | NetworkInput | TrackInput | Decoded | DecodeFailed
