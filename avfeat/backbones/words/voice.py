"""Voice detection, by the Silero network that comes with faster-whisper. It needs no download."""

import os
from typing import NamedTuple

import numpy as np

RATE = 16000
MAX_SPAN_SECONDS = 28  # With its margins, a span fits one of Whisper's windows.
_MIN_PAUSE_MS, _MIN_SPEECH_MS = 150, 90
_QUIET_PEAK, _MAX_GAIN = 0.3, 30.0


class Span(NamedTuple):
    start: float
    end: float


def speech_spans(samples: np.ndarray, offset: float = 0.0) -> list[Span]:
    """When someone speaks, in mono sound at 16 kHz whose first sample is at `offset` seconds."""
    peak = float(np.abs(samples).max(initial=0))
    if peak == 0:
        return []
    no_onnx_telemetry()
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    options = VadOptions(
        min_speech_duration_ms=_MIN_SPEECH_MS,
        max_speech_duration_s=MAX_SPAN_SECONDS,
        min_silence_duration_ms=_MIN_PAUSE_MS,
        speech_pad_ms=0,
    )
    found = get_speech_timestamps(louder(samples), options)
    return [Span(offset + span["start"] / RATE, offset + span["end"] / RATE) for span in found]


def louder(samples: np.ndarray) -> np.ndarray:
    """Both networks miss words in a very quiet recording."""
    peak = max(float(np.abs(samples).max(initial=0)), _QUIET_PEAK / _MAX_GAIN)
    return samples * np.float32(max(_QUIET_PEAK / peak, 1))


def no_onnx_telemetry() -> None:
    """ONNX Runtime reports usage to its makers, unless this is set before it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that had already started it
