"""Videos and texts as the `moments` network takes them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avfeat.datasets.query_features import encoder_for, text_feature
from avfeat.engines.text import TextEncoder, TextStates
from avfeat.files import PathLike
from avfeat.learning.examples import Inputs
from avfeat.search.bank import Bank
from avfeat.search.calibration import calibration_for
from avfeat.search.maths import logit
from avfeat.search.pictures import Pictures
from avfeat.search.seen import PromptScorer
from avfeat.store import Video


class Tile(NamedTuple):
    """Clips [first, end) of a video, which is read one tile at a time."""

    first: int
    end: int
    # It answers for the moments whose middles lie between these. Its neighbours have more context for the others.
    core_first: float
    core_end: float


def tiles_of(clips: int, size: int) -> list[Tile]:
    """Tiles that overlap by half, so that any moment of up to half their size lies whole in the one that answers."""
    if clips <= size:
        return [Tile(0, clips, 0, clips)]
    firsts = [*range(0, clips - size, size // 2), clips - size]
    borders = [0, *((one + other + size) / 2 for one, other in pairwise(firsts)), clips]
    return [Tile(first, first + size, *borders[number : number + 2]) for number, first in enumerate(firsts)]


def clip_features(inputs: Inputs, video: Video) -> Tensor:
    """(clips, feature width): every picture and sound feature, side by side."""
    example = inputs.example(video)
    if not inputs.second:
        return example.picture
    return torch.cat([example.picture, example.sound if example.has_audio else torch.zeros_like(example.sound)], 1)


def text_rows(texts: Sequence[TextStates]) -> Tensor:
    """(texts, text width): the embedding at unit length, then the mean of the words' tokens."""
    words = [text.tokens[1:-1] if len(text.tokens) > 2 else text.tokens for text in texts]
    tokens = torch.from_numpy(np.stack([each.mean(axis=0) for each in words]))
    return torch.cat([F.normalize(torch.from_numpy(np.stack([text.embedding for text in texts])), dim=1), tokens], 1)


class Cosine:
    """Where the feature that shares the text's space lies among `clip_features`, if there is one."""

    def __init__(self, inputs: Inputs, embedding_width: int) -> None:
        self._total, self._columns, name = 0, slice(0), text_feature(inputs.specs)
        for each in inputs.first + inputs.second:
            width = inputs.specs[each].width
            if each == name and width == embedding_width:
                self._columns = slice(self._total, self._total + width)
            self._total += width

    def direction(self, text_row: Tensor) -> Tensor:
        """A clip's product with it is its cosine with the text, less that of the average training clip."""
        direction = text_row.new_zeros(self._total)
        direction[self._columns] = text_row[: len(direction[self._columns])]
        return direction


class Resemblance:
    """How well each clip shows a text, as `find` judges it without training.

    A cosine less that of the average training clip compares across videos only if those clips are many and varied.
    So where avfeat made the features, this takes its place in judging whether a span shows the query at all.
    """

    def __init__(self, inputs: Inputs, weights: Mapping[str, PathLike]) -> None:
        name = text_feature(inputs.specs)
        self.available = name in inputs.specs and not inputs.specs[name].imported
        if self.available:
            self._pictures = _pictures(name, encoder_for(inputs.specs, weights))

    def logits(self, video: Video, text: TextStates) -> Tensor | None:
        if not self.available:
            return None
        return torch.from_numpy(logit(PromptScorer(self._pictures, text.embedding).clip_scores(video))).float()


def for_presence(matches: Tensor, resemblance: Tensor | None, tile: Tile) -> Tensor:
    if resemblance is None:
        return matches
    return torch.cat([resemblance[tile.first : tile.end, None].to(matches.device), matches[:, 1:]], 1)


@lru_cache(maxsize=2)
def _pictures(feature: str, encoder: TextEncoder) -> Pictures:
    calibration = calibration_for(feature)
    return Pictures(feature, calibration, Bank(encoder, calibration))
