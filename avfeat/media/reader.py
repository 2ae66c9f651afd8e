"""A video as pictures and sound on one clock."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media.container import MOST_SECONDS
from avfeat.media.integrity import check_whole
from avfeat.media.picture import Orientation, Scaler
from avfeat.media.skipping import Wanted
from avfeat.media.sound import Soundtrack
from avfeat.media.tracks import ONE_THREAD, Threads, Track

Pixels = Callable[[Resize], np.ndarray]  # gives (crop, crop, 3) uint8


@dataclass(frozen=True)
class Picture:
    seconds: float
    pixels: Pixels  # scaled only if asked


@dataclass(frozen=True)
class Sound:
    seconds: float
    rate: int
    samples: np.ndarray  # mono float32; each rate's blocks run on from zero without a break


class Reader:
    """Decodes with PyAV. Zero is the earlier start of the main video and audio streams."""

    def __init__(self, path: Path, threads: Threads = ONE_THREAD, beat: Callable[[], None] = lambda: None) -> None:
        check_whole(path)
        self.path = path
        with ExitStack() as stack:
            self.video = Track(path, "video", threads, beat, **self._container_options())
            stack.callback(self.video.close)
            if not self.video.first:
                raise VideoError("no frame of its picture can be decoded" if self.video.stream else "it has no picture")
            self.audio = Track(path, "audio", ONE_THREAD, beat)
            stack.callback(self.audio.close)
            self._stack = stack.pop_all()
        self.first_frame = self.video.first[1]
        self.has_audio = self.audio.first is not None
        self.zero = min(track.first[0] for track in (self.video, self.audio) if track.first)
        self.frame_interval = self.video.interval
        self.scaler = Scaler(self.video.stream.sample_aspect_ratio, Orientation.of(self.first_frame))

    def read(self, wanted: Wanted, rates: Iterable[int]) -> Iterator[Picture | Sound]:
        """In order of time: at least the `wanted` pictures, the first and the last; and the sound at each rate."""
        events: list[Iterator[Any]] = [self._pictures(wanted), self._sounds(rates)]
        return heapq.merge(*events, key=lambda event: event.seconds)

    @property
    def seconds(self) -> float:
        """The video's length, once it has been read."""
        return max(self.video.end, self.audio.end) - self.zero

    @property
    def damage(self) -> list[tuple[float, float]]:
        return [(start - self.zero, end - self.zero) for start, end in self.video.damage + self.audio.damage]

    def _container_options(self) -> dict[str, Any]:
        return {}

    def _pictures(self, wanted: Wanted) -> Iterator[Picture]:
        if not self.first_frame.interlaced_frame:  # A frame's two fields may be separate packets.
            self.video.skipper.wanted = lambda start, end: end == math.inf or wanted(start - self.zero, end - self.zero)
        for seconds, frame in self.video:
            yield Picture(self._on_clock(seconds), cache(partial(self.scaler.square, frame)))

    def _sounds(self, rates: Iterable[int]) -> Iterator[Sound]:
        track, now = Soundtrack(rates), 0.0
        for seconds, frame in self.audio:
            now = self._on_clock(seconds)
            yield from (Sound(now, rate, block[0]) for rate, block in track.add(frame, now))
        yield from (Sound(now, rate, block[0]) for rate, block in track.finish())

    def _on_clock(self, seconds: float) -> float:
        if seconds - self.zero > MOST_SECONDS:
            raise VideoError(f"its timestamps run past {MOST_SECONDS // 3600} hours, the limit; split the file")
        return seconds - self.zero

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stack.close()


class NvdecReader(Reader):
    """Decodes on an NVIDIA GPU those codecs that it can, and the rest as usual."""

    def _container_options(self) -> dict[str, Any]:
        from av.codec.hwaccel import HWAccel

        return {"hwaccel": HWAccel("cuda", allow_software_fallback=True)}


def reader_class(decoder: str) -> type[Reader]:
    if decoder == "decord":
        from avfeat.media.decord_reader import DecordReader

        return DecordReader
    return {"av": Reader, "nvdec": NvdecReader}[decoder]
