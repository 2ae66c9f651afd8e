"""The CPU engine: a network converted once for OpenVINO, rewritten, and kept on disk. Running it imports no torch."""

import gc
import io
import mmap
import queue
import sys
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of, sha256, sweep, write_bytes
from avfeat.observer import note

LEAST_COSINE = 0.9999
_IMPORTING = threading.Lock()


class ConversionError(Exception):
    """The network does not convert, or its graph disagrees with torch."""


def import_openvino() -> Any:
    """OpenVINO reports usage as it is imported and as it converts, unless it cannot import its telemetry package."""
    with _IMPORTING:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

    return openvino


@cache
def _core() -> Any:
    return import_openvino().Core()


class OpenVinoEngine:
    def __init__(self, compiled: Any, shape: tuple[int, ...], lanes: int, mapped: object = None) -> None:
        self.batch, self._fixed = shape[0], -1 not in shape
        self._mapped = mapped  # The graph's constants point into it.
        self._requests: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(lanes):
            self._requests.put(compiled.create_infer_request())

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        batch = np.stack([*inputs, *[inputs[-1]] * (self.batch - len(inputs)) * self._fixed])
        request = self._requests.get()
        try:
            return request.infer([batch], share_inputs=True)[0][: len(inputs)]
        finally:
            self._requests.put(request)


class Graph:
    """One network at one input shape, for this kind of processor."""

    def __init__(
        self, card: BackboneCard, checkpoint: Checkpoint, shape: tuple[int, ...], lanes: int, cores: int
    ) -> None:
        self.card, self.checkpoint, self.shape, self.lanes = card, checkpoint, shape, lanes
        self.config = {
            "INFERENCE_PRECISION_HINT": "f32",  # Left alone, OpenVINO picks bf16 or fp16 on some processors.
            "NUM_STREAMS": lanes,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # The decoders share these cores.
        }
        machine = [_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        key = key_of(
            checkpoint.sha256, card.options, card.input, shape, import_openvino().__version__, machine, _code(card)
        )
        self.path = cache_dir() / "graphs" / f"{card.name.partition(':')[0]}-{key}.blob"

    def load(self) -> OpenVinoEngine | None:
        try:
            with self.path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            tensor = import_openvino().Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
            compiled = _core().import_model(tensor, "CPU", self.config)
            if sys.platform == "linux":  # OpenVINO has repacked nearly all the weights, and need not hold them twice.
                mapped.madvise(mmap.MADV_DONTNEED)
            return OpenVinoEngine(compiled, self.shape, self.lanes, (mapped, tensor))
        except (OSError, ValueError, RuntimeError):  # absent or damaged, so it is made again
            return None

    def convert(self) -> OpenVinoEngine:
        import torch

        from avfeat.engines.rewrites import rewrite  # after `import_openvino` has run

        network = self.card.module().build(self.card, self.checkpoint.path)
        note(f"Converting {self.card.name} for this processor, once")
        example, varies = self._example(), -1 in self.shape
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                expected = network(torch.from_numpy(example)).numpy().ravel()
                model = import_openvino().convert_model(
                    network, example_input=torch.from_numpy(example), input=[[-1, *self.shape[1:]]]
                )
            del network  # Each stage holds its own copy of the weights.
            if not varies:
                model.reshape(list(self.shape))
                rewrite(model)
            gc.collect()
            compiled = _core().compile_model(model, "CPU", self.config)
            del model
            engine = OpenVinoEngine(compiled, self.shape, self.lanes)
            found = engine.run(list(example)).ravel()
        except Exception as error:  # The converter has no one type of error.
            raise ConversionError(str(error).strip().splitlines()[-1]) from error
        if not found @ expected >= LEAST_COSINE * np.linalg.norm(found) * np.linalg.norm(expected):
            raise ConversionError("its results differ from torch's")
        try:
            compiled.export_model(blob := io.BytesIO())
            write_bytes(self.path, blob.getbuffer())
            sweep(self.path.parent)
        except AvfeatError as error:
            note(f"The graph is not kept. {error}")
        return engine

    def _example(self) -> np.ndarray:
        random, rule = np.random.default_rng(0), self.card.input
        shape = [1, *(2 * rule.rate if size < 0 else size for size in self.shape[1:])]
        return (
            random.integers(256, size=shape, dtype=np.uint8)
            if rule.modality == "picture"
            else random.normal(0, 0.1, shape).astype(np.float32)
        )


def _code(card: BackboneCard) -> list[str]:
    """Hashes of the source that shapes a graph, so that no edit or upgrade can leave a stale one in use."""
    here, spec = Path(__file__).parent, None if card.builder.endswith(".py") else find_spec(card.builder)
    builder = Path(spec.origin if spec and spec.origin else card.builder)
    passes = [here / f"{name}.py" for name in ("rewrites", "convolutions", "nodes", "winograd")]
    return [sha256(path) for path in (builder, *passes, here.parent / "backbones/layers.py")]
