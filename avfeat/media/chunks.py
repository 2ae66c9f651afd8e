"""The pieces in which a video reaches a track's extractor. Times are seconds on the video's clock."""

from dataclasses import dataclass

import numpy as np

STILL_SECONDS = 2.0  # The rule `stills` gives one chunk of two frames for each stretch this long.


@dataclass(frozen=True)
class Frames:
    """Consecutive frames."""

    times: np.ndarray  # (frames,) float64: when each is first shown
    pixels: np.ndarray  # (frames, height, width, 3) uint8 RGB

    @property
    def start(self) -> float:
        return float(self.times[0])

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes


@dataclass(frozen=True)
class Samples:
    """Consecutive sound samples. The first chunk starts at zero, and each starts where the one before ended."""

    start: float
    rate: int
    samples: np.ndarray  # (samples,) float32, mono

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes


Chunk = Frames | Samples
