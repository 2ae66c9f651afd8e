"""Attention over a video's clips."""

import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.dropout import Dropout


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, heads: int, dropout: float = 0) -> Tensor:
    """Scaled dot-product attention on (videos, length, width) tensors. `mask` is true for real keys."""
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    allowed = None if mask is None else mask[:, None, None]
    return F.scaled_dot_product_attention(query, key, value, allowed, dropout).transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """One head, with a skip connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(width, 3 * width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).chunk(3, -1)
        return x + self.dropout(attend(query, key, value, mask, heads=1))
