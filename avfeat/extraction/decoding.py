"""What a decoder process does: one pass over a video feeds every chosen backbone. It imports no torch."""

import hashlib
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.extraction.messages import Beat, Decoded, Failed, Message, Piece, Request
from avfeat.extraction.sampling import SAMPLERS
from avfeat.media.decoders import reader_class
from avfeat.media.reader import Picture
from avfeat.media.threads import Threads
from avfeat.store.records import Source

_BEAT_SECONDS = 1.0


def decode(request: Request, send: Callable[[Message], None]) -> Decoded:
    path, stat = request.path, request.path.stat()
    reached, length, last_beat = 0.0, 0.0, time.monotonic()

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _BEAT_SECONDS:
            send(Beat(reached, length))
            last_beat = time.monotonic()

    def send_piece(feature: str, data: np.ndarray, cuts: list[int]) -> None:
        send(Piece(feature, data, cuts))

    with reader_class(request.decoder)(path, Threads(request.cores, request.network_load), beat) as reader:
        length = reader.header_seconds
        send(Beat(0, length))
        samplers = {
            name: SAMPLERS[rule.rule](rule, request.clock, reader.frame_interval, partial(send_piece, name))
            for name, rule in request.rules.items()
        }
        rates = {rule.rate for rule in request.rules.values() if rule.modality == "sound"}
        shown = None
        for event in reader.read(lambda start, end: any(s.wants(start, end) for s in samplers.values()), rates):
            reached = event.seconds
            beat()
            for sampler in samplers.values():
                if not isinstance(event, Picture):
                    sampler.hear(event.rate, event.samples)
                elif shown:
                    sampler.show(shown, event.seconds)
            shown = event if isinstance(event, Picture) else shown
        assert shown
        times = request.clock.times(reader.seconds)
        poolings = {}
        for name, sampler in samplers.items():
            sampler.show(shown, reader.seconds)
            poolings[name] = sampler.finish(shown, times)
    damaged = np.zeros(len(times), bool)
    for start, end in reader.damage:
        damaged |= (times[:, 0] < end) & (times[:, 1] > start)
    source = Source(str(path), stat.st_size, stat.st_mtime_ns, _sha256(path, beat))
    if not source.looks_unchanged(path):
        raise VideoError("the file changed while it was being read; run again once it is complete")
    return Decoded(source, round(reader.seconds, 6), reader.has_audio, times, damaged, poolings)


def _sha256(path: Path, beat: Callable[[], None]) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
            beat()
    return digest.hexdigest()


def serve() -> None:
    """Answer requests from stdin on stdout, and leave at once when the parent does."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not enter the stream of messages.
    av.logging.set_level(av.logging.PANIC)  # prints nothing, but lets damage be counted
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    def send(message: Message) -> None:
        try:
            pickle.dump(message, out, protocol=5)
            out.flush()
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            send(decode(requests.get(), send))
        except VideoError as error:
            send(Failed(str(error)))
        except (OSError, av.FFmpegError) as error:
            send(Failed(f"cannot read the file: {error.strerror}"))
        except Exception as error:
            send(Failed("".join(traceback.format_exception_only(error)).strip()))


if __name__ == "__main__":
    serve()
