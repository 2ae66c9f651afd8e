"""The `quality` track: plain measures of the picture, which tell dark, blank, blurred and frozen footage."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from avfeat.cards import BackboneCard
from avfeat.media.chunks import STILL_SECONDS, Frames
from avfeat.store import Rows

_LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255
_FLAT_TOLERANCE = 4  # grey levels of 255
_EDGE_PIXELS = 8  # A sharp edge makes most of its step within one pixel of these.
_BLOCKS = 14


class Quality(NamedTuple):
    """The columns of the track. All run from 0 to 1, and describe the centre of the frame."""

    brightness: float  # the grey level of the brightest parts (the 98th percentile)
    contrast: float  # the standard deviation of grey levels
    flatness: float  # the share of the picture that is one grey level, as a title's background is
    sharpness: float  # the steepest steps between neighbouring pixels, as a share of the steps over a longer distance
    motion: float  # the mean change in grey level over a fifth of a second
    change: float  # the largest change in any part of the picture since the row before, or over that fifth


def measure(frame: np.ndarray, next_frame: np.ndarray, earlier: np.ndarray | None) -> Quality:
    """Frames are square arrays of grey levels."""
    levels = np.bincount(np.round(frame * 255).astype(int).ravel(), minlength=256) / frame.size
    near, far = (_steepest_step(frame, distance) for distance in (1, _EDGE_PIXELS))
    moved = np.abs(next_frame - frame)
    changed = moved if earlier is None else np.maximum(moved, np.abs(earlier - frame))
    return Quality(
        brightness=float(np.searchsorted(np.cumsum(levels), 0.98) / 255),
        contrast=float(frame.std()),
        flatness=float(np.convolve(levels, np.ones(2 * _FLAT_TOLERANCE + 1)).max()),
        sharpness=min(near / max(far, 1e-3), 1.0),
        motion=float(moved.mean()),
        change=float(changed.reshape(_BLOCKS, len(frame) // _BLOCKS, _BLOCKS, -1).mean(axis=(1, 3)).max()),
    )


def _steepest_step(frame: np.ndarray, distance: int) -> float:
    """The lesser of the two directions, so that a smear from panning, or the edge of black bars, does not pass."""
    across = np.abs(frame[::2, distance:] - frame[::2, :-distance])
    down = np.abs(frame[distance:, ::2] - frame[:-distance, ::2])
    return float(min(np.quantile(across, 0.997), np.quantile(down, 0.997)))


class QualityBuilder:
    def __init__(self) -> None:
        self.starts: list[float] = []
        self.rows: list[Quality] = []
        self.earlier: np.ndarray | None = None

    def feed(self, chunk: Frames) -> None:
        frame, next_frame = chunk.pixels @ _LUMA
        self.starts.append(chunk.start // STILL_SECONDS * STILL_SECONDS)
        self.rows.append(measure(frame, next_frame, self.earlier))
        self.earlier = frame

    def finish(self, seconds: float) -> Rows:
        times = np.column_stack([self.starts, [*self.starts[1:], max(seconds, self.starts[-1] + 1e-3)]])
        return Rows(times, np.array(self.rows, np.float32))


class QualityExtractor:
    def start(self) -> QualityBuilder:
        return QualityBuilder()


def load(card: BackboneCard, weights: Path, hardware: object) -> QualityExtractor:
    return QualityExtractor()
