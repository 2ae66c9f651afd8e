"""Running a detector over videos of any length, in batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avfeat.learning.batched_weights import has_known_layers
from avfeat.learning.examples import Example, collate
from avfeat.networks.clips import Clips

BATCH_CLIPS = {"cpu": 768, "mps": 4096, "cuda": 16384}  # padded clips in a batch
_MOST_PADDING = 0.08  # of a full batch
POOL_CLIPS = 16384  # clips read ahead, so that videos of similar length can be batched together


@dataclass(frozen=True)
class Detector:
    """A network, and the tensors that its method keeps beside it."""

    network: Any
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    @cached_property
    def masks_padding(self) -> bool:
        """A user's layers may read padding, as a bidirectional GRU does, so they get one video at a time."""
        return has_known_layers(self.network)


@dataclass(frozen=True)
class BatchPrediction:
    logits: Tensor  # (videos, clips)
    unadapted: Tensor | None = None  # the logits before adaptation, if there was any
    reverted: Tensor | None = None  # (videos,) bool: adaptation went wrong, so `logits` are the unadapted ones
    video_logits: Tensor | None = None  # (videos,): how surely each video shows the detector's topic


@dataclass(frozen=True)
class Prediction:
    """For one video, or one window of it."""

    logits: np.ndarray
    unadapted: np.ndarray
    adapted: bool  # adaptation was tried
    reverted: bool  # it went wrong in at least one window, which kept its unadapted scores
    video_logit: float

    @classmethod
    def joining(cls, parts: Sequence["Prediction"], logits: np.ndarray, unadapted: np.ndarray) -> "Prediction":
        return cls(
            logits=logits,
            unadapted=unadapted,
            adapted=any(part.adapted for part in parts),
            reverted=any(part.reverted for part in parts),
            video_logit=max(part.video_logit for part in parts),
        )

    @classmethod
    def mean(cls, parts: Sequence["Prediction"]) -> "Prediction":
        logits, unadapted = np.mean([[part.logits, part.unadapted] for part in parts], axis=0)
        return cls.joining(parts, logits, unadapted)


@torch.no_grad()
def in_windows(
    predict: Callable[[Clips], BatchPrediction], videos: Sequence[Example], size: int, device: str, batched: bool
) -> list[Prediction]:
    """Cut videos into windows of `size` clips that overlap by a quarter, score them, and join the results."""
    starts = [_starts(len(video), size) for video in videos]
    windows = [video.window(start, size) for video, own in zip(videos, starts, strict=True) for start in own]
    found: dict[int, Prediction] = {}
    for batch in _batches(windows, BATCH_CLIPS[device.partition(":")[0]] if batched else 1):
        members = [windows[number] for number in batch]
        clips, _ = collate(members, device)
        found.update(zip(batch, _unbatched(predict(clips), members), strict=True))
    in_order = (found[number] for number in range(len(windows)))
    return [_joined({start: next(in_order) for start in own}) for own in starts]


def pools[T](videos: Iterable[T], clips_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Consecutive groups of videos, each small enough to hold in memory."""
    pool: list[T] = []
    held = 0
    for video in videos:
        if pool and held + clips_of(video) > POOL_CLIPS:
            yield pool
            pool, held = [], 0
        pool.append(video)
        held += clips_of(video)
    if pool:
        yield pool


def _unbatched(batch: BatchPrediction, windows: Sequence[Example]) -> Iterator[Prediction]:
    logits = batch.logits.cpu().numpy()
    unadapted = logits if batch.unadapted is None else batch.unadapted.cpu().numpy()
    reverted = [False] * len(windows) if batch.reverted is None else batch.reverted.tolist()
    video_logits = [0.0] * len(windows) if batch.video_logits is None else batch.video_logits.tolist()
    for row, window in enumerate(windows):
        yield Prediction(
            logits=logits[row, : len(window)],
            unadapted=unadapted[row, : len(window)],
            adapted=batch.unadapted is not None,
            reverted=reverted[row],
            video_logit=video_logits[row],
        )


def _joined(windows: Mapping[int, Prediction]) -> Prediction:
    """Windows by their first clip. Where they overlap, each counts more toward its own middle."""
    size = len(windows[0].logits)
    weight = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1))
    logits, unadapted, total = np.zeros((3, max(windows) + size))
    for start, window in windows.items():
        logits[start : start + size] += weight * window.logits
        unadapted[start : start + size] += weight * window.unadapted
        total[start : start + size] += weight
    return Prediction.joining(list(windows.values()), logits / total, unadapted / total)


def _starts(clips: int, size: int) -> list[int]:
    return [*range(0, clips - size, size * 3 // 4), max(clips - size, 0)]


def _batches(windows: Sequence[Example], most_clips: int) -> Iterator[list[int]]:
    """Windows of similar length, all with sound or all without, and with little padding."""
    batch: list[int] = []
    real = 0
    for number in sorted(range(len(windows)), key=lambda number: (windows[number].has_audio, len(windows[number]))):
        window = windows[number]
        padding = len(batch) * len(window) - real
        full = (len(batch) + 1) * len(window) > most_clips or padding > most_clips * _MOST_PADDING
        if batch and (full or window.has_audio != windows[batch[0]].has_audio):
            yield batch
            batch, real = [], 0
        batch.append(number)
        real += len(window)
    if batch:
        yield batch
