"""avfeat's own detector for few labels: small heads with strong priors, averaged. docs/results.md ablates each part."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.clips import Clips, Shape
from avfeat.networks.dropout import Dropout


class TopicLinear(nn.Module):
    """One weight vector for all videos, plus a correction for each topic that moves `topic_share` as fast."""

    def __init__(self, width: int, topics: int, topic_share: float) -> None:
        super().__init__()
        self.shared, self.own = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(topics + 1, width))
        self.topic_share = topic_share

    def forward(self, x: Tensor, topic: Tensor) -> Tensor:
        weights = self.shared + self.topic_share * self.own[topic] * (topic >= 0)[:, None]
        return (x @ weights[..., None]).squeeze(-1)


class Blend(nn.Module):
    def __init__(
        self,
        shape: Shape,
        hidden: int,
        input_dropout: float,
        relative: bool,
        cosines: int,
        smoothing: float,
        topic_share: float,
    ) -> None:
        super().__init__()
        self.relative, self.cosines, self.smoothing = relative, cosines, smoothing
        features = shape.picture + shape.sound
        self.dropout = Dropout(input_dropout)
        self.linear = TopicLinear(features + cosines, shape.topics, topic_share)
        if hidden:
            self.hidden = nn.Sequential(nn.Linear(features + cosines, hidden), nn.ReLU(), Dropout(0.3))
            self.output = TopicLinear(hidden, shape.topics, topic_share)
        self.level = nn.Linear(features, 1)
        nn.init.zeros_(self.level.weight)

    def heads(self, clips: Clips) -> tuple[Tensor, Tensor]:
        """(heads, videos, clips) logits that order each video's clips, and (videos,) logits that compare videos."""
        mask = clips.mask[..., None]
        x = torch.cat([clips.picture, clips.sound * clips.has_audio[:, None, None]], -1)
        mean = (x * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        place = (torch.pi * clips.position[..., None] * torch.arange(1, self.cosines + 1, device=x.device)).cos()
        within = torch.cat([self.dropout(x - mean if self.relative else x), place], -1)
        heads = [self.linear(within, clips.topic)]
        if hasattr(self, "hidden"):
            whole = torch.cat([self.dropout(x), place], -1)
            heads.append(_OUTPUT_GAIN * self.output(self.hidden(whole), clips.topic))
        logits = self._smooth(torch.stack(heads), clips.mask)
        centred = logits - (logits * clips.mask).sum(-1, keepdim=True) / clips.mask.sum(-1, keepdim=True)
        return centred, self.level(mean).flatten()

    def forward(self, clips: Clips) -> Tensor:
        heads, level = self.heads(clips)
        return heads.mean(0) + level[:, None]

    def _smooth(self, logits: Tensor, mask: Tensor) -> Tensor:
        def blur(x: Tensor) -> Tensor:
            padded = F.pad(x, (1, 1))
            return x + self.smoothing * (padded[..., :-2] + padded[..., 2:])

        return blur(logits * mask) / blur(mask.to(logits.dtype)).clamp(min=1)


_OUTPUT_GAIN = 10.0
