"""Text encoders: from texts to vectors in the same space as a feature's pictures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import msgspec
import numpy as np

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import Checkpoint, checkpoint_of
from avfeat.cards import BackboneCard
from avfeat.engines.text_graph import TextEngine, load_text_engine
from avfeat.errors import UsageError
from avfeat.files import PathLike, key_of
from avfeat.store.records import Spec

_TOKENS_PER_BATCH = 1024
_MAX_CHARACTERS = 10_000  # Far more than any tower reads. Cutting first bounds the tokenizer's time.
_MULTILINGUAL_VOCABULARY = 100_000  # English towers know 30,000 to 50,000 tokens; multilingual ones, 120,000 or more.


@dataclass(frozen=True)
class TextStates:
    tokens: np.ndarray  # (tokens, state width) float32: after the last LayerNorm, unprojected and unpadded
    embedding: np.ndarray  # (width,) float32


class TextEncoder:
    """Loads its network when first asked for a text, and keeps it. Threads may share one."""

    def __init__(self, card: BackboneCard, checkpoint: Checkpoint) -> None:
        self.card, self.checkpoint = card, checkpoint
        self.key = key_of(checkpoint.sha256, card.options)  # the same wherever the vectors are

    @cached_property
    def engine(self) -> TextEngine:
        return load_text_engine(self.card, self.checkpoint)

    @property
    def languages(self) -> Literal["en", "many"]:
        """Whether the tower reads only English, judged by its vocabulary."""
        if self.card.summary.startswith("ChineseCLIP"):  # Its vocabulary is small, but is not English.
            return "many"
        return "many" if self.engine.vocabulary >= _MULTILINGUAL_VOCABULARY else "en"

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """(texts, width) float32, not normalised. Words past the tower's limit are left out."""
        texts = list(texts)
        embeddings = np.empty((len(texts), self.card.width), np.float32)
        for position, states in self._encode(texts):
            embeddings[position] = states.embedding
        return embeddings

    def states(self, texts: Iterable[str]) -> list[TextStates]:
        found = dict(self._encode(list(texts)))
        return [found[position] for position in range(len(found))]

    def _encode(self, texts: list[str]) -> Iterator[tuple[int, TextStates]]:
        """Texts of one length are batched together, so that none is padded for another's sake."""
        tokens = [self.engine.tokenize(_valid_unicode(text[:_MAX_CHARACTERS])) for text in texts]
        by_length = defaultdict(list)
        for position, ids in enumerate(tokens):
            by_length[len(ids)].append(position)
        for length, positions in by_length.items():
            size = max(_TOKENS_PER_BATCH // length, 1)
            for start in range(0, len(positions), size):
                batch = positions[start : start + size]
                states, embeddings = self.engine.run(np.array([tokens[position] for position in batch], np.int64))
                for row, position in enumerate(batch):
                    yield position, TextStates(states[row, : self._unpadded(tokens[position])], embeddings[row])

    def _unpadded(self, ids: list[int]) -> int:
        """The text's length. One token of padding is counted, since SigLIP also ends a text with it."""
        if self.engine.padding not in ids:
            return len(ids)
        return ids.index(self.engine.padding) + 1


def reads_text(feature: str) -> bool:
    """Whether a stored feature's name, or a card's path, is that of a model with a text tower."""
    try:
        return backbone_card(feature).reads_text
    except UsageError:  # an imported feature, or one from a card that was not named
        return False


def text_encoder(feature: str, weights: PathLike | None = None, spec: Spec | None = None) -> TextEncoder:
    """The text side of `feature`. With a stored feature's `spec`, it must have the weights that made that feature."""
    card = backbone_card(feature)
    if not card.reads_text:
        raise UsageError(
            f"{card.name} has no text tower, so it cannot read prompts. "
            "Use clip, clip:MODEL/TAG, or an image-text model such as hf:google/siglip-base-patch16-224."
        )
    return _kept_encoder(msgspec.json.encode(card), checkpoint_of(card, spec, weights))


@lru_cache(maxsize=2)
def _kept_encoder(card: bytes, checkpoint: Checkpoint) -> TextEncoder:
    """The card comes as JSON because its options cannot be hashed."""
    return TextEncoder(msgspec.json.decode(card, type=BackboneCard), checkpoint)


def _valid_unicode(text: str) -> str:
    """A command line that is not UTF-8 leaves surrogates in its arguments, which tokenizers refuse."""
    return text.encode(errors="replace").decode()
