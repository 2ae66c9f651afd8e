"""Which engine runs a network."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.engines.graphs import Graph
from avfeat.engines.hardware import Hardware, release_memory
from avfeat.engines.openvino import ConversionError, has_openvino
from avfeat.observer import note


class Engine(Protocol):
    batch: int  # the most inputs that `run` takes
    precision: str  # fp32, or bf16 or fp16 if any layer computes in that

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Outputs for inputs of one shape. Up to `Hardware.lanes` threads call this at once."""


def load_engine(card: BackboneCard, checkpoint: Checkpoint, hardware: Hardware, clip_seconds: float | None) -> Engine:
    return load_engines({card.name: (card, checkpoint)}, hardware, clip_seconds)[card.name]


def load_engines(
    networks: Mapping[str, tuple[BackboneCard, Checkpoint]], hardware: Hardware, clip_seconds: float | None
) -> dict[str, Engine]:
    """An engine for each network. `clip_seconds` is None where a dataset has its own ranges."""
    shapes = {name: hardware.batch_shape(card, clip_seconds) for name, (card, _) in networks.items()}
    if not hardware.is_cpu or not has_openvino():
        return {name: _torch_engine(*networks[name], shapes[name], hardware) for name in networks}
    graphs = {name: Graph(*networks[name], shapes[name], hardware) for name in networks}
    missing = [name for name, graph in graphs.items() if not graph.path.exists()]
    engines: dict[str, Engine] = {}
    for name in missing:
        engines[name] = _convert(graphs[name])
        if graphs[name].path.exists() and len(graphs) > 1:
            # Converting takes far more memory than running, so each graph waits on disk until all are made.
            del engines[name]
            release_memory()
    on_disk = [name for name in graphs if name not in engines]
    # A graph takes twice its size while it loads, and after converting, torch takes memory too.
    with ThreadPoolExecutor(1 if missing else hardware.lanes) as lanes:
        loaded = list(lanes.map(lambda name: graphs[name].load(), on_disk))
    for name, engine in zip(on_disk, loaded, strict=True):
        engines[name] = engine or _convert(graphs[name])  # Its file was damaged.
    return engines


def _convert(graph: Graph) -> Engine:
    try:
        return graph.convert()
    except ConversionError as error:
        note(f"OpenVINO cannot run {graph.card.name} ({error}), so it runs in eager torch, which is slower.")
    return _torch_engine(graph.card, graph.checkpoint, graph.shape, graph.hardware)


def _torch_engine(card: BackboneCard, checkpoint: Checkpoint, shape: tuple[int, ...], hardware: Hardware) -> Engine:
    import torch

    from avfeat.engines.cuda import CudaEngine
    from avfeat.engines.eager import EagerEngine

    network, device = card.module().build(card, checkpoint.path), hardware.devices[0]
    if not hardware.is_cuda:
        return EagerEngine(network, batch=shape[0], device=device)
    precision = "fp32" if hardware.precision == "fp32" else "fp16"
    engine = CudaEngine(network, batch=shape[0], device=device, precision=precision)
    if hardware.cuda_graphs and card.cuda_graph and -1 not in shape:
        engine.record(shape, torch.uint8 if card.input.modality == "picture" else torch.float32)
    return engine
