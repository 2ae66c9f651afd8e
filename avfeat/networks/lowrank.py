"""Temporal Cue Guided Video Highlight Detection with Low-Rank Audio-Visual Fusion (Ye et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.clips import Clips, Shape, clip_mean
from avfeat.networks.dropout import Dropout
from avfeat.networks.fusion import FUSIONS

AGGREGATIONS = ("attention", "ranking", "noisy-or", "mini-net")


class TemporalContext(nn.Module):
    """Eq. 7. The centre always reads the clip itself; its neighbours read the previous iteration."""

    def __init__(self, width: int, neighbours: int, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.offsets = [j for j in range(-neighbours, neighbours + 1) if j]
        self.centre = nn.Linear(width, width)  # W_0 and b_c
        if neighbours:
            self.around = nn.Linear(2 * neighbours * width, width, bias=False)  # the W_j, side by side
        # It starts as a smoothing over time. Random weights would scramble each clip with its neighbours.
        with torch.no_grad():
            self.centre.weight.copy_(torch.eye(width))
            if neighbours:
                shares = 1 / torch.tensor(self.offsets).abs()
                self.around.weight.copy_(torch.kron(0.8 * shares[None] / shares.sum(), torch.eye(width)))

    def forward(self, fused: Tensor, mask: Tensor) -> Tensor:
        centre, context = self.centre(fused), fused
        if not self.offsets:
            return centre
        k, clips = self.offsets[-1], fused.shape[1]
        for _ in range(self.iterations):
            padded = F.pad(context * mask[..., None], (0, 0, k, k))
            context = centre + self.around(torch.cat([padded[:, k + j : k + j + clips] for j in self.offsets], -1))
        return context


class LowRank(nn.Module):
    """One topic's detector."""

    def __init__(
        self,
        shape: Shape,
        width: int,
        inner: int,
        rank: int,
        neighbours: int,
        iterations: int,
        fusion: str,
        aggregation: str,
        input_dropout: float,
    ) -> None:
        super().__init__()
        if fusion not in FUSIONS or aggregation not in AGGREGATIONS:
            raise ValueError(f"fusion is one of {', '.join(FUSIONS)}; aggregation one of {', '.join(AGGREGATIONS)}")
        self.aggregation, self.dropout = aggregation, Dropout(input_dropout)
        # W_v and W_a. Without biases, silence would erase the picture from the product.
        self.picture, self.sound = nn.Linear(shape.picture, inner), nn.Linear(shape.sound, inner)
        self.fusion = FUSIONS[fusion](inner, rank)
        self.widen = nn.Linear(inner, width, bias=False)  # W_h
        self.context = TemporalContext(width, neighbours, iterations)
        self.score = nn.Linear(width, 1)  # W_p and b_p
        self.gate = nn.Linear(width, 1)  # W_c and b_c; MINI-Net's classifier under its aggregation
        with torch.no_grad():  # The product starts nearly linear in the picture, and the attention even.
            self.picture.weight.mul_(0.1)
            self.sound.weight.mul_(0.3)
            self.sound.bias.fill_(1)
            self.gate.weight.zero_()
            # From scores near a half, Eq. 11 would widen whatever margins the random start happens to have.
            self.score.bias.fill_(-4)

    def fuse(self, picture: Tensor, sound: Tensor) -> Tensor:
        return self.widen(self.fusion(self.picture(self.dropout(picture)), self.sound(self.dropout(sound))))  # Eq. 3

    def encode(self, clips: Clips) -> Tensor:
        return self.context(self.fuse(clips.picture, clips.sound), clips.mask)

    def forward(self, clips: Clips) -> Tensor:
        return self.score(self.encode(clips)).squeeze(-1)  # Eq. 8, as a logit

    def video_logit(self, context: Tensor, mask: Tensor) -> Tensor:
        """(videos,): does each video show this topic?"""
        logits, gates = self.score(context).squeeze(-1), self.gate(context).squeeze(-1)
        if self.aggregation == "attention":  # Eqs. 18 and 19. The layer is linear, so logits pool as features do.
            return (gates.masked_fill(~mask, -torch.inf).softmax(1) * logits).sum(1)
        if self.aggregation == "mini-net":
            return (logits.masked_fill(~mask, -torch.inf).softmax(1) * gates).sum(1)
        if self.aggregation == "noisy-or":  # Eq. 15
            log_none = (F.logsigmoid(-logits) * mask).sum(1).clamp(max=-1e-12)
            return (-log_none.expm1()).log() - log_none
        return logits.masked_fill(~mask, -torch.inf).amax(1)

    def losses(self, clips: Clips, positive: Tensor) -> dict[str, Tensor]:
        """The terms of Eq. 20, for a batch with both classes, and both readings of Eq. 14's sparsity."""
        context, mask = self.encode(clips), clips.mask
        scores = self.score(context).squeeze(-1).sigmoid()
        similarity = F.cosine_similarity(context[:, :-1], context[:, 1:], dim=-1)
        variation = (2 - similarity[:, :-1] - similarity[:, 1:]) / 4  # Eq. 9, at interior clips
        score_margin, variation_margin = _margin(scores, mask), _margin(variation, mask[:, 2:])  # Eqs. 10 and 12
        video = self.video_logit(context, mask)
        return {
            "score": _hinge(score_margin, positive),  # Eq. 11
            "variation": _hinge(variation_margin, positive),  # Eq. 13
            "video": _hinge(video.sigmoid(), positive)
            if self.aggregation == "ranking"
            else F.binary_cross_entropy_with_logits(video, positive.to(video.dtype)),  # Eq. 16
            "margins": (score_margin + variation_margin).mean(),  # Eq. 14's last term, as printed
            "scores": clip_mean(scores, mask).mean(),  # and as its text describes it
        }


def _margin(values: Tensor, mask: Tensor) -> Tensor:
    """The largest value less the smallest, for values from 0 to 1; 0 if a video has none."""
    if not values.shape[1]:
        return values.sum(1)
    return (values.masked_fill(~mask, 0).amax(1) - values.masked_fill(~mask, 1).amin(1)).clamp(min=0)


def _hinge(values: Tensor, positive: Tensor) -> Tensor:
    return (1 - values[positive].mean() + values[~positive].mean()).clamp(min=0)
