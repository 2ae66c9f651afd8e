"""ResNet3D-34 (Hara et al., 2018), for both generations of its Kinetics checkpoint: the mean of the last stage."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import load_whole, read_state
from avfeat.cards import BackboneCard


class ZeroPaddedShortcut(nn.Module):
    """The 2017 shortcut: every second position, with zeros for the new channels."""

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2, ::2], (0, 0, 0, 0, 0, 0, 0, x.shape[1]))


class Block(nn.Module):
    def __init__(self, before: int, after: int, projected: bool) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv3d(before, after, 3, stride, 1, bias=False), nn.BatchNorm3d(after)
        self.conv2, self.bn2 = nn.Conv3d(after, after, 3, 1, 1, bias=False), nn.BatchNorm3d(after)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 and projected:
            self.downsample = nn.Sequential(nn.Conv3d(before, after, 1, stride, bias=False), nn.BatchNorm3d(after))
        elif stride > 1:
            self.downsample = ZeroPaddedShortcut()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet3D34(nn.Module):
    def __init__(self, pixels: Pixels, projected: bool) -> None:
        super().__init__()
        self.pixels = pixels
        self.conv1, self.bn1 = nn.Conv3d(3, 64, 7, (1, 2, 2), 3, bias=False), nn.BatchNorm3d(64)
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(before, after, projected), *(Block(after, after, projected) for _ in range(blocks - 1)))
            for before, after, blocks in ((64, 64, 3), (64, 128, 4), (128, 256, 6), (256, 512, 3))
        )

    def forward(self, frames: Tensor) -> Tensor:
        x = self.maxpool(F.relu(self.bn1(self.conv1(self.pixels(frames)))))
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3, 4))


def build(card: BackboneCard, weights: Path) -> nn.Module:
    state = read_state(card, weights, "state_dict")
    projected = any(".downsample." in name for name in state)
    pixels = Pixels(**card.options["2020" if projected else "2017"])
    return load_whole(card, weights, lambda: ResNet3D34(pixels, projected), state, ("fc.",))
