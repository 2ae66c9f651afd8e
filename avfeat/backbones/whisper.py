"""Whisper's encoder (Radford et al., 2023): a state for each 20 ms of a 30 s window."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.backbones.layers import LogMel
from avfeat.backbones.loading import load_whole, read_state, renamed
from avfeat.backbones.transformer import Block
from avfeat.cards import BackboneCard

_WINDOW, _HOP = 400, 160
_NAMES = {  # in transformers' checkpoints, and here
    "embed_positions.weight": "positions",
    "self_attn_layer_norm": "attention_norm",
    "final_layer_norm": "feed_forward_norm",
    "self_attn.q_proj": "query",
    "self_attn.k_proj": "key",
    "self_attn.v_proj": "value",
    "self_attn.out_proj": "merge",
    "fc1": "expand",
    "fc2": "contract",
}


class Encoder(nn.Module):
    """From (batch, bands, steps) to (batch, steps / 2, width)."""

    def __init__(self, card: BackboneCard) -> None:
        super().__init__()
        options, width = card.options, card.options["d_model"]
        self.conv1 = nn.Conv1d(options["num_mel_bins"], width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.empty(card.input.states, width))
        self.layers = nn.Sequential()
        for _ in range(options["encoder_layers"]):
            block = Block(width, options["encoder_attention_heads"], options["encoder_ffn_dim"], F.gelu)
            block.key = nn.Linear(width, width, bias=False)
            self.layers.append(block)
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, mel: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel)))).transpose(1, 2)
        return self.layer_norm(self.layers(x + self.positions))


class Whisper(nn.Module):
    def __init__(self, mel: LogMel, encoder: nn.Module) -> None:
        super().__init__()
        self.mel, self.encoder = mel, encoder

    def forward(self, samples: Tensor) -> Tensor:
        mel = self.mel(samples)[:, :-1].transpose(1, 2)
        mel = torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8)
        return self.encoder((mel + 4) / 4)


def build(card: BackboneCard, weights: Path) -> nn.Module:
    state = renamed(read_state(card, weights), "model.encoder.", _NAMES)
    encoder = load_whole(card, weights, lambda: Encoder(card), state)
    filters = _mel_filters(card.options["num_mel_bins"], card.input.rate)
    return Whisper(LogMel(torch.from_numpy(filters).float(), _HOP), encoder).eval()


def _mel_filters(bands: int, rate: int) -> np.ndarray:
    """(frequencies, bands): triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mel)."""
    mel_per_log = 27 / np.log(6.4)
    mels = np.linspace(0, 15 + mel_per_log * np.log(rate / 2 / 1000), bands + 2)
    corners = np.where(mels < 15, mels / 15, np.exp((mels - 15) / mel_per_log)) * 1000
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / rate)
    triangles = [np.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.stack(triangles, axis=1) * 2 / (corners[2:] - corners[:-2])
