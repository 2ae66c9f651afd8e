"""Running a converted network with OpenVINO. It imports no torch."""

import platform
import queue
import sys
import threading
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

_CONVERTER = "openvino.tools.ovc"
_IMPORTING = threading.Lock()


class ConversionError(Exception):
    """The network does not convert, or its graph disagrees with torch."""


def has_openvino() -> bool:
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    return find_spec("openvino") is not None and not is_apple_silicon


def import_openvino() -> Any:
    """OpenVINO reports usage as it is imported and as it converts, unless it cannot import its telemetry package."""
    with _IMPORTING:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        if "openvino" not in sys.modules:
            # It would also import its converter, which takes as long again and which a saved graph never needs.
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]
            try:
                import_module("openvino").convert_model = _convert_model  # type: ignore[attr-defined]
            finally:
                del sys.modules[_CONVERTER]
    return import_module("openvino")


def _convert_model(*args: Any, **options: Any) -> Any:
    return import_module(_CONVERTER).convert_model(*args, **options)


@cache
def core() -> Any:
    return import_openvino().Core()


def processor() -> list[Any]:
    """What a compiled graph depends on: the processor's name and abilities, and OpenVINO's version."""
    facts = [core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return [*facts, import_openvino().__version__]


def has_bf16() -> bool:
    """Whether the processor multiplies in bf16 itself, as those with AVX-512 bf16 or AMX do."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def configuration(lanes: int, cores: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "f32",  # Only the layers that the graph itself puts in bf16 run in it.
        "NUM_STREAMS": lanes,
        "INFERENCE_NUM_THREADS": cores,
        "ENABLE_CPU_PINNING": False,  # The decoders share these cores.
    }


class OpenVinoEngine:
    def __init__(
        self, compiled: Any, shape: tuple[int, ...], lanes: int, precision: str, keep_alive: object = None
    ) -> None:
        """`shape` is a batch's, with -1 where it varies. `keep_alive` is memory that the graph's constants lie in."""
        self.compiled, self.batch, self.precision = compiled, shape[0], precision
        self._is_fixed, self._keep_alive = -1 not in shape, keep_alive
        self._requests: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(lanes):
            self._requests.put(compiled.create_infer_request())

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        padding = [inputs[-1]] * (self.batch - len(inputs)) if self._is_fixed else []
        batch = inputs[0][None] if self.batch == 1 else np.stack([*inputs, *padding])
        request = self._requests.get()
        try:
            return request.infer([batch], share_inputs=True)[0][: len(inputs)]
        finally:
            self._requests.put(request)
