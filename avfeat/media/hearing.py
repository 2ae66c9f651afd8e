"""Telling whether a store of format version 1 holds the wrong sound for a file.

Version 1 took the plain mean of the main audio track's channels. That is silence where the microphone is on another
track, or where one channel's polarity is reversed.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from avfeat.media.reader import Reader
from avfeat.media.selection import main_stream
from avfeat.media.sound import Soundtrack
from avfeat.media.streams import AudioDecoder

_RATE = 16_000
_AUDIBLE = 1e-3  # RMS; -60 dB
_ENOUGH_SECONDS = 20  # of audible sound, to judge a track's wiring by


def sound_was_missed(path: Path) -> bool:
    """Whether the file has sound that version 1 did not hear. Raises VideoError if it cannot be read."""
    with Reader(path, needs_picture=False) as reader:
        main = main_stream(reader.audio[0].container, "audio") if reader.audio else None
        for decoder in reader.audio:
            if decoder.stream.index == main.index:  # type: ignore[union-attr]
                if _cancels(decoder):
                    return True
            elif any(_rms(second) > _AUDIBLE for second in _seconds(decoder, Soundtrack([_RATE]))):
                return True
    return False


def _cancels(decoder: AudioDecoder) -> bool:
    if decoder.stream.codec_context.layout.nb_channels < 2:
        return False
    track, audible = Soundtrack([_RATE]), 0
    for second in _seconds(decoder, track):
        if _rms(second) > _AUDIBLE:
            audible += 1
            if track.flipped or audible >= _ENOUGH_SECONDS:
                return track.flipped
    return False


def _seconds(decoder: AudioDecoder, track: Soundtrack) -> Iterator[np.ndarray]:
    start = decoder.first[0] if decoder.first else 0.0
    return (samples for _, samples in track.blocks((seconds - start, frame) for seconds, frame in decoder))


def _rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(samples**2)))
