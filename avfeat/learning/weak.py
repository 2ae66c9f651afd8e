"""Training one topic's detector from tags alone: its videos are the positives, all the others the negatives."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from avfeat.errors import UsageError
from avfeat.learning.examples import collate
from avfeat.learning.stages import Stage, Task


def stages(task: Task) -> list[Stage]:
    settings = task.settings
    if not (settings.score_loss or settings.variation_loss or settings.video_loss):
        raise UsageError("Every loss is switched off. Keep score_loss, variation_loss or video_loss.")
    return [Stage("weak", settings.epochs, settings.rate, partial(_epoch, task), partial(_validate, task))]


def _epoch(task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
    task.network.train()
    classes, half = _classes(task, task.fit), max(task.settings.batch // 2, 1)
    for _ in range(max(-(-len(classes[0]) // half), task.settings.least_steps)):
        losses = _losses(task, [random.choice(videos, half, replace=len(videos) < half) for videos in classes], random)
        torch.stack(list(losses.values())).sum().backward()
        yield {name: loss.item() for name, loss in losses.items()}


@torch.no_grad()
def _validate(task: Task) -> float | None:
    """Minus the loss on the validation videos' tags. Clip labels play no part."""
    task.network.eval()
    classes, random = _classes(task, task.validate), np.random.default_rng(0)
    if not all(classes):
        return None
    losses = _losses(task, [random.permutation(videos)[:32] for videos in classes], random)
    return -sum(loss.item() for loss in losses.values())


def _classes(task: Task, videos: list[str]) -> list[list[str]]:
    return [[v for v in videos if (task.corpus.labels[v].topic == task.topic) == wanted] for wanted in (True, False)]


def _losses(task: Task, classes: Sequence[np.ndarray], random: np.random.Generator) -> dict[str, Tensor]:
    corpus, settings = task.corpus, task.settings
    batch = [corpus.crop(str(video), settings.crop, random) for videos in classes for video in videos]
    clips, _ = collate(batch, corpus.device)
    terms = task.network.losses(clips, torch.arange(len(batch), device=corpus.device) < len(classes[0]))
    used = {name: terms[name] for name in ("score", "variation", "video") if getattr(settings, f"{name}_loss")}
    if settings.score_loss or settings.variation_loss:  # The sparsity term belongs to Eq. 14, with these two.
        used["sparsity"] = settings.sparsity * terms[settings.sparsity_of]
    return used
