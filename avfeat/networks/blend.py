"""avfeat's own detector: a linear score of how each clip differs from its video, in picture and in sound."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.clips import Clips, Shape, clip_mean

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
        self.register_buffer("variances", torch.ones(2))
        for name in ("smoothing", "longest", "level", "bias"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, clips: Clips, adapt: bool = False) -> Tensor:
        logits = self.bias
        for (rows, mean), head in zip(self.designs(clips), self.heads, strict=True):
            order = rows @ head
            if adapt:
                order = order.lerp(look_alikes(rows, order, clips.mask), self.pull)
            logits = logits + smooth(order, clips.mask, self.smoothing, self.longest) + self.level * (mean @ head)
        return logits

    def designs(self, clips: Clips) -> list[tuple[Tensor, Tensor]]:
        """For each head: the clips less their video's mean, and that mean as one more clip."""
        designs = []
        for (rows, mean), typical in zip(streams(clips), self.variances, strict=True):
            own = variance(rows, clips.mask)[:, None, None] if self.rescale else typical
            designs.append((rows * (own + _LEAST_VARIANCE * typical).rsqrt(), mean * typical.rsqrt()))
        cycles = torch.arange(1, self.cosines + 1, device=clips.mask.device)
        place = _centre(_PLACE_SCALE * (torch.pi * clips.position[..., None] * cycles).cos(), clips.mask)
        designs[0] = torch.cat([designs[0][0], place[0]], -1), torch.cat([designs[0][1], place[1]], -1)
        return designs


def streams(clips: Clips) -> list[tuple[Tensor, Tensor]]:
    """Picture and sound, each as its centred rows and their mean. Padding and silence become zeros."""
    return [_centre(x, clips.mask) for x in (clips.picture, clips.sound * clips.has_audio[:, None, None])]


def variance(centred: Tensor, mask: Tensor) -> Tensor:
    return clip_mean(centred.square().sum(-1), mask)


def smooth(scores: Tensor, mask: Tensor, share: Tensor | float, longest: Tensor) -> Tensor:
    """A Gaussian blur of (videos, clips) scores, or of (videos, clips, columns)."""
    steps = torch.arange(mask.shape[1], device=mask.device)
    width = (share * mask.sum(1).to(scores.dtype).clamp(max=longest)).clamp(min=0.05)[:, None, None]
    weights = (-0.5 * ((steps[:, None] - steps) / width).square()).masked_fill(~mask[:, None], -torch.inf).softmax(-1)
    return torch.einsum("vij,vj...->vi...", weights, scores)


def look_alikes(rows: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
    """The adaptation: for each clip, the mean score of the clips that resemble it. What they share is kept, and noise
    averages out. Resemblance is measured against its spread in this video, which noise narrows."""
    directions = F.normalize(rows, dim=-1)
    cosines, alone = directions @ directions.mT, torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    pairs = mask[:, None] & mask[..., None] & ~alone
    cosines = cosines - clip_mean(cosines.flatten(1), pairs.flatten(1))[:, None, None]
    spread = clip_mean(cosines.square().flatten(1), pairs.flatten(1)).sqrt().clamp(min=1e-3)[:, None, None]
    others = pairs | (alone & ~pairs.any(-1, keepdim=True))
    return ((cosines / spread).masked_fill(~others, -torch.inf).softmax(-1) @ scores[..., None]).squeeze(-1)


def _centre(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    mean = (x * mask[..., None]).sum(1, keepdim=True) / mask.sum(1)[:, None, None]
    return (x - mean) * mask[..., None], mean
