"""One pass over a video, which feeds every chosen feature. It imports no torch."""

import time
from collections.abc import Callable

import numpy as np

from avfeat.errors import VideoError
from avfeat.extraction.chunking import AllSound, EveryFrame
from avfeat.extraction.messages import Decoded, Heartbeat, Message, Request
from avfeat.extraction.sampling import ClipFrames, ClipSamples, FrameWindows, Sampler, SoundWindows
from avfeat.media.clock import INSTANT, MOST_CLIPS, Clock
from avfeat.media.container import MOST_SECONDS
from avfeat.media.decoders import reader_class
from avfeat.media.reader import TOO_LONG, Picture, Reader
from avfeat.media.threads import Threads
from avfeat.storage import Location
from avfeat.store.records import Source
from avfeat.store.sources import fetched

SAMPLERS: dict[str, type[Sampler]] = {
    "midpoint": ClipFrames,
    "span": ClipFrames,
    "frame-windows": FrameWindows,
    "samples": ClipSamples,
    "sound-windows": SoundWindows,
    "frames": EveryFrame,
    "sound": AllSound,
}
_HEARTBEAT_SECONDS = 1.0
_HEADER_ERROR_SECONDS = 0.1  # Most headers state the length at least this well.


class _Pulse:
    """Sends a heartbeat now and then, however often it is called."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.reached = self.length = 0.0
        self._send, self._sent_at = send, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._sent_at > _HEARTBEAT_SECONDS:
            self._send(Heartbeat(self.reached, self.length))
            self._sent_at = time.monotonic()


def decode(request: Request, send: Callable[[Message], None]) -> Decoded:
    pulse = _Pulse(send)
    with fetched(request.path, pulse) as (path, source):
        return _decode(request, path, source, pulse, send)


def _decode(
    request: Request, path: Location, source: Source, pulse: _Pulse, send: Callable[[Message], None]
) -> Decoded:
    rates = {rule.rate for rule in request.rules.values() if rule.modality == "sound"}

    def open_reader() -> Reader:
        return reader_class(request.decoder)(
            path,
            Threads(request.cores, request.network_load),
            pulse,
            audio_track=request.audio_track if rates else None,
            needs_picture=any(rule.modality == "picture" for rule in request.rules.values()),
            gpu=request.gpu,
        )

    with open_reader() as reader:
        _refuse_if_too_long(reader.stated_seconds, request.clock, open_reader)
        pulse.length = reader.header_seconds
        send(Heartbeat(0, pulse.length))
        samplers = [
            SAMPLERS[rule.rule](name, rule, request.clock, reader.frame_interval, send)
            for name, rule in request.rules.items()
        ]
        middle = _LastMiddle(request, pulse.length, open_reader)

        def wanted(start: float, end: float) -> bool:
            return middle.wants(start, end) or any(sampler.wants(start, end) for sampler in samplers)

        shown = None  # A picture is shown once the next one says for how long.
        for event in reader.read(wanted, rates):
            pulse.reached = event.seconds
            pulse()
            if isinstance(event, Picture):
                if shown:
                    middle.show(shown, event.seconds)
                    for sampler in samplers:
                        sampler.show(shown, event.seconds)
                shown = event
            else:
                for sampler in samplers:
                    sampler.hear(event.rate, event.samples)
        times, poolings = request.clock.times(reader.seconds), {}
        if shown:
            middle.last = shown
            for sampler in samplers:
                sampler.end_early(np.minimum(times, reader.seconds), reader.video.end - reader.zero, middle.picture_at)
                sampler.show(shown, reader.seconds)
        for sampler in samplers:
            if pooling := sampler.finish(shown, times):
                poolings[sampler.feature] = pooling
    damaged = np.zeros(len(times), bool)
    for start, end in reader.damage:
        damaged |= (times[:, 0] < end) & (times[:, 1] > start)
    if request.known and request.known.sha256 != source.sha256:
        raise VideoError("the file changed while it was being read; run again once it is complete")
    return Decoded(source, round(reader.seconds, 6), reader.has_audio, times, damaged, poolings)


def _refuse_if_too_long(stated_seconds: float, clock: Clock, open_reader: Callable[[], Reader]) -> None:
    """Headers can be false, so one that states too great a length is checked against the packets."""
    too_many_clips = (MOST_CLIPS + 1) * clock.clip_seconds if clock.ranges is None else MOST_SECONDS
    limit = min(too_many_clips, MOST_SECONDS)
    if stated_seconds > limit:
        with open_reader() as reader:
            if reader.runs_past(limit):
                clock.times(limit)  # raises if the clips are the cause
                raise VideoError(TOO_LONG)


class _LastMiddle:
    """Finds the frame in the middle of a short last clip, whose time is known only once the video has ended.

    The frames around the time that the header implies are kept on the way. If it is wrong, the file is read again.
    """

    def __init__(self, request: Request, stated_seconds: float, open_reader: Callable[[], Reader]) -> None:
        self.last: Picture | None = None
        self._open_reader = open_reader
        self._resizes = [rule.resize for rule in request.rules.values() if rule.rule == "midpoint"]
        self._kept: list[tuple[Picture, float]] = []  # each with the time until which it is shown
        self._windows: list[tuple[float, float]] = []
        if self._resizes:
            for clip in request.clock.overlapping(stated_seconds - _HEADER_ERROR_SECONDS, stated_seconds):
                start, end = request.clock.span(clip)
                if (start + end) / 2 > stated_seconds - _HEADER_ERROR_SECONDS:
                    guess = (start + stated_seconds) / 2
                    self._windows.append((guess - _HEADER_ERROR_SECONDS / 2, guess + _HEADER_ERROR_SECONDS / 2))

    def wants(self, start: float, end: float) -> bool:
        return any(start < high and end > low for low, high in self._windows)

    def show(self, picture: Picture, until: float) -> None:
        if self.wants(picture.seconds, until):
            self._kept.append((picture, until))

    def picture_at(self, seconds: float) -> Picture:
        """The last frame before `seconds`."""
        seconds -= INSTANT
        if self.last and self.last.seconds < seconds:
            return self.last
        if self.wants(seconds, seconds):
            for picture, until in self._kept:
                if seconds <= until:
                    return picture
        with self._open_reader() as reader:
            found = None
            for event in reader.read(lambda start, end: start < seconds <= end, rates=()):
                if isinstance(event, Picture):
                    if found and event.seconds >= seconds:
                        break
                    found = event
            assert found
            pixels = {resize: found.pixels(resize) for resize in self._resizes}
            return Picture(found.seconds, pixels.__getitem__)
