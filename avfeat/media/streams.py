"""Decoding one stream into frames with times, reading past damage as a player would."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice
from typing import Any

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.media.container import MOST_PIXELS, packet_span
from avfeat.media.demuxing import Demuxer
from avfeat.media.picture import FrameCorrector
from avfeat.media.skipping import Skipper
from avfeat.media.threads import ONE_THREAD, Threads
from avfeat.storage import Location

TimedFrame = tuple[float, Any]  # the file's own seconds, and a PyAV frame
_PACKETS_FOR_RATE = 120
# Xvid marks placeholders as keyframes, and some phones mark every packet. From those, these decoders give garbage.
_FALSE_KEYFRAMES = ("mpeg4", "h263", "flv1", "msmpeg4v2", "msmpeg4v3", "mpeg1video", "mpeg2video")


class StreamDecoder:
    """One stream. `options` go to its `Demuxer`.

    Times are the file's own. `first` is the first frame, or None if nothing in the stream decodes.
    """

    settle_seconds = 0.0  # how far before a time decoding must begin

    def __init__(self, path: Location, index: int, heartbeat: Callable[[], None], **options: Any) -> None:
        self.demuxer = Demuxer(path, index, heartbeat, **options)
        self.end = -math.inf  # of the last frame decoded
        self._damage: list[list[float]] = []  # [start, end] seconds
        self._recent = deque[float](maxlen=1)  # the times of the packets that the decoder may be working on
        try:
            self._frames = self._start()
            self.first: TimedFrame | None = next(self._frames, None)
        except BaseException:
            self.close()
            raise

    @property
    def stream(self) -> Any:
        return self.demuxer.stream

    @property
    def container(self) -> av.container.InputContainer:
        return self.demuxer.container

    @property
    def damage(self) -> list[list[float]]:
        return self._damage + self.demuxer.lost

    def __iter__(self) -> Iterator[TimedFrame]:
        if self.first:
            yield self.first
            yield from self._frames

    def seek(self, seconds: float) -> Iterator[TimedFrame]:
        """Frames from one at or before `seconds` on. Seeking is rough, so this backs off until it lands early."""
        assert self.first
        back = self.settle_seconds
        while True:
            from_start = seconds - back <= self.first[0]
            self.end = -math.inf
            source = self.demuxer.from_start() if from_start else self.demuxer.from_keyframe(seconds - back)
            frames = self._resume(source, seconds, from_start)
            landed = next(frames, None)
            if from_start or (landed and landed[0] <= seconds + 1e-6):
                return chain([landed] if landed else [], frames)
            back = 2 * back + 1

    def close(self) -> None:
        self.demuxer.close()

    def _start(self) -> Iterator[TimedFrame]:
        return self._timed(self.demuxer.read())

    def _resume(self, source: Iterator[av.Packet], seconds: float, from_start: bool) -> Iterator[TimedFrame]:
        return self._timed(source)

    def _timed(self, source: Iterator[Any]) -> Iterator[TimedFrame]:
        raise NotImplementedError

    def _note_damage(self) -> None:
        raise NotImplementedError

    def _seconds(self, stamp: int | None) -> float:
        """A frame without a timestamp follows the one before it."""
        if stamp is not None:
            return stamp * self.demuxer.tick
        return self.end if self.end > -math.inf else 0.0

    def _decode(self, packet: av.Packet | None) -> list[Any]:
        """None drains the decoder."""
        context, errors = self.stream.codec_context, av.logging.get_last_error()[0]
        if packet is not None:
            self._recent.append(self.end if packet.pts is None else packet.pts * self.demuxer.tick)
        try:
            frames = context.decode(packet)
            damaged = any(frame.is_corrupt for frame in frames) or (packet is not None and packet.is_corrupt)
        except av.FFmpegError:
            frames, damaged = [], True
        if packet is None:
            context.flush_buffers()
        # Decoders conceal most damage and only log it.
        if (damaged or av.logging.get_last_error()[0] > errors) and self._recent:
            self._note_damage()
        return frames


class AudioDecoder(StreamDecoder):
    settle_seconds = 0.3

    def _timed(self, source: Iterator[Any]) -> Iterator[TimedFrame]:
        for packet in chain(source, [None]):
            for frame in self._decode(packet):
                seconds = self._seconds(frame.pts)
                self.end = seconds + frame.samples / frame.sample_rate
                yield seconds, frame

    def _note_damage(self) -> None:
        self._damage.append([self._recent[-1], self._recent[-1] + 0.05])


class VideoDecoder(StreamDecoder):
    def __init__(
        self, path: Location, index: int, heartbeat: Callable[[], None], threads: Threads = ONE_THREAD, **options: Any
    ) -> None:
        self.interval = 1 / 30  # between frames, measured over the first few
        self._allowed = threads
        self._in_flight: int | None = None  # how many packets go in before the first frame comes out
        super().__init__(path, index, heartbeat, **options)

    def _start(self) -> Iterator[TimedFrame]:
        context = self.stream.codec_context
        if context.width * context.height > MOST_PIXELS:
            raise VideoError(f"its frames ({context.width}x{context.height}) are past the limit of 16384x8704")
        self._threads = self._allowed.worthwhile(context.width * context.height)
        self._recent = deque(maxlen=self._threads)
        self._configure()
        source = self.demuxer.read()
        ahead = list(islice(source, _PACKETS_FOR_RATE))
        self._measure_interval(ahead)
        self._is_avi = self.container.format.name == "avi"
        self._by_order = self._is_avi or _is_copied_from_avi(self.stream, ahead)
        self.skipper = Skipper(self.stream)
        self._corrector = FrameCorrector(self.stream)
        return self._timed(self.skipper.select(chain(iter(ahead), source)))

    def _configure(self) -> None:
        context = self.stream.codec_context
        if not context.is_open:
            context.thread_type, context.thread_count = "AUTO", self._threads
            context.options = {"max_pixels": str(MOST_PIXELS)}

    def _measure_interval(self, first_packets: list[Any]) -> None:
        stamps = {packet.pts for packet in first_packets}
        if None in stamps:
            stamps = {packet.dts for packet in first_packets} - {None}
        if len(stamps) > 1:
            self.interval = float(np.median(np.diff(sorted(stamps)))) * self.demuxer.tick
        elif first_packets and first_packets[0].duration:
            self.interval = first_packets[0].duration * self.demuxer.tick

    def _resume(self, source: Iterator[av.Packet], seconds: float, from_start: bool) -> Iterator[TimedFrame]:
        assert self.first
        self._configure()
        skipper = Skipper(self.stream)
        if not self.first[1].interlaced_frame:
            skipper.wanted = lambda start, end: end > seconds
        frames = self._timed(skipper.select(source), resumed=not from_start)
        if self.stream.codec_context.codec.canonical_name in _FALSE_KEYFRAMES and not from_start:
            return dropwhile(lambda timed: not timed[1].key_frame, frames)
        return frames

    def _timed(self, source: Iterator[Any], resumed: bool = False) -> Iterator[TimedFrame]:
        """AVI has no presentation times, so a frame gets the time of the oldest packet in flight."""
        in_flight = deque[float](maxlen=self._in_flight)
        previous = -math.inf
        for packet in chain(source, [None]):
            if (
                self._by_order
                and packet is not None
                and (stamp := packet.dts if self._is_avi else packet.pts) is not None
            ):
                now = stamp * self.demuxer.tick
                if resumed:  # as if the packets before the keyframe had been read too
                    in_flight.extend(now - self.interval * n for n in range(self._in_flight or 0, 0, -1))
                    resumed = False
                in_flight.append(now)
            for frame in self._decode(packet):
                if self._in_flight is None and in_flight:
                    self._in_flight = len(in_flight)
                    in_flight = deque(in_flight, self._in_flight)
                seconds = in_flight.popleft() if in_flight else self._seconds(frame.best_effort_timestamp)
                previous = seconds = max(seconds, previous)
                self.end = seconds + (frame.duration * self.demuxer.tick or self.interval)
                if frame.key_frame and self._is_damaged() and seconds > self._last_damaged:
                    self._damage[-1][1] = seconds
                self._corrector.apply(frame, self.stream.codec_context)
                yield seconds, frame

    def _is_damaged(self) -> bool:
        return bool(self._damage) and self._damage[-1][1] == math.inf

    def _note_damage(self) -> None:
        """Damage lasts until the next keyframe."""
        self._last_damaged = max(self._recent)
        if not self._is_damaged():
            self._damage.append([min(self._recent), math.inf])


def _is_copied_from_avi(stream: Any, first_packets: list[Any]) -> bool:
    """Xvid's B-frames, moved into another container, have timestamps that only count the packets."""
    stamps = [packet.pts for packet in first_packets]
    is_reordered = stream.codec_context.codec.canonical_name == "mpeg4" and stream.codec_context.has_b_frames
    return bool(is_reordered and None not in stamps and stamps == sorted(stamps))


def end_of(decoder: StreamDecoder, enough: float) -> float:
    """When the stream ends, or any time past `enough` if it runs that far. Nothing is decoded."""
    end = -math.inf
    for source in (lambda: decoder.demuxer.from_keyframe(enough), decoder.demuxer.from_start):
        for packet in source():
            if packet.pts is None and packet.dts is None:  # a raw stream
                end = max(end, 0.0) + packet_span(packet)[1]
            elif decoder.container.format.name == "avi" and packet.dts is not None:
                end = (packet.dts + (packet.duration or 0)) * decoder.demuxer.tick
            else:
                end = max(end, packet_span(packet)[1])
            if end >= enough:
                break
        if end > -math.inf:
            break
    return end
