"""How one file and one card add a track: rows with their own times, or events.

The card has `output = "rows"` or `"events"`, and the input rule `frames`, `stills` or `sound`. Its builder defines

    def load(card: BackboneCard, weights: Path, hardware: Hardware) -> TrackExtractor

which is called once per process. The decoder waits whenever an extractor falls behind, so a slow one costs no memory.
"""

from typing import Protocol

import numpy as np

from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError, VideoError
from avfeat.media.chunks import Chunk
from avfeat.store import Events, Rows, Track


class TrackBuilder(Protocol):
    """Builds one video's track. Calls come one at a time and in order. Raise `VideoError` to fail the video."""

    def feed(self, chunk: Chunk) -> None:
        """Take the next frames or samples. A video without sound gives no samples."""

    def finish(self, seconds: float) -> Track:
        """The video has ended, after `seconds`."""


class TrackExtractor(Protocol):
    def start(self) -> TrackBuilder:
        """Begin a video. Several videos' builders may be running at once, on different threads."""


def check_track(card: BackboneCard, track: Track) -> None:
    """Refuse a track that is not what its card promises."""
    if not isinstance(track, Rows if card.output == "rows" else Events):
        raise AvfeatError(f"The card of {card.name} promises {card.output}, but it gave {type(track).__name__}.")
    if isinstance(track, Rows):
        check_width(card, track.vectors.shape[-1])
        check_finite(card, track.vectors)


def check_width(card: BackboneCard, width: int) -> None:
    if width != card.width:
        raise AvfeatError(
            f"The card of {card.name} says width = {card.width}, but its vectors are {width} wide. Correct the card."
        )


def check_finite(card: BackboneCard, vectors: np.ndarray) -> None:
    if not np.isfinite(vectors).all():
        raise VideoError(f"{card.name} gave values that are not finite; check its weights")
