"""Reference networks with seeded weights, saved in each publisher's exact format. The tests use them too."""

import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn


@cache
def import_panns() -> Any:
    """Importing panns_inference runs wget unless it finds its label file, so it gets a home that has one."""
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home, USERPROFILE=home):
        Path(home, "panns_data").mkdir()
        Path(home, "panns_data", "class_labels_indices.csv").write_text("index,mid,display_name\n0,/m/0,none\n")
        from panns_inference import models
    return models


def cnn14() -> nn.Module:
    return import_panns().Cnn14(32000, 1024, 320, 64, 50, 14000, 527)


def slowfast() -> nn.Module:
    # pytorchvideo imports fvcore, which scripts two losses that SlowFast never uses. torch 2.16 has no TorchScript.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        from pytorchvideo.models.hub import slowfast_r50

    return slowfast_r50(pretrained=False)


def resnet3d34(year: int) -> nn.Module:
    """Hara's network, put together from torchvision's parts so that it shares no code with avfeat's."""
    from torchvision.models.video.resnet import BasicBlock, Conv3DSimple, VideoResNet

    class Subsample(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = nn.functional.avg_pool3d(x, 1, 2)
            return torch.cat([x, torch.zeros_like(x)], 1)

    def stem() -> nn.Module:
        return nn.Sequential(
            nn.Conv3d(3, 64, 7, (1, 2, 2), 3, bias=False), nn.BatchNorm3d(64), nn.ReLU(True), nn.MaxPool3d(3, 2, 1)
        )

    network = VideoResNet(BasicBlock, [Conv3DSimple] * 4, [3, 4, 6, 3], stem)
    for layer in (network.layer2, network.layer3, network.layer4) if year == 2017 else ():
        layer[0].downsample = Subsample()
    return network


HARA_NAMES = {
    "stem.0.": "conv1.",
    "stem.1.": "bn1.",
    ".conv1.0.": ".conv1.",
    ".conv1.1.": ".bn1.",
    ".conv2.0.": ".conv2.",
    ".conv2.1.": ".bn2.",
}


def hara_name(name: str) -> str:
    return next((name.replace(ours, theirs) for ours, theirs in HARA_NAMES.items() if ours in name), name)


def seeded(make: Callable[[], nn.Module], example: Any) -> nn.Module:
    """BatchNorms get random scales and the statistics of `example`, so that every layer matters."""
    torch.manual_seed(0)
    network = make().eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.train()
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.3, 0.7)
            nn.init.uniform_(module.bias, -0.1, 0.4)
    with torch.no_grad():
        network(example)
    return network.eval().requires_grad_(False)


def _pictures(frames: int, size: int, scale: float = 1.0) -> torch.Tensor:
    coarse = torch.randn(2, 3, frames // 4, 8, 8, generator=torch.Generator().manual_seed(1))
    return scale * nn.functional.interpolate(coarse, (frames, size, size), mode="trilinear") * 1.5


def write_checkpoint(name: str, path: Path) -> nn.Module:
    """Save a seeded checkpoint for a feature, or for `resnet3d34-2017`, and return the reference network."""
    if name == "slowfast":
        fast = _pictures(32, 64)
        torch.manual_seed(0)
        network = slowfast()
        seeded(lambda: nn.Sequential(*network.blocks[:5]), [fast[:, :, ::4], fast])
        torch.save({"model_state": network.state_dict()}, path)
    elif name == "panns":
        noise = torch.randn(4, 32000, generator=torch.Generator().manual_seed(1)) * torch.logspace(-4, -0.5, 4)[:, None]
        network = seeded(cnn14, noise * torch.linspace(0, 20, 32000).sin())
        torch.save(
            {"model": network.state_dict(), "sampler": {"indexes": np.arange(5)}},
            path,
            _use_new_zipfile_serialization=False,
        )
    elif name == "resnet3d18":
        from torchvision.models.video import r3d_18

        network = seeded(r3d_18, _pictures(16, 64))
        torch.save(network.state_dict(), path)
    elif name.startswith("resnet3d34"):
        old = name.endswith("2017")
        network = seeded(lambda: resnet3d34(2017 if old else 2020), _pictures(16, 112, 60 if old else 1))
        state = {hara_name(key): tensor for key, tensor in network.state_dict().items()}
        state = {f"module.{key}": tensor for key, tensor in state.items() if "tracked" not in key} if old else state
        torch.save(
            {"arch": "resnet-34", "epoch": 200, "state_dict": state}, path, _use_new_zipfile_serialization=not old
        )
    else:  # For machines that cannot download these two.
        from safetensors.torch import save_model

        torch.manual_seed(0)
        if name == "clip":
            import open_clip

            network = open_clip.create_model("ViT-B-32-quickgelu")
        else:
            from transformers import WhisperConfig, WhisperForConditionalGeneration

            network = WhisperForConditionalGeneration(WhisperConfig())
        save_model(network, str(path))
    return network.eval()
