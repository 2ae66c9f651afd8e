"""Adaptation without gradients: each clip moves toward the clips of its video that resemble it.

What they share is kept, and noise averages out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from avfeat.networks.clips import Clips, centred, clip_mean

_FEWEST_CLIPS = 3  # Of two clips, neither is more like the other than anything else is.


def look_alikes(rows: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """For each clip, the mean of (videos, clips, columns) values over the clips whose centred `rows` resemble its own.

    Resemblance is measured against its spread in this video, which noise narrows.
    """
    directions = F.normalize(rows, dim=-1)
    cosines = directions @ directions.mT
    itself = torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    pairs = mask[:, None] & mask[..., None] & ~itself & (mask.sum(1) >= _FEWEST_CLIPS)[:, None, None]
    cosines = cosines - clip_mean(cosines.flatten(1), pairs.flatten(1))[:, None, None]
    spread = clip_mean(cosines.square().flatten(1), pairs.flatten(1)).sqrt().clamp(min=1e-3)[:, None, None]
    candidates = pairs | (itself & ~pairs.any(-1, keepdim=True))  # A clip with no others keeps its own value.
    return (cosines / spread).masked_fill(~candidates, -torch.inf).softmax(-1) @ values


def toward_look_alikes(clips: Clips, pull: float) -> Clips:
    """The same clips, with each stream's features moved this share of the way."""
    picture, sound = (
        rows.lerp(look_alikes(centred(rows, clips.mask)[0], rows, clips.mask), pull)
        for rows in (clips.picture, clips.sound)
    )
    return clips._replace(picture=picture, sound=sound)
