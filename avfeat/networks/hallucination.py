"""Highlight-TTA's auxiliary task (Islam, Paul and Rochan, 2024): guess each modality's stream from the other."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from avfeat.networks.clips import Clips, clip_mean

Streams = tuple[Tensor, Tensor]  # picture and sound, each (videos, clips, width)


def widen_start(projection: nn.Linear, gain: float) -> None:
    """Draw an input projection's weights with a deviation of `gain` over the root of its width.

    A LayerNorm follows, so only the weights' direction matters, and an SGD step turns small weights furthest. From
    the usual start, which shrinks as features get wider, the paper's rate of 0.1 overshoots.
    """
    nn.init.normal_(projection.weight, std=gain / projection.out_features**0.5)


class Hallucinator(nn.Module):
    """A self-attention layer with a skip, between two linear layers."""

    def __init__(self, width: int, attention: nn.Module) -> None:
        super().__init__()
        self.before, self.attention, self.after = nn.Linear(width, width), attention, nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.after(self.attention(self.before(x), mask))


class Hallucinating(nn.Module):
    """A detector in the paper's three parts: shared `encoders`, auxiliary `hallucinators`, and the primary rest."""

    def __init__(self, encoders: Sequence[nn.Module], width: int, attention: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.hallucinators = nn.ModuleList(Hallucinator(width, attention()) for _ in range(2))

    def encode(self, clips: Clips) -> Streams:
        return self.encoders[0](clips.picture, clips.mask), self.encoders[1](clips.sound, clips.mask)

    def hallucinate(self, streams: Streams, clips: Clips) -> Streams:
        """The picture as guessed from the sound, and the sound as guessed from the picture."""
        return self.hallucinators[0](streams[1], clips.mask), self.hallucinators[1](streams[0], clips.mask)

    def detect(self, streams: Streams, clips: Clips) -> Tensor:
        """(videos, clips) logits. A video without sound uses its hallucinated sound."""
        picture, sound = streams
        if not clips.has_audio.all():
            sound = torch.where(clips.has_audio[:, None, None], sound, self.hallucinators[1](picture, clips.mask))
        return self.primary(picture, sound, clips.mask)

    def primary(self, picture: Tensor, sound: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, clips: Clips) -> Tensor:
        return self.detect(self.encode(clips), clips)


def hallucination_loss(guesses: Streams, targets: Sequence[Tensor], clips: Clips) -> Tensor:
    """L_aux of each video (Algorithm 1, line 5); 0 without sound. Callers send no gradient into the targets."""
    error = (guesses[0] - targets[0]).square().mean(-1) + (guesses[1] - targets[1]).square().mean(-1)
    return clip_mean(error, clips.mask) * clips.has_audio
