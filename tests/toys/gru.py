"""Detectors as a user would write them, from layers that avfeat knows nothing about."""

from torch import nn

from avfeat.networks.attention import SelfAttention
from avfeat.networks.hallucination import Hallucinating


class Encoder(nn.Module):
    """Reads backward too and ignores the mask, so padding would change its outputs."""

    def __init__(self, features, width):
        super().__init__()
        self.gru = nn.GRU(features, width // 2, batch_first=True, bidirectional=True)
        self.mix, self.norm = nn.Conv1d(width, width, 3, padding=1), nn.LayerNorm(width)

    def forward(self, features, mask):
        states = self.gru(features)[0]
        return self.norm(states + self.mix(states.mT).mT)


class Gru(Hallucinating):
    def __init__(self, shape, width):
        encoders = [Encoder(shape.picture, width), Encoder(shape.sound, width)]
        super().__init__(encoders, width, lambda: SelfAttention(width, 0.0))
        self.head = nn.Linear(width, 1)

    def primary(self, picture, sound, mask):
        return self.head(picture + sound).squeeze(-1)


class Plain(nn.Module):
    """For the method "supervised". It uses one layer twice, and freezes another."""

    def __init__(self, shape, width):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(shape.picture, width, batch_first=True), nn.LayerNorm(width)
        self.frozen, self.head = nn.Linear(width, width, bias=False).requires_grad_(False), nn.Linear(width, 1)

    def forward(self, clips):
        states = self.norm(self.lstm(clips.picture)[0])
        return self.head(self.norm(states + self.frozen(states))).squeeze(-1)
