"""Whisper's encoder (Radford et al., 2023), from transformers: a state for each 20 ms of a 30 s window."""

from pathlib import Path

import torch
from torch import Tensor, nn

from avfeat.backbones.downloads import no_hub_telemetry
from avfeat.backbones.layers import LogMel
from avfeat.backbones.loading import load_whole, read_state
from avfeat.cards import BackboneCard

_WINDOW, _HOP, _PREFIX = 400, 160, "model.encoder."


class Whisper(nn.Module):
    def __init__(self, mel: LogMel, encoder: nn.Module) -> None:
        super().__init__()
        self.mel, self.encoder = mel, encoder

    def forward(self, samples: Tensor) -> Tensor:
        mel = self.mel(samples)[:, :-1].transpose(1, 2)
        mel = torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8)
        return self.encoder((mel + 4) / 4)[0]


def build(card: BackboneCard, weights: Path) -> nn.Module:
    no_hub_telemetry()
    from transformers.audio_utils import mel_filter_bank
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    config, rate = WhisperConfig(**card.options, attn_implementation="sdpa"), card.input.rate
    state = {name.removeprefix(_PREFIX): t for name, t in read_state(card, weights).items() if name.startswith(_PREFIX)}
    filters = mel_filter_bank(_WINDOW // 2 + 1, config.num_mel_bins, 0, rate / 2, rate, "slaney", "slaney")
    encoder = load_whole(card, weights, lambda: WhisperEncoder(config), state)
    encoder.loss_type = "ForCausalLM"  # unused, but tracing reads every attribute, and an unset one prints a warning
    return Whisper(LogMel(torch.from_numpy(filters).float(), _HOP), encoder).eval()
