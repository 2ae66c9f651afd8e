"""Reading parts of a video, on the same clock as extraction."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.media.filters import filtered
from avfeat.media.reader import Reader
from avfeat.media.sound import Soundtrack, mix
from avfeat.media.streams import AudioDecoder, TimedFrame, end_of
from avfeat.media.threads import Threads
from avfeat.storage import Location

_NTSC_RATES = [Fraction(frames * 1000, 1001) for frames in (24, 30, 48, 60, 120, 240)]
_USUAL_RATES = [*_NTSC_RATES, *map(Fraction, (24, 25, 30, 48, 50, 60, 90, 100, 120, 200, 240))]
_ROUNDING_SECONDS = 0.00101  # Matroska stores times to the millisecond.
_SEEK_SECONDS = 3.0  # To a frame further ahead than this, seeking is quicker than decoding on.


@dataclass(frozen=True)
class FrameClock:
    """How an editing program counts a file's frames: from 0, at its nominal rate."""

    rate: Fraction
    start: float  # when its first frame is shown

    def frame_number(self, seconds: float) -> int:
        """The frame on screen at this time."""
        return max(math.floor((seconds + _ROUNDING_SECONDS - self.start) * self.rate), 0)


class Footage(Reader):
    def __init__(self, path: Location, threads: int = 1, audio_track: int | None = None) -> None:
        try:
            super().__init__(path, Threads(threads), audio_track=audio_track)
        except (VideoError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise VideoError(f"Cannot read {path}: {cause}.") from error
        assert self.video.first
        self.rate = self._nominal_rate()  # frames per second, as an editor would name it
        self.clock = FrameClock(rate=self.rate, start=self.video.first[0] - self.zero)

    def length(self, enough: float) -> float:
        """How long the video lasts; or, if it lasts that long, `enough`. Only packets near that time are read."""
        end = 0.0
        for decoder in self._decoders:
            if end < enough:
                end = max(end, end_of(decoder, self.zero + enough) - self.zero)
        return min(end, enough)

    def frames(self, start: float, end: float = math.inf) -> Iterator[TimedFrame]:
        """Every frame with its time, from the one on screen at `start` to the last that begins before `end`."""
        frames = _from_shown(self.video.seek(self.zero + start + _ROUNDING_SECONDS), self.zero + start)
        for interlaced, run in groupby(frames, key=_interlaced_format):
            for seconds, frame in _deinterlaced(run) if interlaced else run:
                if seconds - self.zero >= end:
                    return
                yield seconds - self.zero, frame

    def frames_at(self, times: Iterable[float]) -> Iterator[av.VideoFrame]:
        """The frame on screen at each of these rising times."""
        frames: Iterator[TimedFrame] = iter(())
        shown = ahead = None
        for seconds in times:
            if shown is None or (ahead and seconds - ahead[0] > _SEEK_SECONDS):
                frames = self.frames(seconds)
                shown = ahead = next(frames, None)
            while ahead and ahead[0] <= seconds + _ROUNDING_SECONDS:
                shown, ahead = ahead, next(frames, None)
            if shown is None:
                raise VideoError(f"No frame of {self.path} decodes at {seconds:.1f} s.")
            yield shown[1]

    def still(self, seconds: float, width: int, height: int = 0) -> np.ndarray:
        """(height, width, 3) uint8. Without a height, the picture keeps its aspect within a square of `width`."""
        (frame,) = self.frames_at([seconds])
        if not height:
            size = self.scaler.display_size(frame)
            width, height = (math.ceil(side * width / max(size)) for side in size)
        return np.ascontiguousarray(self.scaler.rgb(frame, width, height))

    def sound(self, start: float, samples: int, rate: int, stereo: bool = True) -> Iterator[np.ndarray]:
        """Blocks of (channels, n) float32 from `start`, `samples` in all; silence where there is no sound."""
        tracks = [
            Soundtrack([rate], stereo).blocks(self._audio_frames(decoder, start, samples / rate))
            for decoder in self.audio
        ]
        left = samples
        for _, block in mix(tracks, [rate]):
            if left <= 0:
                return
            yield block[:, :left]
            left -= block.shape[1]
        for done in range(0, left, rate):
            yield np.zeros((2 if stereo else 1, min(rate, left - done)), np.float32)

    def mono(self, start: float, end: float, rate: int) -> np.ndarray:
        """(samples,) float32, as extraction hears it."""
        blocks = self.sound(start, round((end - start) * rate), rate, stereo=False)
        return np.concatenate([np.zeros(0, np.float32), *(block[0] for block in blocks)])

    def _audio_frames(self, decoder: AudioDecoder, start: float, seconds: float) -> Iterator[TimedFrame]:
        """Timed from `start`."""
        for own_time, frame in decoder.seek(self.zero + start):
            offset = own_time - self.zero - start
            if offset > seconds + 0.1:
                return
            if offset + frame.samples / frame.sample_rate > 0:
                yield offset, frame

    def _nominal_rate(self) -> Fraction:
        """The header's rate is more exact than rounded timestamps, where they bear it out."""
        stated, guess = float(self.video.stream.average_rate or 0), 1 / self.frame_interval
        tolerance = max(0.03 * self.frame_interval, min(self.video.demuxer.tick, 0.001))
        if stated and abs(1 / stated - self.frame_interval) < tolerance:
            guess = stated
        usual = min(_USUAL_RATES, key=lambda rate: abs(rate - guess))
        if abs(usual / guess - 1) < 0.02:
            return usual
        return Fraction(guess).limit_denominator(4) or Fraction(1)


def _from_shown(frames: Iterator[TimedFrame], seconds: float) -> Iterator[TimedFrame]:
    """Drop the frames before the one on screen at `seconds`."""
    shown = None
    for timed in frames:
        if timed[0] > seconds + _ROUNDING_SECONDS:
            if shown:
                yield shown
            yield timed
            yield from frames
            return
        shown = timed
    if shown:
        yield shown


def _interlaced_format(timed: TimedFrame) -> tuple | None:
    frame = timed[1]
    if not frame.interlaced_frame:
        return None
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range


def _deinterlaced(frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
    """One progressive frame for each interlaced one."""
    times: deque[float] = deque()

    def numbered() -> Iterator[av.VideoFrame]:
        for number, (seconds, frame) in enumerate(frames):
            times.append(seconds)
            frame.pts = number
            yield frame

    for frame in filtered(numbered(), [("bwdif", "mode=send_frame")], Fraction(1, 25)):
        yield times.popleft(), frame
