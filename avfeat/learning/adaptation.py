"""Test-time adaptation: Highlight-TTA's inner loop, and the three baselines that its paper compares it with."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.learning.adapted import Adapted
from avfeat.learning.settings import Settings
from avfeat.networks.clips import Clips, clip_mean
from avfeat.networks.hallucination import Hallucinating, hallucination_loss

CONFIDENT_ENTROPY = 0.4 * math.log(2)  # EATA's margin for two classes: probabilities past about 0.92 either way
EATA_DIVERSITY = 0.05
EATA_FISHER_WEIGHT = 1.0
PSEUDO_LABEL_CONFIDENCE = 0.7
DIVERGED = 2.0  # the loss rose by this factor
COLLAPSED = 0.1  # the logits' spread fell to this share


class Result(NamedTuple):
    logits: Tensor  # (videos, clips), adapted
    unadapted: Tensor
    losses: Tensor  # (steps, videos), each before its step


def inner_loop(
    network: Hallucinating,
    clips: Clips,
    method: str,
    settings: Settings,
    fisher: Mapping[str, Tensor],
    meta: bool = False,
) -> Result:
    """Adapt to each video from the trained weights (Algorithm 1, line 6). `meta` keeps the graph."""
    norms = layer_norms(network)
    if method in ("tent", "eata"):
        adapted = Adapted(norm.weight for norm in norms.values())
    else:
        adapted = Adapted([*network.encoders.parameters(), *network.hallucinators.parameters()])
    rate = settings.inner_rate if method == "hallucination" else settings.baseline_rate
    losses, unadapted = [], None
    for _ in range(settings.inner_steps):
        with torch.enable_grad():
            with adapted:
                streams = network.encode(clips)
                task = network.hallucinate if method == "hallucination" else network.detect
                guess: Any = task(streams, clips)
            if unadapted is None:
                with torch.no_grad():
                    unadapted = streams[0][..., 0] if meta else network.detect(streams, clips)
            if method == "hallucination":
                loss, outputs = hallucination_loss(guess, streams, clips), guess
            else:
                loss, outputs = baseline_loss(method, guess, clips.mask) * clips.has_audio, [guess]
            before = {name: adapted.moved(norm) for name, norm in norms.items()} if method == "eata" else {}
            adapted.step(loss, outputs, rate, second_order=meta and settings.second_order)
        for name, (scale, shift) in before.items():  # the gradient of EATA's penalty on moving what matters
            pull = -2 * rate * EATA_FISHER_WEIGHT
            adapted.nudge(norms[name], pull * fisher[f"{name}.weight"] * scale, pull * fisher[f"{name}.bias"] * shift)
        losses.append(loss.detach())
    assert unadapted is not None
    with adapted, torch.set_grad_enabled(meta):
        return Result(network(clips), unadapted, torch.stack(losses))


def baseline_loss(method: str, logits: Tensor, mask: Tensor) -> Tensor:
    """Each video's loss under TENT, EATA or pseudo-labelling."""
    probability = logits.sigmoid()
    if method == "pseudo-label":
        confident = mask & (torch.maximum(probability, 1 - probability) >= PSEUDO_LABEL_CONFIDENCE)
        return clip_mean(_against_own_labels(logits), confident)
    entropy = F.softplus(logits) - probability * logits
    if method == "tent":
        return clip_mean(entropy, mask)
    # EATA drops clips that resemble a running mean of predictions, by cosine. With two classes that passes nothing,
    # and a running mean would tie a video's scores to the videos before it. So: distance from this video's mean.
    diverse = (probability - clip_mean(probability, mask)[:, None]).abs() > EATA_DIVERSITY
    weight = (CONFIDENT_ENTROPY - entropy.detach()).exp()
    return clip_mean(weight * entropy, mask & diverse & (entropy < CONFIDENT_ENTROPY))


def went_wrong(result: Result, method: str, mask: Tensor) -> Tensor:
    """(videos,) bool: the adaptation diverged, or flattened the scores."""

    def spread(logits: Tensor) -> Tensor:
        return clip_mean((logits - clip_mean(logits, mask)[:, None]).square(), mask).sqrt()

    sound = spread(result.logits) >= COLLAPSED * spread(result.unadapted)  # false for NaN too
    if method == "hallucination":  # The baselines' losses jump as clips pass their filters.
        sound &= result.losses[-1] <= DIVERGED * result.losses[0]
    return ~sound


def layer_norms(network: nn.Module) -> dict[str, nn.LayerNorm]:
    return {name: module for name, module in network.named_modules() if isinstance(module, nn.LayerNorm)}


def fisher_information(network: Hallucinating, videos: Iterable[Clips]) -> dict[str, Tensor]:
    """For EATA: the mean squared gradient of each LayerNorm parameter, on training videos and their own labels."""
    parameters = {
        f"{name}.{kind}": parameter
        for name, norm in layer_norms(network).items()
        for kind, parameter in norm.named_parameters()
    }
    squares = []
    for clips in videos:
        loss = clip_mean(_against_own_labels(network(clips)), clips.mask).sum()
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        squares.append([gradient.square() for gradient in gradients])
    return {name: torch.stack(each).mean(0) for name, each in zip(parameters, zip(*squares, strict=True), strict=True)}


def _against_own_labels(logits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, (logits > 0).to(logits.dtype), reduction="none")
