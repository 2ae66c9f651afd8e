"""The picture tower of OpenAI's vision transformers, read from an open_clip checkpoint without importing open_clip."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.backbones.loading import load_whole, read_state, renamed
from avfeat.backbones.transformer import Block
from avfeat.cards import BackboneCard

# By open_clip's name for the model: the patch's side, the width, and the number of blocks.
SIZES = {"ViT-B-32": (32, 768, 12), "ViT-B-16": (16, 768, 12), "ViT-L-14": (14, 1024, 24)}
_HEAD_WIDTH = 64
_NAMES = {  # in open_clip's checkpoints, and here
    "transformer.resblocks": "blocks",
    "ln_1": "attention_norm",
    "ln_2": "feed_forward_norm",
    "attn.out_proj": "merge",
    "mlp.c_fc": "expand",
    "mlp.c_proj": "contract",
}


class VisionTransformer(nn.Module):
    """From (batch, 3, side, side) to (batch, the card's width)."""

    def __init__(self, card: BackboneCard) -> None:
        super().__init__()
        patch, width, blocks = SIZES[card.options["model"]]
        activation = _quick_gelu if card.options["quick_gelu"] else F.gelu
        self.conv1 = nn.Conv2d(3, width, patch, stride=patch, bias=False)
        self.class_embedding = nn.Parameter(torch.empty(width))
        self.positional_embedding = nn.Parameter(torch.empty((card.input.crop // patch) ** 2 + 1, width))
        self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(Block(width, width // _HEAD_WIDTH, 4 * width, activation) for _ in range(blocks)))
        self.proj = nn.Parameter(torch.empty(width, card.width))

    def forward(self, pictures: Tensor) -> Tensor:
        patches = self.conv1(pictures).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_embedding.expand(patches.shape[0], 1, -1), patches], dim=1)
        states = self.blocks(self.ln_pre(tokens + self.positional_embedding))
        return self.ln_post(states[:, 0]) @ self.proj


def picture_tower(card: BackboneCard, weights: Path) -> nn.Module:
    state = renamed(read_state(card, weights, "state_dict"), "visual.", _NAMES)
    for name in [name for name in state if "attn.in_proj_" in name]:  # open_clip stacks the three projections.
        for part, tensor in zip(("query", "key", "value"), state.pop(name).chunk(3), strict=False):
            state[name.replace("attn.in_proj_", f"{part}.")] = tensor
    return load_whole(card, weights, lambda: VisionTransformer(card), state)


def _quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)
