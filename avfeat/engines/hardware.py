"""What a run computes on, and the sizes of work that suit it."""

import ctypes
import platform
from dataclasses import dataclass

from avfeat.cards import BackboneCard

_GFLOP_PER_CORE_SECOND = 110
_CARDS_CLIP_SECONDS = 2  # what cards' batch sizes and costs assume
_LONG_RANGE_SECONDS = 4  # assumed for a dataset's own ranges
_GPU_LANES = 3  # One computes while the others copy their batches in or out.


@dataclass(frozen=True)
class Hardware:
    devices: list[str]  # Networks run on the first. Each further GPU gets a process of its own.
    cores: int
    precision: str = "auto"  # or "fp32"
    cuda_graphs: bool = False  # Replay the networks whose cards allow it? Only for a process with the GPU to itself.

    @property
    def is_cpu(self) -> bool:
        return self.devices[0] == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.devices[0].startswith("cuda")

    @property
    def lanes(self) -> int:
        """Batches in progress at once. On a CPU, a few threads each waste less than all threads on one."""
        return min(self.cores, max(2, self.cores // 4)) if self.is_cpu else _GPU_LANES

    def load(self, card: BackboneCard, clip_seconds: float) -> float:
        """Roughly the core-seconds that a network takes per second of video."""
        if not self.is_cpu:
            return 0.0
        rule = card.input
        if rule.rule == "frame-windows":
            inputs_per_second = rule.rate / rule.frames
        elif rule.rule == "sound-windows":
            inputs_per_second = rule.rate / rule.samples
        else:
            inputs_per_second = 1 / clip_seconds
        return card.gflop * inputs_per_second / _GFLOP_PER_CORE_SECOND

    def batch_shape(self, card: BackboneCard, clip_seconds: float | None) -> tuple[int, ...]:
        """A full batch's shape. `clip_seconds` is None where a dataset has its own ranges."""
        batch = card.cuda_batch if self.is_cuda else card.cpu_batch
        if card.input.rule == "samples":
            longer = max((clip_seconds or _LONG_RANGE_SECONDS) / _CARDS_CLIP_SECONDS, 1)
            batch = max(int(batch / longer), 1)
        return batch, *input_shape(card, clip_seconds)


def input_shape(card: BackboneCard, clip_seconds: float | None) -> tuple[int, ...]:
    """One input's shape; -1 where a dataset's own ranges make it vary."""
    rule = card.input
    if rule.modality == "picture":
        return rule.frames, rule.crop, rule.crop, 3
    if rule.rule == "sound-windows":
        return (rule.samples,)
    if clip_seconds is None:
        return (-1,)
    return (max(round(clip_seconds * rule.rate), rule.samples),)


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep a converted network's worth of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
