"""Training heads to order the clips within each video, which is all that the metrics ask."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avfeat.learning.examples import collate
from avfeat.learning.meta import primary_loss
from avfeat.learning.stages import Stage, Task, validation_figure


def stages(task: Task) -> list[Stage]:
    settings = task.settings
    return [
        Stage("ranking", settings.epochs, settings.rate, partial(_epoch, task), lambda: validation_figure(task, "none"))
    ]


def ranking_loss(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Each video's logistic loss over its pairs of clips, a pair weighing as much as its targets differ."""
    weights = (target[:, :, None] - target[:, None]).clamp(min=0) * (mask[:, :, None] & mask[:, None])
    losses = F.softplus(logits[..., None, :] - logits[..., None])
    return (weights * losses).sum((-2, -1)) / weights.sum((-2, -1)).clamp(min=1e-6)


def _epoch(task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
    network, settings = task.network.train(), task.settings
    for batch in task.corpus.epoch(task.fit, settings, random):
        clips, target = collate(batch, task.corpus.device)
        heads, level = network.heads(clips)
        if settings.pairwise:
            order = ranking_loss(heads, target, clips.mask).mean()
        else:
            each = [primary_loss(head + level.detach()[:, None], target, clips.mask) for head in heads]
            order = torch.stack(each).mean()
        calibration = primary_loss(heads.detach().mean(0) + level[:, None], target, clips.mask).mean()
        (order + calibration).backward()
        yield {"order": order.item(), "level": calibration.item()}
