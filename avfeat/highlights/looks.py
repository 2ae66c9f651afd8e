"""A frame's look: two tiny views by which a copy of it can be known."""

from functools import lru_cache

import numpy as np

LOOK_SIDE = 12
_BAR_LEVELS = 8
_BORDER = 0.07  # of each side is left out, since bars bleed into it
_LARGEST_BAR = 0.35


def looks_of(pixels: np.ndarray, aspect: float) -> np.ndarray:
    """(2, LOOK_SIDE, LOOK_SIDE, 3) uint8, from a frame of this display aspect that was squeezed into a square.

    The first view is the picture within any black bars, and matches a copy that was letterboxed or squeezed. The
    second is its middle square, and matches one that was cropped.
    """
    planes = pixels.transpose(2, 0, 1).astype(np.float32)
    left, top = _bar(planes[1].mean(axis=0)), _bar(planes[1].mean(axis=1))
    side = min((1 - 2 * left) * aspect, 1 - 2 * top)  # of the middle square, as a share of the frame's height
    views = [
        _averages(round(down, 3), len(pixels)) @ planes @ _averages(round(across, 3), len(pixels)).T
        for across, down in ((left, top), ((1 - side / aspect) / 2, (1 - side) / 2))
    ]
    return (np.array(views).transpose(0, 2, 3, 1) + 0.5).astype(np.uint8)


def _bar(brightness: np.ndarray) -> float:
    """The share of the rows, or columns, that a black bar takes at each end, to a fraction of a row."""
    if brightness[0] > _BAR_LEVELS:
        return 0.0
    ends = []
    for line in (brightness, brightness[::-1]):
        first = min(int(np.argmax(line > max(_BAR_LEVELS, 0.3 * line.mean()))), len(line) - 2)
        lit = line[max(first - 1, 0) : first + 1].sum() / max(line[first + 1], 1.0)  # the part of these rows in picture
        ends.append(first + 1 - min(float(lit), 1.3))
    return min(max(min(ends), 0) / len(brightness), _LARGEST_BAR)


@lru_cache(256)
def _averages(margin: float, side: int) -> np.ndarray:
    """(LOOK_SIDE, side): weights that average a row or column into cells, leaving out a margin at each end."""
    margin += _BORDER * (1 - 2 * margin)
    cell = side * (1 - 2 * margin) / LOOK_SIDE
    centres = side * margin + cell * (np.arange(LOOK_SIDE) + 0.5)
    weights = np.maximum(1 - np.abs(np.arange(side) + 0.5 - centres[:, None]) / max(cell, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
