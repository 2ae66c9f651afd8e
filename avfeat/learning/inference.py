"""Running a detector over videos of any length, in batches of bounded size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avfeat.learning.adaptation import inner_loop, went_wrong
from avfeat.learning.examples import Example, collate
from avfeat.learning.settings import Settings
from avfeat.networks.lowrank import LowRank

BATCH_CLIPS = {"cpu": 768, "mps": 4096, "cuda": 16384}  # padded clips in a batch
_MOST_PADDING = 0.08  # of a full batch
POOL_CLIPS = 16384  # clips read ahead, so that like lengths can be batched together


@dataclass(frozen=True)
class Detector:
    network: Any
    fisher: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction:
    logits: np.ndarray
    unadapted: np.ndarray
    adapted: bool  # in one window at least
    reverted: bool  # the adaptation went wrong in one window at least, which kept its unadapted scores
    video_logit: float  # weak detectors: how surely the video shows their topic


def predict(
    detector: Detector, videos: Sequence[Example], method: str, settings: Settings, device: str
) -> list[Prediction]:
    """Score videos with dropout off. Windows overlap by a quarter, and are blended where they do."""
    detector.network.eval()
    size = settings.window
    places = [(index, start) for index, video in enumerate(videos) for start in _starts(len(video), size)]
    windows = [videos[index].window(start, size) for index, start in places]
    sums = [np.zeros((3, len(video))) for video in videos]
    facts: list[list[np.ndarray]] = [[] for _ in videos]
    for batch in _batches(windows, BATCH_CLIPS[device.partition(":")[0]]):
        logits, flags = _run(detector, [windows[number] for number in batch], method, settings, device)
        for row, number in enumerate(batch):
            (index, start), clips = places[number], len(windows[number])
            weight = np.minimum(np.arange(1, clips + 1), np.arange(clips, 0, -1))
            sums[index][:, start : start + clips] += weight * np.vstack([logits[:, row, :clips], np.ones(clips)])
            facts[index].append(flags[:, row])
    predictions = []
    for (logits, unadapted, weight), own in zip(sums, facts, strict=True):
        adapted, reverted, video_logit = np.max(own, axis=0).tolist()
        predictions.append(Prediction(logits / weight, unadapted / weight, bool(adapted), bool(reverted), video_logit))
    return predictions


def pools(videos: Iterable[str], clips: Mapping[str, int]) -> Iterator[list[str]]:
    """Runs of videos small enough to hold in memory."""
    pool: list[str] = []
    held = 0
    for video in videos:
        if pool and held + clips[video] > POOL_CLIPS:
            yield pool
            pool, held = [], 0
        pool.append(video)
        held += clips[video]
    if pool:
        yield pool


@torch.no_grad()
def _run(
    detector: Detector, windows: list[Example], method: str, settings: Settings, device: str
) -> tuple[np.ndarray, np.ndarray]:
    network, (clips, _) = detector.network, collate(windows, device)
    facts = torch.zeros(3, len(windows), device=device)
    if method == "look-alikes":
        logits, unadapted, facts[0] = network(clips, adapt=True), network(clips), 1
    elif method != "none" and windows[0].has_audio:
        result = inner_loop(network, clips, method, settings, detector.fisher)
        wrong = went_wrong(result, method, clips.mask)
        logits, unadapted = torch.where(wrong[:, None], result.unadapted, result.logits), result.unadapted
        facts[0], facts[1] = ~wrong, wrong
    elif isinstance(network, LowRank):
        context = network.encode(clips)
        logits = unadapted = network.score(context).squeeze(-1)
        facts[2] = network.video_logit(context, clips.mask)
    else:
        logits = unadapted = network(clips)
    return torch.stack([logits, unadapted]).cpu().numpy(), facts.cpu().numpy()


def _starts(clips: int, size: int) -> list[int]:
    return [*range(0, clips - size, size * 3 // 4), max(clips - size, 0)]


def _batches(windows: Sequence[Example], most_clips: int) -> Iterator[list[int]]:
    """Windows of like length, all with sound or all without, and with little padding."""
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
