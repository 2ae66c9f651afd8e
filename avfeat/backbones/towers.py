"""What a backbone's `build_text(card, weights)` returns: the text side of an image-text model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import nn


@dataclass(frozen=True)
class TextTower:
    # From (batch, tokens) int64 to each token's last state and to the embeddings. A batch's texts are equally long.
    network: "nn.Module"
    # The publisher's tokenizer. It pads only for a network that was trained to read the padding.
    tokenize: Callable[[str], list[int]]
    # The same tokenizer in a form that loads without torch, if there is one.
    portable_tokenizer: "Tokenizer | None"
    vocabulary: int  # how many tokens it knows
    padding: int | None = None  # the token that `tokenize` pads with, if it does
    fixes_text: bool = False  # Does `tokenize` repair the text with ftfy first, as open_clip does?
