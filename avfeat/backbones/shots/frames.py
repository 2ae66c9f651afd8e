"""Comparing small frames, (side, side, 3) float32 from 0 to 255."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_BLOCKS = 4  # along each side
_REACH = 3  # pixels that a block may move each way: an eighth of the frame
_NOISE = 4.0  # levels. Added to a frame's contrast, so that the noise of a blank frame does not count as a picture.


def differences(frames: np.ndarray, step: int = 1) -> np.ndarray:
    """The mean difference, in levels, from each frame to the one `step` later."""
    flat = frames.reshape(len(frames), -1)
    difference = flat[step:] - flat[:-step]
    return np.abs(difference, out=difference).mean(1)


def is_blank(frame: np.ndarray) -> bool:
    return _centred(frame)[1] < _NOISE


def unlikeness(one: np.ndarray, other: np.ndarray) -> float:
    """How much two frames differ once motion, brightness and contrast are allowed for.

    Each block of the richer one is matched to its best place in the other. Consecutive frames of a shot give under
    0.2, or 0.4 in fast action; frames of different shots give 0.3 to 1.
    """
    plainer, richer = sorted(map(_centred, (one, other)), key=lambda pair: pair[1])
    richer_frame, plainer_frame = (frame / (contrast + _NOISE) for frame, contrast in (richer, plainer))
    return float(_block_errors(richer_frame, plainer_frame).min(0).sum() / one.size)


def camera_share(frames: np.ndarray) -> float:
    """How much of the change along these frames is explained by the whole picture moving: from 0 to 1."""
    errors = np.array([_block_errors(one, other).sum(1) for one, other in pairwise(frames)])
    unmoved = errors[:, errors.shape[1] // 2]
    return float(1 - errors.min(1).sum() / (unmoved.sum() + 1))


def colour_change(one: np.ndarray, other: np.ndarray) -> float:
    """The share of the picture whose colour changes, wherever it lies: from 0 to 1."""
    counts, other_counts = _histogram(one), _histogram(other)
    return float(np.abs(counts - other_counts).sum() / (2 * counts.sum()))


def _histogram(frame: np.ndarray) -> np.ndarray:
    """Six levels each of red, green and blue."""
    return np.bincount((frame.reshape(-1, 3) // 43).astype(int) @ [36, 6, 1], minlength=216)


def _block_errors(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(shifts, blocks): the summed difference of each block of `one` from `other` at each shift. The middle is none."""
    side = len(one)
    edges = np.clip(np.arange(-_REACH, side + _REACH), 0, side - 1)
    padded = other[edges][:, edges].reshape(len(edges), -1)
    shifted = sliding_window_view(padded, (side, 3 * side))[:, ::3]  # (down, across, side, 3 * side)
    errors = np.abs(shifted - one.reshape(side, -1))
    by_block_row = errors.reshape(-1, _BLOCKS, side // _BLOCKS, 3 * side).sum(2)
    return by_block_row.reshape(len(by_block_row), _BLOCKS**2, -1).sum(2)


def _centred(frame: np.ndarray) -> tuple[np.ndarray, float]:
    """The frame less its mean colour, and its contrast."""
    pixels = frame.reshape(-1, 3)
    mean = np.full(len(pixels), 1 / len(pixels), np.float32) @ pixels
    centred = frame - mean
    return centred, float(np.sqrt(np.vdot(centred, centred) / centred.size))
