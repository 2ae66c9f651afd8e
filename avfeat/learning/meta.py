"""Highlight-TTA's training: both tasks jointly, then meta-auxiliary training (Algorithm 1)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from avfeat.learning.adaptation import DIVERGED, inner_loop
from avfeat.learning.examples import collate
from avfeat.learning.settings import Settings
from avfeat.learning.stages import Stage, Task, validation_figure
from avfeat.networks.clips import Clips, clip_mean
from avfeat.networks.hallucination import Hallucinating, Streams, hallucination_loss


def stages(task: Task) -> list[Stage]:
    settings = task.settings
    joint = Stage(
        "joint",
        settings.joint_epochs,
        settings.rate,
        partial(_joint_epoch, task),
        lambda: validation_figure(task, "none"),
    )
    if not any(task.corpus.store.entry(video).has_audio for video in task.fit) or not task.corpus.inputs.second:
        return [joint]  # With one modality there is nothing to adapt on.
    validate = partial(validation_figure, task, "hallucination")
    return [joint, Stage("meta", settings.meta_epochs, settings.meta_rate, partial(_meta_epoch, task), validate)]


def primary_loss(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """L_pri of each video."""
    return clip_mean(F.binary_cross_entropy_with_logits(logits, target, reduction="none"), mask)


def auxiliary_loss(network: Hallucinating, streams: Streams, clips: Clips) -> Tensor:
    return hallucination_loss(network.hallucinate(streams, clips), [stream.detach() for stream in streams], clips)


def meta_loss(network: Hallucinating, clips: Clips, target: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """L_pri under the adapted weights (lines 5, 6 and 9), and L_aux at each inner step."""
    with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
        result = inner_loop(network, clips, "hallucination", settings, {}, meta=True)
    return primary_loss(result.logits, target, clips.mask).sum(), result.losses


def permanent_update(network: Hallucinating, clips: Clips, settings: Settings) -> None:
    """Line 7."""
    parameters = list(network.hallucinators.parameters())
    parameters += network.encoders.parameters() if settings.permanent == "shared" else []
    with torch.set_grad_enabled(settings.permanent == "shared"):
        streams = network.encode(clips)
    gradients = torch.autograd.grad(auxiliary_loss(network, streams, clips).sum(), parameters)
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(gradient, alpha=settings.inner_rate)


def _joint_epoch(task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
    network, settings = task.network.train(), task.settings
    for batch in task.corpus.epoch(task.fit, settings, random):
        clips, target = collate(batch, task.corpus.device)
        streams = network.encode(clips)
        losses = {"primary": primary_loss(network.detect(streams, clips), target, clips.mask).mean()}
        if settings.auxiliary_weight and any(example.has_audio for example in batch):
            losses["auxiliary"] = auxiliary_loss(network, streams, clips).mean()
        (losses["primary"] + settings.auxiliary_weight * losses.get("auxiliary", 0)).backward()
        yield {name: loss.item() for name, loss in losses.items()}


def _meta_epoch(task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
    """Dropout is off, as in the adaptation that this stage rehearses. Videos go in turn, as line 7 requires."""
    network, settings = task.network.eval(), task.settings
    outer = [parameter for name, parameter in network.named_parameters() if not name.startswith("hallucinators.")]
    for batch in task.corpus.epoch(task.fit, settings, random):
        seen = []
        for example in batch:
            clips, target = collate([example], task.corpus.device)
            loss, inner = meta_loss(network, clips, target, settings)
            if not (loss.isfinite() and inner[-1] <= DIVERGED * inner[0]):  # It would be scored unadapted.
                loss = primary_loss(network(clips), target, clips.mask).sum()
                loss.backward(inputs=outer)
            else:
                loss.backward(inputs=outer)  # before line 7 moves the weights
                if settings.permanent != "none" and example.has_audio:
                    permanent_update(network, clips, settings)
            seen.append([loss.item(), inner[0].item()])
        yield dict(zip(("primary", "auxiliary"), np.mean(seen, axis=0).tolist(), strict=True))
