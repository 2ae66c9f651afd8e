"""Backbones small enough for any test: the mean colour of each quarter of the picture, and the sound's loudness."""

import torch
from torch import nn

from avfeat.backbones.loading import load_whole, read_state


class Toy(nn.Module):
    def __init__(self, picture):
        super().__init__()
        self.picture, self.gain = picture, nn.Parameter(torch.empty(1))

    def forward(self, x):
        if self.picture:
            return self.gain * nn.functional.avg_pool2d(x.float().mean(1).permute(0, 3, 1, 2), 8).flatten(1) / 255
        return self.gain * torch.stack([x.abs().mean(1), (x[:, 1:] - x[:, :-1]).abs().mean(1)], 1) + 0.01


def build(card, weights):
    return load_whole(card, weights, lambda: Toy(card.input.modality == "picture"), read_state(card, weights))
