"""Cutting off a wide frame's sides before it is scaled, which saves up to two fifths of the work.

The scaler must sample the narrower frame at the same places as it would the whole one. So the cuts fall only where the
edge of a scaled column all but meets the edge of a pair of source columns, which share their chroma. About one
value in a hundred then differs from the whole frame's, by a few levels at most.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import av
import numpy as np

_FORMATS = ("yuv420p", "yuvj420p")
_SUBSAMPLING = (1, 2, 2)
_FILTER_REACH = 6  # scaled columns on each side that the filters read: two for luma, and four or five for chroma
_MOST_SHIFT = 0.005  # of a scaled column
_MOST_KEPT = 0.85  # Copying more of the frame would cost as much as it saves.


@dataclass(frozen=True)
class Strip:
    """The same columns of a frame, before and after scaling."""

    source: range
    scaled: range


def strip_for(frame: av.VideoFrame, scaled_width: int, wanted: range) -> Strip | None:
    """A strip that holds the `wanted` scaled columns. None if the frame has to be scaled whole."""
    if frame.format.name not in _FORMATS or frame.width % 2 or frame.width <= scaled_width:
        return None
    return _narrowest_strip(frame.width, scaled_width, wanted)


@lru_cache(64)
def _narrowest_strip(width: int, scaled_width: int, wanted: range) -> Strip | None:
    step = width / scaled_width

    def source_of(edge: int) -> int:
        return 2 * round(edge * step / 2)

    # FFmpeg gives pairs of columns one chroma at even widths, and each its own at odd ones. That must carry over.
    every = range(0, scaled_width + 1, 1 if scaled_width % 2 else 2)
    edges = [edge for edge in every if abs(source_of(edge) / step - edge) <= _MOST_SHIFT]
    lefts = [edge for edge in edges if edge <= wanted.start - _FILTER_REACH]
    rights = [edge for edge in edges if edge >= wanted.stop + _FILTER_REACH]
    strips = [range(left, right) for left, right in product(lefts, rights) if (right - left) % 2 == scaled_width % 2]
    best = min(strips, key=len, default=None)
    if best is None or len(best) > _MOST_KEPT * scaled_width:
        return None
    return Strip(source=range(source_of(best.start), source_of(best.stop)), scaled=best)


def columns_of(frame: av.VideoFrame, columns: range) -> av.VideoFrame:
    """A copy, since other features may need the whole frame."""
    narrow = av.VideoFrame(len(columns), frame.height, frame.format.name)
    for source, target, step in zip(frame.planes, narrow.planes, _SUBSAMPLING, strict=True):
        plane_pixels(target)[:] = plane_pixels(source)[:, columns.start // step : columns.stop // step]
    for fact in ("colorspace", "color_range", "color_trc", "color_primaries", "chroma_location"):
        setattr(narrow, fact, getattr(frame, fact))
    return narrow


def plane_pixels(plane: Any) -> np.ndarray:
    """(height, width) uint8: a view of one plane of an 8-bit frame."""
    return np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
