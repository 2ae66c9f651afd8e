"""The front ends that take raw pixels and samples, so that engines move as few bytes as they can."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Pixels(nn.Module):
    """From (batch, frames, height, width, 3) uint8 to normalised (batch, 3, frames, height, width)."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], white: float = 255) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean) * white, persistent=False)
        self.register_buffer("scale", 1 / (torch.tensor(std) * white), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        width = int(frames.shape[3])  # Whole rows at a time: broadcasting over three numbers is slow.
        rows = (frames.flatten(3).float() - self.mean.repeat(width)) * self.scale.repeat(width)
        return rows.unflatten(3, (width, 3)).permute(0, 4, 1, 2, 3).contiguous()


class LogMel(nn.Module):
    """From (batch, samples) to (batch, steps, bands): log10 of mel power, by a centred, reflected Hann STFT."""

    melW: Tensor  # (frequencies, bands), named as in PANN's checkpoint
    window: Tensor

    def __init__(self, filters: Tensor, hop: int) -> None:
        super().__init__()
        self.size, self.hop = 2 * (len(filters) - 1), hop
        self.register_buffer("melW", filters)
        self.register_buffer("window", torch.hann_window(self.size), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        with torch.autocast(samples.device.type, enabled=False):  # The floor underflows in half precision.
            # OpenVINO cannot convert the STFT's own padding where the length varies.
            padded = nn.functional.pad(samples[:, None], [self.size // 2] * 2, "reflect")[:, 0]
            spectrum = torch.view_as_real(
                torch.stft(padded, self.size, self.hop, window=self.window, center=False, return_complex=True)
            )
            return (spectrum.square().sum(-1).transpose(1, 2) @ self.melW).clamp(min=1e-10).log10()
