"""Voice detection, by the Silero network that comes with faster-whisper. It needs no download."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

RATE = 16000
_STEP = 512  # samples per probability: 32 ms. The lengths below are in these steps.
_MIN_PAUSE, _MIN_SPEECH = 5, 3
_MAX_SPEECH = 875  # 28 s, so that a span and its margins fit one of Whisper's windows
_BEGINS, _GOES_ON = 0.5, 0.35  # the probabilities that Silero's makers suggest
# Barks and sneezes pass those but seldom this, so a span counts only if it or a near neighbour does.
_CERTAIN, _NEAR = 0.9, 40
_QUIET_PEAK, _MAX_GAIN = 0.3, 30.0


class Span(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def speech_spans(samples: np.ndarray, offset: float = 0.0) -> list[Span]:
    """When someone speaks, in mono sound at 16 kHz whose first sample is at `offset` seconds."""
    if not samples.any():
        return []
    no_onnx_telemetry()
    from faster_whisper.vad import get_vad_model

    probabilities = get_vad_model()(np.pad(louder(samples), (0, -len(samples) % _STEP))).ravel()
    runs = [
        part
        for first, stop in _runs(probabilities)
        if stop - first >= _MIN_SPEECH and probabilities[max(first - _NEAR, 0) : stop + _NEAR].max() >= _CERTAIN
        for part in _divide(probabilities, first, stop)
    ]
    return [
        Span(offset + first * _STEP / RATE, offset + min(stop * _STEP, len(samples)) / RATE) for first, stop in runs
    ]


def _runs(probabilities: np.ndarray) -> list[list[int]]:
    """[first, stop) of each stretch of speech, which goes on across the shortest pauses."""
    runs: list[list[int]] = []
    for step in np.flatnonzero(probabilities >= _GOES_ON).tolist():
        if runs and step - runs[-1][1] < _MIN_PAUSE:
            runs[-1][1] = step + 1
        elif probabilities[step] >= _BEGINS:
            runs.append([step, step + 1])
    return runs


def _divide(probabilities: np.ndarray, first: int, stop: int) -> Iterator[tuple[int, int]]:
    """Split unbroken speech where it is least like speech."""
    while stop - first > _MAX_SPEECH:
        earliest = first + _MAX_SPEECH // 2
        split = earliest + int(probabilities[earliest : first + _MAX_SPEECH].argmin())
        yield first, split
        first = split
    yield first, stop


def louder(samples: np.ndarray) -> np.ndarray:
    """Both networks miss words in a very quiet recording."""
    peak = max(float(np.abs(samples).max(initial=0)), _QUIET_PEAK / _MAX_GAIN)
    return samples * np.float32(max(_QUIET_PEAK / peak, 1))


def no_onnx_telemetry() -> None:
    """ONNX Runtime reports usage to its makers, unless this is set before it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that had already started it
