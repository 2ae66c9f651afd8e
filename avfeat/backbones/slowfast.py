"""SlowFast R50 8x8 (Feichtenhofer et al., 2019, table 1), for pytorchvideo's checkpoint: each path's mean."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import load_whole, read_state, renamed
from avfeat.cards import BackboneCard

_FAST_SHARE = 8  # The fast path has an eighth of the slow path's channels: the paper's 1 / beta.
_FAST_FRAMES_PER_SLOW = 4  # alpha
_NAMES = {  # in pytorchvideo's checkpoint, and here
    "multipathway_blocks.0": "slow",
    "multipathway_blocks.1": "fast",
    "multipathway_fusion.conv_fast_to_slow": "lateral.conv",
    "multipathway_fusion.norm": "lateral.norm",
    "res_blocks.": "",
    "branch1_": "shortcut.",
    **{f"branch2.{layer}_{step}": f"{step}.{layer}" for layer in ("conv", "norm") for step in "abc"},
}


class ConvNorm(nn.Module):
    """A convolution over `time` frames and a square of `space` pixels, then BatchNorm."""

    def __init__(self, before: int, after: int, time: int = 1, space: int = 1, stride: int = 1, time_stride: int = 1):
        super().__init__()
        kernel, padding = (time, space, space), (time // 2, space // 2, space // 2)
        self.conv = nn.Conv3d(before, after, kernel, (time_stride, stride, stride), padding, bias=False)
        self.norm = nn.BatchNorm3d(after)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Stem(ConvNorm):
    def __init__(self, width: int, time: int) -> None:
        super().__init__(3, width, time, space=7, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(F.relu(super().forward(x)), (1, 3, 3), (1, 2, 2), (0, 1, 1))


class Bottleneck(nn.Module):
    def __init__(self, before: int, after: int, time: int, stride: int) -> None:
        super().__init__()
        self.a = ConvNorm(before, after // 4, time)
        self.b = ConvNorm(after // 4, after // 4, space=3, stride=stride)
        self.c = ConvNorm(after // 4, after)
        self.shortcut = nn.Identity() if before == after else ConvNorm(before, after, stride=stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.c(F.relu(self.b(F.relu(self.a(x))))) + self.shortcut(x))


class Stage(nn.Module):
    """Both paths, and then the lateral connection that adds the fast path's channels to the slow one's."""

    def __init__(self, slow: nn.Module, fast: nn.Module, fast_width: int, is_last: bool = False) -> None:
        super().__init__()
        self.slow, self.fast = slow, fast
        self.lateral = None if is_last else ConvNorm(fast_width, 2 * fast_width, 7, time_stride=_FAST_FRAMES_PER_SLOW)

    def forward(self, slow: Tensor, fast: Tensor) -> tuple[Tensor, Tensor]:
        slow, fast = self.slow(slow), self.fast(fast)
        if self.lateral is not None:
            slow = torch.cat([slow, F.relu(self.lateral(fast))], dim=1)
        return slow, fast


class SlowFast(nn.Module):
    def __init__(self, pixels: Pixels, slow_frames: list[int]) -> None:
        super().__init__()
        self.pixels = pixels
        self.register_buffer("slow_frames", torch.tensor(slow_frames), persistent=False)
        before, fast_before = 64, 64 // _FAST_SHARE
        self.blocks = nn.ModuleList([Stage(Stem(before, time=1), Stem(fast_before, time=5), fast_before)])
        for width, blocks, slow_time, stride in ((256, 3, 1, 1), (512, 4, 1, 2), (1024, 6, 3, 2), (2048, 3, 3, 2)):
            fast_width = width // _FAST_SHARE
            slow = _path(before + 2 * fast_before, width, blocks, slow_time, stride)
            fast = _path(fast_before, fast_width, blocks, 3, stride)
            self.blocks.append(Stage(slow, fast, fast_width, is_last=width == 2048))
            before, fast_before = width, fast_width

    def forward(self, frames: Tensor) -> Tensor:
        slow, fast = self.pixels(frames.index_select(1, self.get_buffer("slow_frames"))), self.pixels(frames)
        for stage in self.blocks:
            slow, fast = stage(slow, fast)
        return torch.cat([slow.mean((2, 3, 4)), fast.mean((2, 3, 4))], dim=1)


def _path(before: int, after: int, blocks: int, time: int, stride: int) -> nn.Module:
    rest = (Bottleneck(after, after, time, stride=1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(before, after, time, stride), *rest)


def build(card: BackboneCard, weights: Path) -> nn.Module:
    pixels = Pixels(card.options["mean"], card.options["std"])
    state = renamed(read_state(card, weights, "model_state"), "", _NAMES)
    return load_whole(card, weights, lambda: SlowFast(pixels, card.options["slow_frames"]), state, ("blocks.6.",))
