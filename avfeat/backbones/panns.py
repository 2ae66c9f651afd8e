"""PANN CNN14 (Kong et al., 2020): the embedding before the AudioSet classifier."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.backbones.layers import LogMel
from avfeat.backbones.loading import load_whole, read_state
from avfeat.cards import BackboneCard

_WIDTHS = (1, 64, 128, 256, 512, 1024, 2048)


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)
        self.pool = nn.Identity() if after == _WIDTHS[-1] else nn.AvgPool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))))


class Cnn14(nn.Module):
    def __init__(self, window: int, hop: int, bands: int) -> None:
        super().__init__()
        self.logmel_extractor = LogMel(torch.empty(window // 2 + 1, bands), hop)
        self.bn0 = nn.BatchNorm2d(bands)
        for number in range(1, len(_WIDTHS)):
            self.add_module(f"conv_block{number}", Block(_WIDTHS[number - 1], _WIDTHS[number]))
        self.fc1 = nn.Linear(_WIDTHS[-1], _WIDTHS[-1])

    def forward(self, samples: Tensor) -> Tensor:
        decibels = 10 * self.logmel_extractor(samples)[:, None]  # (batch, 1, steps, bands)
        x = self.bn0(decibels.transpose(1, 3)).transpose(1, 3)
        for number in range(1, len(_WIDTHS)):
            x = self.get_submodule(f"conv_block{number}")(x)
        x = x.mean(3)
        return F.relu(self.fc1(x.amax(2) + x.mean(2)))


def build(card: BackboneCard, weights: Path) -> nn.Module:
    state = read_state(card, weights, "model")
    return load_whole(card, weights, lambda: Cnn14(**card.options), state, ("spectrogram_extractor.", "fc_audioset."))
