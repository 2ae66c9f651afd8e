"""Reading parts of a video, on the same clock as extraction."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from avfeat.errors import AvfeatError, VideoError
from avfeat.media.reader import Reader
from avfeat.media.sound import Soundtrack
from avfeat.media.tracks import Threads

_USUAL_RATES = [Fraction(n * 1000, d) for n in (24, 30, 60) for d in (1001, 1000)] + [Fraction(25), Fraction(50)]
_ROUNDING_SECONDS = 0.001  # Matroska stores times to the millisecond.


class Footage(Reader):
    def __init__(self, path: Path, threads: int = 1) -> None:
        try:
            super().__init__(path, Threads(threads))
        except (VideoError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise AvfeatError(f"Cannot read {path}: {cause}. If the videos have moved, score them again.") from error

    @property
    def rate(self) -> Fraction:
        """The frame rate, as an editor would name it."""
        stated, measured = self.video.stream.average_rate, 1 / self.frame_interval
        guess = float(stated) if stated and abs(stated / measured - 1) < 0.03 else measured
        usual = min(_USUAL_RATES, key=lambda rate: abs(rate - guess))
        return usual if abs(usual / guess - 1) < 0.02 else Fraction(guess).limit_denominator(4)

    @property
    def start_timecode(self) -> str:
        """What the camera recorded, if anything."""
        container = self.video.container
        tags = [self.video.stream.metadata, container.metadata, *(stream.metadata for stream in container.streams)]
        return next((tag[key] for tag in tags for key in ("timecode", "TIMECODE") if key in tag), "")

    def frames_at(self, times: Iterable[float]) -> Iterator[av.VideoFrame]:
        """The frame on screen at each of these rising times."""
        frames: Iterator = iter(())
        shown = ahead = None
        for seconds in times:
            target = self.zero + seconds + _ROUNDING_SECONDS
            if shown is None:
                frames = self.video.seek(target)
                shown = ahead = next(frames, None)
            while ahead and ahead[0] <= target:
                shown, ahead = ahead, next(frames, None)
            if shown is None:
                raise AvfeatError(f"No frame of {self.path} decodes at {seconds:.1f} s.")
            yield shown[1]

    def still(self, seconds: float, width: int, height: int = 0) -> np.ndarray:
        """(height, width, 3) uint8. Without a height, the picture keeps its aspect within a square of `width`."""
        (frame,) = self.frames_at([seconds])
        size = self.scaler.display_size(frame)
        width, height = (width, height) if height else (math.ceil(side * width / max(size)) for side in size)
        return np.ascontiguousarray(self.scaler.rgb(frame, width, height))

    def sound(self, start: float, samples: int, rate: int) -> Iterator[np.ndarray]:
        """Blocks of (2, n) float32 from `start`, `samples` in all; silence where there is no sound."""
        left = samples
        for block in self._blocks(start, start + samples / rate, rate) if self.has_audio else ():
            yield block[:, :left]
            if (left := left - block.shape[1]) <= 0:
                return
        yield from (np.zeros((2, min(rate, left - done)), np.float32) for done in range(0, left, rate))

    def _blocks(self, start: float, end: float, rate: int) -> Iterator[np.ndarray]:
        track = Soundtrack([rate], stereo=True)
        for seconds, frame in self.audio.seek(self.zero + start):
            if seconds - self.zero > end + 0.1:
                break
            if seconds - self.zero + frame.samples / frame.sample_rate > start:
                yield from (block for _, block in track.add(frame, seconds - self.zero - start))
        yield from (block for _, block in track.finish())
