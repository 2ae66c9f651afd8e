"""A video as pictures and sound on one clock."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from types import TracebackType
from typing import Any, BinaryIO, NamedTuple, Self

import av
import numpy as np

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media.container import MOST_SECONDS, open_container
from avfeat.media.integrity import check_whole
from avfeat.media.interleaving import SharedContainer
from avfeat.media.picture import Orientation, Scaler
from avfeat.media.probe import rough_seconds
from avfeat.media.selection import main_stream, sound_streams
from avfeat.media.skipping import Wanted
from avfeat.media.sound import Soundtrack, mix
from avfeat.media.streams import AudioDecoder, StreamDecoder, TimedFrame, VideoDecoder, end_of
from avfeat.media.threads import ONE_THREAD, Threads
from avfeat.storage import Location

Pixels = Callable[[Resize], np.ndarray]  # gives (crop, crop, 3) uint8
TOO_LONG = f"its timestamps run past {MOST_SECONDS // 3600} hours, the limit; split the file"


@dataclass(frozen=True)
class Picture:
    seconds: float
    pixels: Pixels  # scaled only if asked


@dataclass(frozen=True)
class Sound:
    seconds: float
    rate: int
    samples: np.ndarray  # mono float32; each rate's blocks run on from zero without a break


class _Unheard(NamedTuple):
    """Keeps sound that nobody wants in step with the picture."""

    seconds: float


class Reader:
    """Decodes with PyAV. Zero is the earliest start of the picture and the sound.

    `audio_track` counts from 1. Unless `needs_picture` is false, a file with only sound is refused.
    `gpu` is the CUDA device's index, for readers that use one.
    Given `file`, which is `path` opened by the caller, all streams are read from it in one pass, and none can seek.
    """

    def __init__(
        self,
        path: Location,
        threads: Threads = ONE_THREAD,
        heartbeat: Callable[[], None] = lambda: None,
        *,
        audio_track: int | None = None,
        needs_picture: bool = True,
        gpu: int = 0,
        file: BinaryIO | None = None,
    ) -> None:
        check_whole(path)
        self.path, self.gpu = path, gpu
        with ExitStack() as stack:
            options = self._container_options()
            container = stack.enter_context(open_container(path, file, **(options if file else {})))
            picture = main_stream(container, "video")
            picture_index = picture.index if picture else None
            sound_indices = [stream.index for stream in sound_streams(container, audio_track)]
            self.header_seconds = rough_seconds(container, path.stat().st_size)  # for estimates only
            self.stated_seconds = (container.duration or 0) / av.time_base  # which may be false
            indices = sound_indices if picture_index is None else [picture_index, *sound_indices]
            shared = SharedContainer(path, container, indices) if file and indices else None
            if not shared:
                container.close()
            self.has_picture, self.frame_interval = picture_index is not None, 1 / 30
            self._decoders: list[StreamDecoder] = []
            if picture_index is not None:
                self.video = VideoDecoder(path, picture_index, heartbeat, threads, shared=shared, **options)
                stack.callback(self.video.close)
                self._begin_picture()
            elif needs_picture:
                raise VideoError("it has no picture")
            sounds = [
                stack.enter_context(closing(AudioDecoder(path, index, heartbeat, shared=shared)))
                for index in sound_indices
            ]
            self.audio = [decoder for decoder in sounds if decoder.first]
            self._decoders += self.audio
            if not self._decoders:
                raise VideoError("it has no picture, and no sound that can be decoded")
            self._stack = stack.pop_all()
        self.has_audio = bool(self.audio)
        self.zero = min(decoder.first[0] for decoder in self._decoders if decoder.first)

    def read(self, wanted: Wanted, rates: Iterable[int]) -> Iterator[Picture | Sound]:
        """In order of time: at least the `wanted` pictures, the first and the last; and the sound at each rate."""
        events: list[Iterator[Any]] = [self._pictures(wanted)] if self.has_picture else []
        if rates := list(rates):
            events.append(self._sounds(rates))
        else:  # The sound is still decoded, for its length and its damage.
            events += [(_Unheard(seconds) for seconds, _ in self._clocked(decoder)) for decoder in self.audio]
        merged = heapq.merge(*events, key=lambda event: event.seconds)
        return (event for event in merged if not isinstance(event, _Unheard))

    @property
    def seconds(self) -> float:
        """The video's length, once it has been read."""
        return max(decoder.end for decoder in self._decoders) - self.zero

    @property
    def damage(self) -> list[tuple[float, float]]:
        return [(start - self.zero, end - self.zero) for decoder in self._decoders for start, end in decoder.damage]

    def runs_past(self, seconds: float) -> bool:
        """Whether its packets really go on for this long. Nothing is decoded, and it cannot be read afterwards."""
        return any(end_of(decoder, self.zero + seconds) >= self.zero + seconds for decoder in self._decoders)

    def close(self) -> None:
        self._stack.close()

    def _container_options(self) -> dict[str, Any]:
        return {}

    def _begin_picture(self) -> None:
        if not self.video.first:
            raise VideoError("no frame of its picture can be decoded")
        self._decoders.append(self.video)
        self.first_frame = self.video.first[1]
        self.frame_interval = self.video.interval
        self.scaler = Scaler(self.video.stream.sample_aspect_ratio, Orientation.of(self.first_frame))

    def _pictures(self, wanted: Wanted) -> Iterator[Picture]:
        if not self.first_frame.interlaced_frame:  # A frame's two fields may be separate packets.
            self.video.skipper.wanted = lambda start, end: end == math.inf or wanted(start - self.zero, end - self.zero)
        for seconds, frame in self.video:
            yield Picture(self._on_clock(seconds), cache(partial(self.scaler.square, frame)))

    def _sounds(self, rates: list[int]) -> Iterator[Sound]:
        tracks = [Soundtrack(rates).blocks(self._clocked(decoder)) for decoder in self.audio]
        heard = dict.fromkeys(rates, 0)
        for rate, block in mix(tracks, rates):
            heard[rate] += block.shape[1]
            yield Sound(seconds=heard[rate] / rate, rate=rate, samples=block[0])

    def _clocked(self, frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        return ((self._on_clock(seconds), frame) for seconds, frame in frames)

    def _on_clock(self, seconds: float) -> float:
        if seconds - self.zero > MOST_SECONDS:
            raise VideoError(TOO_LONG)
        return seconds - self.zero

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
