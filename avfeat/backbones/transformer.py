"""The transformer encoder that CLIP's picture tower and Whisper share, with LayerNorm before each step.

Their own libraries take several seconds to import, which is longer than a short video takes.
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    """From (batch, tokens, width) to the same."""

    def __init__(self, width: int, heads: int, hidden: int, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.heads, self.activation = heads, activation
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self._attend(self.attention_norm(x))
        return x + self.contract(self.activation(self.expand(self.feed_forward_norm(x))))

    def _attend(self, x: Tensor) -> Tensor:
        query, key, value = (  # each (batch, heads, tokens, width / heads)
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        return self.merge(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
