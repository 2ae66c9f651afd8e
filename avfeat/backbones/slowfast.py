"""SlowFast R50 8x8 (Feichtenhofer et al., 2019), from pytorchvideo's builder: the mean of each path's last stage."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import load_whole, read_state
from avfeat.cards import BackboneCard


class SlowFast(nn.Module):
    def __init__(self, pixels: Pixels, slow_frames: list[int]) -> None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of torch.jit, in parts not used here
            from pytorchvideo.models.slowfast import create_slowfast
        super().__init__()
        self.pixels = pixels
        self.register_buffer("slow_frames", torch.tensor(slow_frames), persistent=False)
        self.blocks = create_slowfast(model_depth=50, slowfast_fusion_conv_kernel_size=(7, 1, 1)).blocks[:5]

    def forward(self, frames: Tensor) -> Tensor:
        paths = [self.pixels(frames.index_select(1, self.get_buffer("slow_frames"))), self.pixels(frames)]
        for block in self.blocks:
            paths = block(paths)
        return torch.cat([path.mean((2, 3, 4)) for path in paths], 1)


def build(card: BackboneCard, weights: Path) -> nn.Module:
    pixels = Pixels(card.options["mean"], card.options["std"])
    state = read_state(card, weights, "model_state")
    return load_whole(card, weights, lambda: SlowFast(pixels, card.options["slow_frames"]), state, ("blocks.6.",))
