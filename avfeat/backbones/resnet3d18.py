"""R3D-18 (Tran et al., 2018), from torchvision: the mean of the last stage."""

from pathlib import Path

from torch import nn
from torchvision.models.video import r3d_18

from avfeat.backbones.layers import Pixels
from avfeat.backbones.loading import load_whole, read_state
from avfeat.cards import BackboneCard


def build(card: BackboneCard, weights: Path) -> nn.Module:
    network = load_whole(card, weights, r3d_18, read_state(card, weights))
    network.fc = nn.Identity()
    return nn.Sequential(Pixels(card.options["mean"], card.options["std"]), network).eval()
