"""Frames that do not belong in a reel, told from their pixels: blank ones, and title cards on a plain ground."""

from enum import IntEnum

import numpy as np

SIDE = 192  # Frames are judged at this size, whatever their shape.
SMALL_SIDE = 48
_BLOCK = 16
_DARK_LEVELS, _LEAST_LIT_SHARE = 40, 0.04
_BLANK_LEVELS = 28  # the range of a frame with nothing to see, or of the dark end of a fade
_FLAT_LEVELS, _INK_LEVELS = 12, 40  # the ranges of a block of plain ground, and of one with lettering
_STROKES = 1.3  # Rows that cross one edge vary by their range. Those that cross strokes vary by twice that, or more.
_ONE_COLOUR_LEVELS = 4
_LEAST_GROUND, _LEAST_LETTERED_SHARE, _LEAST_GROUND_IN_LETTERS = 0.5, 0.6, 0.45


class Flaw(IntEnum):
    NONE = 0
    BLANK = 1
    TITLE = 2
    DARK = 3  # a few lights in blackness
    HELD = 4  # before the picture begins, or after it ends


def may_be_flawed(small: np.ndarray) -> bool:
    """A quick test at SMALL_SIDE pixels that clears most footage: a flaw leaves much of the frame plain."""
    step = _BLOCK * SMALL_SIDE // SIDE
    corners = [small[row::step, column::step] for row in (0, step - 1) for column in (0, step - 1)]
    ranges = np.maximum.reduce(corners) - np.minimum.reduce(corners)
    return bool((ranges <= _FLAT_LEVELS).mean() >= _LEAST_GROUND)


def flaw_of(pixels: np.ndarray) -> Flaw:
    """`pixels` is (SIDE, SIDE, 3) uint8."""
    coarse = pixels[2::4, 2::4].reshape(-1, 3)
    otherwise = Flaw.DARK if (coarse.max(axis=1) > _DARK_LEVELS).mean() < _LEAST_LIT_SHARE else Flaw.NONE
    channel = int(np.argmax(np.ptp(coarse.T.copy(), axis=1)))  # the one that shows most
    count = SIDE // _BLOCK
    blocks = pixels[..., channel].reshape(count, _BLOCK, count, _BLOCK).swapaxes(1, 2).astype(np.int16)
    flat = blocks.reshape(count, count, -1)
    lows, highs = flat.min(axis=2), flat.max(axis=2)
    if highs.max() - lows.min() < _BLANK_LEVELS:
        return Flaw.BLANK
    ranges = highs - lows
    detailed = ranges > _FLAT_LEVELS
    if not detailed.any():
        return Flaw.BLANK
    if 1 - detailed.mean() < _LEAST_GROUND:
        return otherwise
    variation = np.abs(np.diff(blocks, axis=3)).sum(axis=3).max(axis=2)
    lettered = (ranges > _INK_LEVELS) & (variation > _STROKES * ranges)
    # Letters stand on the same ground in every block, and a subject's details do not.
    ground = np.median(flat, axis=2)
    row_ground = np.median(np.where(detailed, np.median(ground[~detailed]), ground), axis=1, keepdims=True)
    lettered &= np.minimum(np.abs(lows - row_ground), np.abs(highs - row_ground)) < 2 * _FLAT_LEVELS
    # A word or two is told from a bird in the sky by a ground of exactly one colour.
    least_in_a_line = 2 if np.ptp(ground[~detailed]) <= _ONE_COLOUR_LEVELS else 3
    if lettered.sum(axis=1).max() < least_in_a_line or lettered.sum() < _LEAST_LETTERED_SHARE * detailed.sum():
        return otherwise
    between_strokes = np.abs(flat - row_ground[..., None]) <= _ONE_COLOUR_LEVELS
    return Flaw.TITLE if between_strokes[detailed].mean() > _LEAST_GROUND_IN_LETTERS else otherwise
