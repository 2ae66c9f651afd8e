"""Which engine runs a network."""

import gc
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.engines.openvino import ConversionError, Graph
from avfeat.observer import note

_GFLOP_A_CORE_SECOND = 110
_GFLOP_WORTH_CONVERTING = 2000  # Less work than this ends sooner in eager torch than converting would.


class Engine(Protocol):
    batch: int  # the most inputs that `run` takes

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Outputs for inputs of one shape. Up to `Hardware.lanes` threads call this at once."""


@dataclass(frozen=True)
class Hardware:
    devices: list[str]
    cores: int

    @property
    def lanes(self) -> int:
        """Batches in progress at once. On a CPU, a few threads each waste less than all threads on one."""
        if self.devices == ["cpu"]:
            return min(self.cores, max(2, self.cores // 4))
        return 2 * len(self.devices)

    def load(self, card: BackboneCard, clip_seconds: float) -> float:
        """Roughly the core-seconds that a network takes a second of video."""
        return _gflop(card, clip_seconds, 1) / _GFLOP_A_CORE_SECOND if self.devices == ["cpu"] else 0.0


def has_openvino() -> bool:
    return find_spec("openvino") is not None and not (sys.platform == "darwin" and platform.machine() == "arm64")


def input_shape(card: BackboneCard, clip_seconds: float | None) -> tuple[int, ...]:
    """One input's shape; -1 where a dataset's own ranges make it vary."""
    rule = card.input
    if rule.modality == "picture":
        return rule.frames, rule.crop, rule.crop, 3
    if rule.rule == "sound-windows":
        return (rule.samples,)
    return (max(round(clip_seconds * rule.rate), rule.samples) if clip_seconds else -1,)


def load_engines(
    networks: Mapping[str, tuple[BackboneCard, Checkpoint]],
    hardware: Hardware,
    clip_seconds: float | None,
    job_seconds: Callable[[], float],
) -> dict[str, Engine]:
    """Converting takes far more memory than running, so it comes first, and each graph then waits on disk."""
    heaviest_first = sorted(networks, key=lambda name: -hardware.load(networks[name][0], clip_seconds or 2))
    jobs = {name: (*networks[name], hardware, clip_seconds) for name in heaviest_first}
    engines = {}
    for name, job in jobs.items():
        if (graph := _graph(*job)) and not graph.path.exists():
            engines[name] = new_engine(*job, job_seconds)
            if graph.path.exists():
                del engines[name]
                gc.collect()
    rest = [name for name in jobs if name not in engines]
    with ThreadPoolExecutor(hardware.lanes) as lanes:
        saved = list(lanes.map(lambda name: saved_engine(*jobs[name]), rest))
    return engines | {name: own or new_engine(*jobs[name], job_seconds) for name, own in zip(rest, saved, strict=True)}


def saved_engine(
    card: BackboneCard, checkpoint: Checkpoint, hardware: Hardware, clip_seconds: float | None
) -> Engine | None:
    """The engine for a graph that is already on disk. Several may be loaded at once."""
    graph = _graph(card, checkpoint, hardware, clip_seconds)
    return graph.load() if graph else None


def new_engine(
    card: BackboneCard,
    checkpoint: Checkpoint,
    hardware: Hardware,
    clip_seconds: float | None,
    job_seconds: Callable[[], float],
) -> Engine:
    """On a CPU, convert the network if that pays within this job, or as the last step of installing its weights."""
    if graph := _graph(card, checkpoint, hardware, clip_seconds):
        try:
            if checkpoint.just_downloaded or _gflop(card, clip_seconds or 2, job_seconds()) > _GFLOP_WORTH_CONVERTING:
                return graph.convert()
            if input_shape(card, clip_seconds) == input_shape(card, 2):  # the shape that `weights` converts
                note(
                    f"This job is too short to convert {card.name} for. Run `avfeat weights` once with the same "
                    "features and --weights, and short jobs will start several times sooner."
                )
        except ConversionError as error:
            note(f"OpenVINO cannot run {card.name} ({error}), so it runs in eager torch, which is slower.")
    from avfeat.engines.eager import CudaEngine, EagerEngine

    network, batch = card.module().build(card, checkpoint.path), _batch(card, hardware, clip_seconds)
    if hardware.devices[0].startswith("cuda"):
        return CudaEngine(network, batch, hardware.devices)
    return EagerEngine(network, batch, hardware.devices[0])


def _graph(card: BackboneCard, checkpoint: Checkpoint, hardware: Hardware, clip_seconds: float | None) -> Graph | None:
    if hardware.devices != ["cpu"] or not has_openvino():
        return None
    shape = _batch(card, hardware, clip_seconds), *input_shape(card, clip_seconds)
    return Graph(card, checkpoint, shape, hardware.lanes, hardware.cores)


def _batch(card: BackboneCard, hardware: Hardware, clip_seconds: float | None) -> int:
    batch = card.cuda_batch if hardware.devices[0].startswith("cuda") else card.cpu_batch
    longer = max((clip_seconds or 4) / 2, 1) if card.input.rule == "samples" else 1  # Cards assume clips of 2 s.
    return max(int(batch / longer), 1)


def _gflop(card: BackboneCard, clip_seconds: float, seconds: float) -> float:
    rule = card.input
    each = {"frame-windows": rule.frames, "sound-windows": rule.samples}
    return card.gflop * seconds * (rule.rate / each[rule.rule] if rule.rule in each else 1 / clip_seconds)
