"""avfeat's own detector: a linear score of each clip, and of how it differs from its video, in picture and in sound."""

from typing import Any

import torch
from torch import Tensor, nn

from avfeat.networks.clips import Clips, Shape, centred, clip_mean
from avfeat.networks.look_alikes import look_alikes

_PLACE_SCALE = 0.2  # of each cosine, beside features of length 1
_LEAST_VARIANCE = 0.03  # of a typical video's, so that a still video's noise is not blown up


class Blend(nn.Module):
    variances: Tensor  # of each stream, within a typical training video
    smoothing: Tensor  # the blur's standard deviation, as a share of the video's clips
    longest: Tensor  # The blur grows no wider than it was on the longest training video.
    level: Tensor  # how much a video's mean features count, which makes videos comparable
    bias: Tensor

    def __init__(self, shape: Shape, rescale: bool, cosines: int, pull: float) -> None:
        super().__init__()
        if pull > 1:
            raise ValueError("pull must be from 0 to 1")
        self.rescale, self.cosines, self.pull = rescale, cosines, pull
        self.heads = nn.ParameterList(torch.zeros(width) for width in (shape.picture + cosines, shape.sound))
        self.across = nn.ParameterList(torch.zeros(width) for width in (shape.picture, shape.sound))
        self.register_buffer("variances", torch.ones(2))
        for name in ("smoothing", "longest", "level", "bias"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, clips: Clips, adapt: bool = False) -> Tensor:
        logits = self.bias
        parts = zip(raw_streams(clips), self.designs(clips), self.heads, self.across, strict=True)
        for raw, (rows, mean), head, across in parts:
            scores = torch.stack([rows @ head, raw @ across], -1)
            if adapt:
                scores = scores.lerp(look_alikes(rows, scores, clips.mask), self.pull)
            order, absolute = scores.unbind(-1)
            order = smooth(order, clips.mask, self.smoothing, self.longest)
            logits = logits + order + absolute + self.level * (mean @ head)
        return logits

    def load_state_dict(self, state_dict: Any, *arguments: Any, **options: Any) -> Any:
        """Version 1 runs have no regressions across videos."""
        zeros = {f"across.{number}": torch.zeros_like(head) for number, head in enumerate(self.across)}
        return super().load_state_dict(zeros | dict(state_dict), *arguments, **options)

    def designs(self, clips: Clips) -> list[tuple[Tensor, Tensor]]:
        """For each head: the clips less their video's mean, and that mean as one more clip."""
        designs = []
        for (rows, mean), typical in zip(streams(clips), self.variances, strict=True):
            own = variance(rows, clips.mask)[:, None, None] if self.rescale else typical
            designs.append((rows * (own + _LEAST_VARIANCE * typical).rsqrt(), mean * typical.rsqrt()))
        cycles = torch.arange(1, self.cosines + 1, device=clips.mask.device)
        place = centred(_PLACE_SCALE * (torch.pi * clips.position[..., None] * cycles).cos(), clips.mask)
        designs[0] = torch.cat([designs[0][0], place[0]], -1), torch.cat([designs[0][1], place[1]], -1)
        return designs


def raw_streams(clips: Clips) -> list[Tensor]:
    """Picture and sound. Silence becomes zeros."""
    return [clips.picture, clips.sound * clips.has_audio[:, None, None]]


def streams(clips: Clips) -> list[tuple[Tensor, Tensor]]:
    """Picture and sound, each as its centred rows and their mean. Padding becomes zeros."""
    return [centred(rows, clips.mask) for rows in raw_streams(clips)]


def variance(rows: Tensor, mask: Tensor) -> Tensor:
    """Of centred rows, summed over their width."""
    return clip_mean(rows.square().sum(-1), mask)


def smooth(scores: Tensor, mask: Tensor, share: Tensor | float, longest: Tensor) -> Tensor:
    """A Gaussian blur of (videos, clips) scores, or of (videos, clips, columns)."""
    steps = torch.arange(mask.shape[1], device=mask.device)
    width = (share * mask.sum(1).to(scores.dtype).clamp(max=longest)).clamp(min=0.05)[:, None, None]
    weights = (-0.5 * ((steps[:, None] - steps) / width).square()).masked_fill(~mask[:, None], -torch.inf).softmax(-1)
    return torch.einsum("vij,vj...->vi...", weights, scores)
