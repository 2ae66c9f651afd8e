"""Test-time adaptation by SGD: Highlight-TTA's inner loop, and the three baselines that its paper compares it with."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.errors import UsageError
from avfeat.learning.batched_weights import BatchedWeights, has_known_layers
from avfeat.learning.copied_weights import CopiedWeights
from avfeat.networks.clips import Clips, clip_mean
from avfeat.networks.hallucination import Hallucinating, Streams, hallucination_loss

BASELINES = ("tent", "eata", "pseudo-label")
CONFIDENT_ENTROPY = 0.4 * math.log(2)  # EATA's margin for two classes: probabilities past about 0.92 either way
EATA_DIVERSITY = 0.05
EATA_FISHER_WEIGHT = 1.0
PSEUDO_LABEL_CONFIDENCE = 0.7
DIVERGED = 1.05  # the loss after the last step is this many times the first
COLLAPSED = 0.1  # the logits' spread fell to this share

Weights = BatchedWeights | CopiedWeights


@dataclass(frozen=True)
class Adaptation:
    logits: Tensor  # (videos, clips), adapted
    losses: Tensor | None = None  # (steps + 1, videos): the auxiliary loss before each step, and after the last
    start: Streams | None = None  # the streams before any step, which spare the unadapted scores an encoding

    def diverged(self) -> Tensor:
        """(videos,) bool: the steps raised the loss that they were meant to lower, or left no finite scores."""
        failed = ~self.logits.isfinite().all(1)
        if self.losses is not None:
            failed |= ~(self.losses[-1] <= DIVERGED * self.losses[0])  # written so that NaN fails
        return failed

    def went_wrong(self, unadapted: Tensor, mask: Tensor) -> Tensor:
        """(videos,) bool: it diverged, or flattened the scores."""
        return self.diverged() | (_spread(self.logits, mask) < COLLAPSED * _spread(unadapted, mask))


def adapt_by_hallucination(
    network: Hallucinating, clips: Clips, steps: int, rate: float, second_order: bool = False
) -> Adaptation:
    """Algorithm 1, lines 5 and 6, from the trained weights. If gradients are on, the logits can be differentiated."""
    weights = _weights(network, [*network.encoders.parameters(), *network.hallucinators.parameters()])
    losses = []
    with torch.enable_grad():
        start = streams = weights.call(network.encode, clips)
    for step in range(1, steps + 1):
        with torch.enable_grad():
            guesses = weights.call(network.hallucinate, streams, clips)
            loss = hallucination_loss(guesses, streams, clips)
            _descend(weights, loss, guesses, rate, second_order)
        losses.append(loss.detach())
        with torch.set_grad_enabled(step < steps or torch.is_grad_enabled()):
            streams = weights.call(network.encode, clips)
    with torch.no_grad():
        losses.append(hallucination_loss(weights.call(network.hallucinate, streams, clips), streams, clips))
    return Adaptation(weights.call(network.detect, streams, clips), torch.stack(losses), start)


def adapt_by_baseline(
    network: nn.Module, clips: Clips, baseline: str, steps: int, rate: float, fisher: Mapping[str, Tensor]
) -> Adaptation:
    """TENT and EATA move the LayerNorms. Pseudo-labelling moves the encoders, or all of a network that has none."""
    norms = layer_norms(network)
    if baseline == "pseudo-label":
        moving = network.encoders if isinstance(network, Hallucinating) else network
        weights = _weights(network, moving.parameters())
    elif norms:
        weights = _weights(network, [parameter for norm in norms.values() for parameter in norm.parameters()])
    else:
        raise UsageError(f"{baseline} adapts LayerNorms, and this network has none. Use --adapt pseudo-label.")
    penalised = norms if baseline == "eata" else {}
    for _ in range(steps):
        with torch.enable_grad():
            logits = weights.call(network, clips)
            moved = {name: weights.moved(norm) for name, norm in penalised.items()}
            _descend(weights, baseline_loss(baseline, logits, clips.mask), [logits], rate)
            for name, (scale, shift) in moved.items():  # the gradient of EATA's penalty on moving what matters
                pull = -2 * rate * EATA_FISHER_WEIGHT
                weights.nudge(
                    norms[name], pull * fisher[f"{name}.weight"] * scale, pull * fisher[f"{name}.bias"] * shift
                )
    return Adaptation(weights.call(network, clips))  # These losses jump as clips pass their filters, so none is kept.


def baseline_loss(baseline: str, logits: Tensor, mask: Tensor) -> Tensor:
    """Each video's loss under TENT, EATA or pseudo-labelling."""
    probability = logits.sigmoid()
    if baseline == "pseudo-label":
        confident = mask & (torch.maximum(probability, 1 - probability) >= PSEUDO_LABEL_CONFIDENCE)
        return clip_mean(_against_own_labels(logits), confident)
    entropy = F.softplus(logits) - probability * logits
    if baseline == "tent":
        return clip_mean(entropy, mask)
    # EATA drops clips that resemble a running mean of predictions, by cosine. With two classes that passes nothing,
    # and a running mean would tie a video's scores to the videos before it. So: distance from this video's mean.
    diverse = (probability - clip_mean(probability, mask)[:, None]).abs() > EATA_DIVERSITY
    weight = (CONFIDENT_ENTROPY - entropy.detach()).exp()
    return clip_mean(weight * entropy, mask & diverse & (entropy < CONFIDENT_ENTROPY))


def layer_norms(network: nn.Module) -> dict[str, nn.LayerNorm]:
    """Those with a scale and a shift to train."""
    return {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, nn.LayerNorm) and module.bias is not None and module.weight.requires_grad
    }


def fisher_information(network: nn.Module, videos: Iterable[Clips]) -> dict[str, Tensor]:
    """For EATA: the mean squared gradient of each LayerNorm parameter, on training videos and their own labels."""
    parameters = {
        f"{name}.{kind}": parameter
        for name, norm in layer_norms(network).items()
        for kind, parameter in norm.named_parameters()
    }
    if not parameters:
        return {}
    squares = []
    for clips in videos:
        with torch.backends.cudnn.flags(enabled=False):  # Its recurrent layers have no gradient with dropout off.
            loss = clip_mean(_against_own_labels(network(clips)), clips.mask).sum()
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        squares.append([gradient.square() for gradient in gradients])
    return {name: torch.stack(each).mean(0) for name, each in zip(parameters, zip(*squares, strict=True), strict=True)}


def _weights(network: nn.Module, parameters: Iterable[Tensor]) -> Weights:
    """The fast way where it is exact. Other networks must be given one video at a time."""
    return BatchedWeights(parameters) if has_known_layers(network) else CopiedWeights(network, parameters)


def _descend(
    weights: Weights, loss: Tensor, outputs: Sequence[Tensor], rate: float, second_order: bool = False
) -> None:
    """One step on each video's `loss`.

    The gradient flows through `outputs` alone. That detaches the loss's other arguments from this step, and yet
    leaves them in the graph that a second-order meta-gradient follows.
    """
    seeds = torch.autograd.grad(-rate * loss.sum(), outputs, create_graph=second_order)
    weights.step(outputs, seeds, second_order)


def _spread(logits: Tensor, mask: Tensor) -> Tensor:
    return clip_mean((logits - clip_mean(logits, mask)[:, None]).square(), mask).sqrt()


def _against_own_labels(logits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, (logits > 0).to(logits.dtype), reduction="none")
