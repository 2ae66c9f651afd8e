"""UMT: Unified Multi-modal Transformers (Liu et al., 2022), without its text branch. Every layer is pre-LayerNorm."""

from typing import cast

import torch
from torch import Tensor, nn

from avfeat.networks.attention import attend
from avfeat.networks.clips import Shape
from avfeat.networks.dropout import Dropout
from avfeat.networks.hallucination import Hallucinating, widen_start

MOST_CLIPS = 512  # learned positions; longer videos are scored in windows


class Positions(nn.Embedding):
    def __init__(self, width: int) -> None:
        super().__init__(MOST_CLIPS, width)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.arange(x.shape[1], device=x.device).expand(len(x), -1))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.heads, self.dropout = heads, Dropout(dropout)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        dropout = self.dropout.p if self.training else 0.0
        attended = attend(self.query(query), self.key(key), self.value(value), mask, self.heads, dropout)
        return self.dropout(self.out(attended))


class FeedForward(nn.Sequential):
    """With its norm and its skip."""

    def __init__(self, width: int, dropout: float) -> None:
        hidden = nn.Linear(width, 4 * width), nn.ReLU(), Dropout(dropout)
        super().__init__(nn.LayerNorm(width), *hidden, nn.Linear(4 * width, width), Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)

    @property
    def out(self) -> nn.Linear:
        return cast(nn.Linear, self[4])


class EncoderLayer(nn.Module):
    """Positions are added to queries and keys only."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.positions, self.norm = Positions(width), nn.LayerNorm(width)
        self.attention, self.feed_forward = Attention(width, heads, dropout), FeedForward(width, dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        value = self.norm(x)
        placed = value + self.positions(x)
        return self.feed_forward(x + self.attention(placed, placed, value, mask))


class Encoder(nn.Module):
    def __init__(self, features: int, width: int, heads: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(Dropout(input_dropout), nn.Linear(features, width))
        self.layer, self.norm = EncoderLayer(width, heads, dropout), nn.LayerNorm(width)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.norm(self.layer(self.project(features), mask))


class Bottleneck(nn.Module):
    """A few tokens gather from both streams; each stream then reads the tokens."""

    def __init__(self, width: int, heads: int, dropout: float, tokens: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Parameter(torch.empty(tokens, width)), Positions(width)
        self.stream_norms, self.token_norms = (nn.ModuleList(nn.LayerNorm(width) for _ in range(2)) for _ in range(2))
        self.gather, self.spread = (nn.ModuleList(Attention(width, heads, dropout) for _ in range(2)) for _ in range(2))
        self.feed_forwards = nn.ModuleList(FeedForward(width, dropout) for _ in range(2))
        self.norm = nn.LayerNorm(width)

    def forward(self, streams: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
        positions = self.positions(streams[0])
        values = [norm(stream) for norm, stream in zip(self.stream_norms, streams, strict=True)]
        tokens = self.tokens.expand(len(mask), -1, -1)
        query = self.token_norms[0](tokens)
        for gather, value in zip(self.gather, values, strict=True):
            tokens = tokens + gather(query, value + positions, value, mask)
        tokens = self.token_norms[1](tokens)
        parts = zip(streams, values, self.spread, self.feed_forwards, strict=True)
        return self.norm(sum(feed(x + spread(value + positions, tokens, tokens)) for x, value, spread, feed in parts))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.own, self.cross = Attention(width, heads, dropout), Attention(width, heads, dropout)
        self.feed_forward = FeedForward(width, dropout)

    def forward(self, x: Tensor, fused: Tensor, query_positions: Tensor, key_positions: Tensor, mask: Tensor) -> Tensor:
        value = self.norms[0](x)
        x = x + self.own(value + query_positions, value + query_positions, value, mask)
        x = x + self.cross(self.norms[1](x) + query_positions, fused + key_positions, fused, mask)
        return self.feed_forward(x)


class UMT(Hallucinating):
    most_clips = MOST_CLIPS

    def __init__(
        self, shape: Shape, width: int, heads: int, tokens: int, decoders: int, dropout: float, input_dropout: float
    ) -> None:
        if heads < 1 or width % heads or tokens < 1:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads}), with a token or more")
        encoders = [Encoder(size, width, heads, dropout, input_dropout) for size in (shape.picture, shape.sound)]
        super().__init__(encoders, width, lambda: EncoderLayer(width, heads, dropout))
        self.bottleneck = Bottleneck(width, heads, dropout, tokens)
        self.query_positions, self.key_positions = Positions(width), Positions(width)
        self.decoders = nn.ModuleList(DecoderLayer(width, heads, dropout) for _ in range(decoders))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
        self._initialise()

    def _initialise(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)
        # At full size the random branches drown the features, which a short schedule never undoes.
        for module in self.modules():
            if isinstance(module, Attention | FeedForward):
                _start_small(module.out, gain=0.1)
            elif isinstance(module, Encoder):
                projection = cast(nn.Linear, module.project[1])
                widen_start(projection, gain=0.95)
                nn.init.zeros_(projection.bias)
        _start_small(cast(nn.Linear, self.head[1]), gain=0.2)

    def primary(self, picture: Tensor, sound: Tensor, mask: Tensor) -> Tensor:
        x = fused = self.bottleneck((picture, sound), mask)
        positions = self.query_positions(x), self.key_positions(x)
        for decoder in self.decoders:
            x = decoder(x, fused, *positions, mask)
        return self.head(x).squeeze(-1)


def _start_small(layer: nn.Linear, gain: float) -> None:
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
