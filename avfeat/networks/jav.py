"""JAV: Joint Visual and Audio Learning for Video Highlight Detection (Badamdorj et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.attention import SelfAttention, attend
from avfeat.networks.clips import Shape
from avfeat.networks.dropout import Dropout
from avfeat.networks.hallucination import Hallucinating, widen_start


class Encoder(nn.Module):
    """One modality's self-attention. Adapting at a rate of 0.1 needs the closing LayerNorm."""

    def __init__(self, features: int, width: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        projection = nn.Linear(features, width)
        widen_start(projection, gain=0.45)
        self.project = nn.Sequential(Dropout(input_dropout), projection)
        self.attention = SelfAttention(width, dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.norm(self.attention(self.project(features), mask))


class BimodalAttention(nn.Module):
    """Attends to the other modality. The noise sentinel is one more key, with no value: weight on it is withheld."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.sentinel = nn.Parameter(torch.zeros(1, 1, width))
        self.dropout, self.norm = Dropout(dropout), nn.LayerNorm(width)

    def forward(self, x: Tensor, other: Tensor, mask: Tensor) -> Tensor:
        key, value = self.key_value(other).chunk(2, -1)
        key = torch.cat([key, self.sentinel.expand(len(x), 1, -1)], 1)
        heard = attend(self.query(x), key, F.pad(value, (0, 0, 0, 1)), F.pad(mask, (0, 1), value=True), heads=1)
        return self.norm(x + self.dropout(heard))


class JAV(Hallucinating):
    def __init__(self, shape: Shape, width: int, dropout: float, input_dropout: float) -> None:
        encoders = [Encoder(features, width, dropout, input_dropout) for features in (shape.picture, shape.sound)]
        super().__init__(encoders, width, lambda: SelfAttention(width, dropout))
        self.picture_to_sound = BimodalAttention(width, dropout)
        self.sound_to_picture = BimodalAttention(width, dropout)
        self.stream_weights = nn.Parameter(torch.zeros(4))
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), Dropout(dropout), nn.Linear(width, 1))

    def primary(self, picture: Tensor, sound: Tensor, mask: Tensor) -> Tensor:
        bimodal = self.picture_to_sound(picture, sound, mask), self.sound_to_picture(sound, picture, mask)
        weighted = zip(self.stream_weights.softmax(0), (picture, sound, *bimodal), strict=True)
        return self.head(sum(weight * stream for weight, stream in weighted)).squeeze(-1)
