"""Decoding one stream into frames with times, reading past damage as a player would."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.media.container import MOST_PIXELS, main_stream, may_jump, open_container, packets
from avfeat.media.integrity import cut_short
from avfeat.media.skipping import Skipper

_PACKETS_FOR_RATE = 120
_CORE_SECONDS_A_PIXEL = 1.2e-7  # to decode a second of 30 fps video
_MOST_THREADS = 16


@dataclass(frozen=True)
class Threads:
    """Threads within one video cost a sixth more CPU, so it gets them only for its share of the work."""

    cores: int  # for this video, decoding and networks together
    network_load: float = 0.0  # core-seconds that the networks take a second of video

    def worthwhile(self, pixels: int) -> int:
        load = max(pixels, 1) * _CORE_SECONDS_A_PIXEL
        return min(max(round(self.cores * load / (load + self.network_load)), 1), _MOST_THREADS)


ONE_THREAD = Threads(1)


class Track:
    """One stream, with a container of its own so that the other stream's layout in the file costs no memory.

    Times are the file's own. `first` is the first frame, or None if there is no stream or nothing in it decodes.
    """

    def __init__(
        self,
        path: Path,
        kind: str,
        threads: Threads = ONE_THREAD,
        beat: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> None:
        self.container, self.kind, self._beat = open_container(path, **options), kind, beat
        self.damage: list[list[float]] = []  # [start, end] seconds
        self.end = -math.inf
        self.interval = 1 / 30  # between video frames, measured over the first few
        self.first: tuple[float, Any] | None = None
        self.stream: Any = None
        try:
            self.stream = main_stream(self.container, kind)
            if self.stream:
                self._start(path, threads)
        except BaseException:
            self.close()
            raise

    def _start(self, path: Path, most: Threads) -> None:
        stream, context = self.stream, self.stream.codec_context
        if self.kind == "video" and context.width * context.height > MOST_PIXELS:
            raise VideoError(f"its frames ({context.width}x{context.height}) are past the limit of 16384x8704")
        threads = most.worthwhile(context.width * context.height) if self.kind == "video" else 1
        self._path, self._threads = path, threads
        self._configure()
        self.tick, self._recent = float(stream.time_base), deque[float](maxlen=threads)
        last = stream.index_entries[len(stream.index_entries) - 1] if len(stream.index_entries) else None
        if last and last.pos + last.size > path.stat().st_size:
            raise cut_short(path.stat().st_size, last.pos + last.size)
        source = self._read()
        if self.kind == "video":
            ahead = list(islice(source, _PACKETS_FOR_RATE))
            stamps = [packet.pts for packet in ahead]
            steps = np.diff(sorted({packet.dts for packet in ahead} - {None} if None in stamps else set(stamps)))  # type: ignore[type-var]
            stated = ahead[0].duration * self.tick if ahead and ahead[0].duration else self.interval
            self.interval = float(np.median(steps)) * self.tick if len(steps) else stated
            source = chain(iter(ahead), source)
        self.skipper = Skipper(stream)
        self._frames = self._timed(self.skipper.select(source))
        self.first = next(self._frames, None)

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        if self.first:
            yield self.first
            yield from self._frames

    def seek(self, seconds: float) -> Iterator[tuple[float, Any]]:
        """Frames from one at or before `seconds` on. Seeking is rough, so this backs off until it lands early."""
        assert self.first
        back = 0.0 if self.kind == "video" else 0.3  # Audio decoders need a few frames to settle.
        while True:
            from_start = seconds - back <= self.first[0]
            if from_start or may_jump(self.container) or not self._jump(seconds - back):
                self.close()  # Opening afresh is the one way to the start that every container has.
                self.container = open_container(self._path)
                self.stream = main_stream(self.container, self.kind)
                self._configure()
            self.end = -math.inf
            skipper = Skipper(self.stream)
            if self.kind == "video" and not self.first[1].interlaced_frame:
                skipper.wanted = lambda start, end: end > seconds
            frames = self._timed(skipper.select(self._from_keyframe(seconds - back)))
            landed = next(frames, None)
            if from_start or (landed and landed[0] <= seconds + 1e-6):
                return chain([landed] if landed else [], frames)
            back = 2 * back + 1

    def _jump(self, seconds: float) -> bool:
        try:
            self.container.seek(math.floor(seconds / self.tick + 1e-6), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def _from_keyframe(self, seconds: float) -> Iterator[av.Packet]:
        """Packets from the last keyframe at or before `seconds`, found by reading on."""
        source, group = self._read(), list[av.Packet]()
        for packet in source:
            if packet.pts is None or packet.pts * self.tick > seconds:
                return chain(group, [packet], source)
            group = [packet] if packet.is_keyframe else [*group, packet]
        return iter(group)

    def _configure(self) -> None:
        if self.kind == "video":
            context = self.stream.codec_context
            context.thread_type, context.thread_count = "AUTO", self._threads
            context.options = {"max_pixels": str(MOST_PIXELS)}

    def close(self) -> None:
        if self.stream and self.stream.codec_context.is_open:
            self.stream.codec_context.flush_buffers()  # waits for the decoder's threads, which may need the GIL to log
        self.container.close()

    def _read(self) -> Iterator[av.Packet]:
        try:
            for packet in packets(self.container, self.stream):
                self._beat()
                yield packet
        except av.FFmpegError as error:
            raise VideoError(f"cannot read its {self.kind} stream to the end: {error.strerror}") from error

    def _timed(self, source: Iterator[av.Packet | None]) -> Iterator[tuple[float, Any]]:
        previous = -math.inf
        by_order = self.kind == "video" and self.container.format.name == "avi"  # AVI has no presentation times.
        slots: deque[float] = deque()
        for packet in chain(source, [None]):
            if by_order and packet is not None and packet.dts is not None:
                slots.append(packet.dts * self.tick)
            for frame in self._decode(packet):
                stamp = frame.best_effort_timestamp if self.kind == "video" else frame.pts
                seconds = stamp * self.tick if stamp is not None else self.end if self.end > -math.inf else 0.0
                seconds = slots.popleft() if slots else seconds
                if self.kind == "video":
                    seconds = max(seconds, previous)
                    length = frame.duration * self.tick or self.interval
                    if frame.key_frame and self.damage and self.damage[-1][1] == math.inf and seconds > self._hurt:
                        self.damage[-1][1] = seconds
                else:
                    length = frame.samples / frame.sample_rate
                previous, self.end = seconds, seconds + length
                yield seconds, frame

    def _decode(self, packet: av.Packet | None) -> list[Any]:
        context, errors = self.stream.codec_context, av.logging.get_last_error()[0]
        if packet is not None:
            self._recent.append(self.end if packet.pts is None else packet.pts * self.tick)
        try:
            frames = context.decode(packet)
            hurt = any(frame.is_corrupt for frame in frames) or (packet is not None and packet.is_corrupt)
        except av.FFmpegError:
            frames, hurt = [], True
        if packet is None:
            context.flush_buffers()
        # Decoders conceal most damage and only log it. It lasts until the next keyframe.
        if (hurt or av.logging.get_last_error()[0] > errors) and self._recent:
            self._hurt = max(self._recent)
            if self.kind == "audio":
                self.damage.append([self._hurt, self._hurt + 0.05])
            elif not self.damage or self.damage[-1][1] < math.inf:
                self.damage.append([min(self._recent), math.inf])
        return frames
