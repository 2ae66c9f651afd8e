"""Compiled graphs on disk.

A file holds OpenVINO's own bytes, then the graph's precision in 8 characters, then a 16-byte XXH3 checksum of both.
OpenVINO would run damaged weights without complaint, so the checksum is compared at every load.
"""

import hashlib
import io
import mmap
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from avfeat.engines.openvino import core, import_openvino
from avfeat.files import cache_dir, replacing, sweep

_PRECISION_BYTES, _CHECKSUM_BYTES = 8, 16


@dataclass(frozen=True)
class LoadedGraph:
    compiled: Any
    precision: str
    memory: object  # The graph's constants point into it, so keep it for as long as the graph.


def graph_path(feature: str, key: str) -> Path:
    return cache_dir() / "graphs" / f"{feature.partition(':')[0]}-{key}.graph"


class _ToFile(io.BytesIO):
    """OpenVINO exports only to a BytesIO. This one passes everything on to a file, so that no copy is held."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file

    def write(self, data: Any) -> int:
        return self._file.write(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()


def save_graph(path: Path, compiled: Any, precision: str = "fp32") -> None:
    with replacing(path, sync=False) as temporary, temporary.open("w+b") as file:
        compiled.export_model(_ToFile(file))
        file.seek(0, io.SEEK_END)
        file.write(precision.encode().ljust(_PRECISION_BYTES))
        file.seek(0)
        checksum = hashlib.file_digest(file, xxhash.xxh3_128)  # type: ignore[arg-type]
        file.write(checksum.digest())
    sweep(path.parent)


def load_graph(path: Path, config: dict[str, Any]) -> LoadedGraph | None:
    """None if the file is absent or damaged."""
    if not (mapped := _map_if_whole(path)):
        return None
    size = len(mapped) - _PRECISION_BYTES - _CHECKSUM_BYTES
    tensor = import_openvino().Tensor(np.frombuffer(mapped, np.uint8, size), shared_memory=True)
    try:
        compiled = core().import_model(tensor, "CPU", config)
    except RuntimeError:
        return None
    precision = mapped[size:-_CHECKSUM_BYTES].decode().strip()
    if sys.platform == "linux":  # OpenVINO has repacked nearly all the weights, and need not hold them twice.
        mapped.madvise(mmap.MADV_DONTNEED)
    return LoadedGraph(compiled, precision, memory=(mapped, tensor))


def damaged_graphs() -> list[Path]:
    return [path for path in sorted(cache_dir().glob("graphs/[!.]*.graph")) if not _map_if_whole(path)]


def _map_if_whole(path: Path) -> mmap.mmap | None:
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except (OSError, ValueError):  # absent or empty
        return None
    checksum = xxhash.xxh3_128_digest(memoryview(mapped)[:-_CHECKSUM_BYTES])
    return mapped if checksum == mapped[-_CHECKSUM_BYTES:] else None
