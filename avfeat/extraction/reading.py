"""One pass over a video, which feeds every chosen feature. It imports no torch."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from avfeat.errors import VideoError
from avfeat.extraction.chunking import AllSound, EveryFrame, Stills
from avfeat.extraction.hashing import open_source
from avfeat.extraction.last_clip import LastMiddle
from avfeat.extraction.messages import Decoded, Heartbeat, Message, Request
from avfeat.extraction.pooling import Pooling
from avfeat.extraction.sampling import ClipFrames, ClipSamples, FrameWindows, Sampler, Send, SoundWindows
from avfeat.media.clock import MOST_CLIPS, Clock
from avfeat.media.container import MOST_SECONDS
from avfeat.media.decoders import reader_class
from avfeat.media.reader import TOO_LONG, Picture, Reader
from avfeat.media.threads import Threads

SAMPLERS: dict[str, type[Sampler]] = {
    "midpoint": ClipFrames,
    "span": ClipFrames,
    "frame-windows": FrameWindows,
    "samples": ClipSamples,
    "sound-windows": SoundWindows,
    "frames": EveryFrame,
    "stills": Stills,
    "sound": AllSound,
}
_HEARTBEAT_SECONDS = 1.0


class _Pulse:
    """Sends a heartbeat now and then, however often it is called."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.reached = self.length = 0.0
        self._send, self._sent_at = send, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._sent_at > _HEARTBEAT_SECONDS:
            self._send(Heartbeat(self.reached, self.length))
            self._sent_at = time.monotonic()


def decode(
    request: Request, send: Callable[[Message], None], new_reader: Callable[..., Reader] | None = None
) -> Decoded:
    """`new_reader` takes the place of the reader that the request names."""
    pulse = _Pulse(send)
    with open_source(request.path, pulse) as opened:
        open_reader = partial(
            new_reader or reader_class(request.decoder),
            opened.path,
            Threads(request.cores, request.network_load),
            pulse,
            audio_track=request.audio_track if request.sound_rates else None,
            needs_picture=any(rule.modality == "picture" for rule in request.rules.values()),
            gpu=request.gpu,
        )
        with open_reader(file=opened.file) as reader:
            _refuse_if_too_long(reader.stated_seconds, request.clock, open_reader)
            pulse.length = reader.header_seconds
            send(Heartbeat(0, pulse.length))
            poolings = _sample(request, reader, LastMiddle(request, pulse.length, open_reader), pulse, send)
        source = opened.fingerprint()
    if request.known and request.known.sha256 != source.sha256:
        raise VideoError("the file changed while it was being read; run again once it is complete")
    times = request.clock.times(reader.seconds)
    damaged = np.zeros(len(times), bool)
    for start, end in reader.damage:
        damaged |= (times[:, 0] < end) & (times[:, 1] > start)
    return Decoded(source, round(reader.seconds, 6), reader.has_audio, times, damaged, poolings)


def _sample(request: Request, reader: Reader, middle: LastMiddle, pulse: _Pulse, send: Send) -> dict[str, Pooling]:
    """Read the whole video, and let each feature's sampler send what it needs."""
    samplers = [
        SAMPLERS[rule.rule](name, rule, request.clock, reader.frame_interval, send)
        for name, rule in request.rules.items()
    ]

    def wanted(start: float, end: float) -> bool:
        return middle.wants(start, end) or any(sampler.wants(start, end) for sampler in samplers)

    shown = None  # A picture is shown once the next one says for how long.
    for event in reader.read(wanted, request.sound_rates):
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
    times = request.clock.times(reader.seconds)
    if shown:
        middle.last = shown
        for sampler in samplers:
            sampler.end_early(np.minimum(times, reader.seconds), reader.video.end - reader.zero, middle.picture_at)
            sampler.show(shown, reader.seconds)
    return {sampler.feature: pooling for sampler in samplers if (pooling := sampler.finish(shown, times))}


def _refuse_if_too_long(stated_seconds: float, clock: Clock, open_reader: Callable[[], Reader]) -> None:
    """Headers can be false, so one that states too great a length is checked against the packets."""
    too_many_clips = (MOST_CLIPS + 1) * clock.clip_seconds if clock.ranges is None else MOST_SECONDS
    limit = min(too_many_clips, MOST_SECONDS)
    if stated_seconds > limit:
        with open_reader() as reader:
            if reader.runs_past(limit):
                clock.times(limit)  # raises if the clips are the cause
                raise VideoError(TOO_LONG)
