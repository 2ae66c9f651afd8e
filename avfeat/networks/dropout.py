"""Dropout whose random numbers cost an eighth of torch's, which on CPU take a quarter of a training step."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Draws one random byte per element, so the rate is rounded down to a multiple of 1/256."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or x.device.type != "cpu" or not 1 / 256 <= self.p < 1:
            return super().forward(x)
        dropped = int(self.p * 256)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        keep = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(dropped)
        return x * keep.to(x.dtype).mul_(256 / (256 - dropped))
