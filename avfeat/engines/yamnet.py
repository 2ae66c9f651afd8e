"""The `sounds` track, by YAMNet: overlapping events, each an AudioSet class with its probability.

OpenVINO runs the makers' TensorFlow Lite file as it is, so there is no torch network to convert.
"""

import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avfeat.backbones.sounds.classes import sound_events
from avfeat.cards import BackboneCard
from avfeat.engines.hardware import Hardware
from avfeat.engines.openvino import import_openvino
from avfeat.errors import AvfeatError
from avfeat.media.chunks import Samples
from avfeat.store import Event, Events

_RATE, _WINDOW = 16000, 15600  # samples
_HOP = 8000  # Windows overlap by about half, so that no short sound falls between two.
_NEIGHBOURS = 4  # rows on each side
_ROWS_PER_BLOCK = 1200  # become events at a time, so that memory does not grow with the video


class SoundsBuilder:
    """Row i describes the half second from i / 2, and is classified from a window centred on that."""

    def __init__(self, request: Any, classes: list[str]) -> None:
        self.request, self.classes = request, classes
        self.samples = np.zeros((_WINDOW - _HOP) // 2, np.float32)  # from the start of the next window
        self.rows: list[np.ndarray] = []
        self.rows_done = 0
        self.events: list[Event] = []
        self.heard_until = 0.0
        self.silence: np.ndarray | None = None

    def feed(self, chunk: Samples) -> None:
        self.heard_until = chunk.start + len(chunk.samples) / _RATE
        self._classify(np.nan_to_num(chunk.samples).clip(-1, 1))
        if len(self.rows) >= _ROWS_PER_BLOCK:
            self._make_events()

    def finish(self, seconds: float) -> Events:
        if self.heard_until:
            self._classify(np.zeros(_WINDOW - _HOP, np.float32))
            self.heard_until = min(self.heard_until, seconds)
            self._make_events()
        return Events([event for event in self.events if event.start < event.end])

    def _classify(self, samples: np.ndarray) -> None:
        self.samples = np.concatenate([self.samples, samples])
        while len(self.samples) >= _WINDOW:
            window, self.samples = self.samples[:_WINDOW], self.samples[_HOP:]
            if window.any():
                self.rows.append(self.request.infer([window])[0][0])
                continue
            if self.silence is None:
                self.silence = self.request.infer([window])[0][0]
            self.rows.append(self.silence)

    def _make_events(self) -> None:
        edges = (self.rows_done + np.arange(len(self.rows) + 1)) * _HOP / _RATE
        times = np.column_stack([edges[:-1], edges[1:]]).clip(max=self.heard_until)
        if self.rows:
            self.events += sound_events(times, _doubting_blips(np.stack(self.rows)), self.classes)
        self.rows_done, self.rows = self.rows_done + len(self.rows), []


def _doubting_blips(probabilities: np.ndarray) -> np.ndarray:
    """Lower each row half way to its neighbourhood's mean: a class that only one window hears is more often wrong.

    No row is raised, so that a loud sound does not spread into the quiet around it.
    """
    padded = np.pad(probabilities, ((_NEIGHBOURS, _NEIGHBOURS), (0, 0)))
    around = sliding_window_view(padded, 2 * _NEIGHBOURS + 1, axis=0).mean(axis=2)
    return (probabilities + np.minimum(probabilities, around)) / 2


class SoundsExtractor:
    def __init__(self, compiled: Any, classes: list[str]) -> None:
        self.compiled, self.classes = compiled, classes

    def start(self) -> SoundsBuilder:
        return SoundsBuilder(self.compiled.create_infer_request(), self.classes)


def load(card: BackboneCard, weights: Path, hardware: Hardware) -> SoundsExtractor:
    if not find_spec("openvino"):
        raise AvfeatError(f"{card.name} needs OpenVINO. Run `pip install openvino`, or extract panns in its place.")
    core = import_openvino().Core()
    config = {  # The network is too small to share among threads, so each video has one.
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": hardware.lanes,
        "INFERENCE_NUM_THREADS": hardware.lanes,
        "ENABLE_CPU_PINNING": False,
    }
    try:
        with zipfile.ZipFile(weights) as archive:  # The file is also a zip archive, of the classes' names.
            classes = archive.read(archive.namelist()[0]).decode().splitlines()
        model = core.read_model(weights)
        if (list(model.input().shape), list(model.output().shape)) != ([_WINDOW], [1, len(classes)]):
            raise ValueError("other shapes")
        return SoundsExtractor(core.compile_model(model, "CPU", config), classes)
    except (zipfile.BadZipFile, IndexError, ValueError, RuntimeError) as error:
        raise AvfeatError(
            f"{weights} is not a checkpoint for {card.name}. Expected a file like {card.weights.file}, named *.tflite."
        ) from error
