"""Noticing a shot that the reel already has: a replay, or the same shot in another file or encoding."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avfeat.highlights.inspection import ENVELOPE_RATE, Inspection

SOUND_SECONDS = 2  # are compared
_PROBES = 12  # frames of the new shot that are looked for in each chosen one
_CONTRAST_FLOOR = 8.0  # levels; keeps the noise of a plain frame from counting as its picture
_ALIKE = 0.75  # correlation
# In standard deviations, in every cell: so a small player who moves before a fixed camera makes another picture.
_SAME = 0.5
_SPARSE, _UNRELATED = 8, 0.4  # Where one frame in eight correlates no better, the rest need not be compared.
_MOST_OF_THEM = 0.7
_UNCOVERED = 0.8  # the least share of a copy that a logo or subtitles leave as it was
_LEAST_IN_STEP, _STEP_SECONDS = 6, 0.09
_SILENT, _SAME_SOUND, _LEAST_SOUND_SECONDS = 1e-3, 0.85, 1.0


class Likeness(IntEnum):
    NEW = 0
    ALIKE = 1  # the same view at another time, as from a fixed camera
    SAME = 2


@dataclass(frozen=True, eq=False)
class Shot:
    """The frames of an inspection that `frames` marks."""

    seen: Inspection
    frames: np.ndarray  # (frames,) bool

    @cached_property
    def times(self) -> np.ndarray:
        return self.seen.middles[self.frames]

    @cached_property
    def looks(self) -> np.ndarray:
        """(2, frames, cells), each less its mean colour and over its contrast, so that grading changes little."""
        looks = self.seen.looks[self.frames].astype(np.float32)
        looks = (looks - looks.mean(axis=(2, 3), keepdims=True)).reshape(len(looks), 2, -1)
        return (looks / np.maximum(looks.std(axis=2, keepdims=True), _CONTRAST_FLOOR)).swapaxes(0, 1).copy()

    @cached_property
    def moving(self) -> np.ndarray:
        """(frames,) whether the picture is clearly another one a second before or after."""
        times, whole = self.times, self.looks[0]
        others = [np.searchsorted(times, times + step).clip(0, len(times) - 1) for step in (-1, 1)]
        return np.max([np.abs(whole - whole[other]).max(axis=1) for other in others], axis=0) > 3 * _SAME

    @cached_property
    def envelope(self) -> np.ndarray:
        """With enough of the sound around a short shot to know it by."""
        first, last = np.flatnonzero(self.frames)[[0, -1]]
        start, end = ((self.seen.edges[[first, last + 1]] - self.seen.edges[0]) * ENVELOPE_RATE).astype(int)
        more = max(SOUND_SECONDS * ENVELOPE_RATE - (end - start), 0) // 2
        return self.seen.envelope[max(start - more, 0) : end + more]


def likeness(new: Shot, chosen: Shot) -> Likeness:
    """Where a picture barely moves, as in a talk, only the sound can tell a repeat from another part of it."""
    probes = np.unique(np.linspace(0, new.looks.shape[1] - 1, _PROBES).astype(int))
    alike, same, telling = (np.zeros(len(probes), bool) for _ in range(3))
    for theirs, ours in zip(chosen.looks, new.looks[:, probes], strict=True):
        if _products(ours, theirs[::_SPARSE]).max() < _UNRELATED * ours.shape[1] * ours.std() * theirs[0].std():
            continue
        products = _products(ours, theirs)
        their_energy, our_energy = (theirs**2).sum(axis=1), (ours**2).sum(axis=1)
        nearest = np.argmax(2 * products - their_energy, axis=1)
        similar = products[np.arange(len(probes)), nearest] > _ALIKE * np.sqrt(our_energy * their_energy[nearest])
        differences = np.abs(ours - theirs[nearest])
        mostly_same = similar & (np.mean(differences < _SAME / 2, axis=1) > _UNCOVERED)
        if _in_step(new.times[probes][mostly_same], chosen.times[nearest][mostly_same]):
            return Likeness.SAME
        alike |= similar
        matched = differences.max(axis=1) < _SAME
        same |= matched
        if matched.any():
            telling |= matched & chosen.moving[nearest]
    if telling.sum() >= min(2, len(probes)):
        return Likeness.SAME
    if same.mean() >= _MOST_OF_THEM and _sounds_agree(new.envelope, chosen.envelope):
        return Likeness.SAME
    return Likeness.ALIKE if (alike | same).mean() >= 1 / 3 else Likeness.NEW


def _products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("ic,jc->ij", one, other)  # `@` would wake BLAS's threads, which costs far more than the sums


def _in_step(times: np.ndarray, their_times: np.ndarray) -> bool:
    """Whether frames find their likenesses at one offset in time. That shows a copy even under a logo or subtitles."""
    offsets = their_times - times
    if len(offsets) < _LEAST_IN_STEP:
        return False
    in_step = times[np.abs(offsets - np.median(offsets)) < _STEP_SECONDS]
    return len(in_step) >= _LEAST_IN_STEP and np.ptp(in_step) > 8 * _STEP_SECONDS


def _sounds_agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the start or the end of one is found in the other, and the two then agree wherever they overlap.

    Silence and steady sound agree with anything.
    """
    length = min(len(one), len(other), SOUND_SECONDS * ENVELOPE_RATE)
    if length < _LEAST_SOUND_SECONDS * ENVELOPE_RATE or _is_steady(one) or _is_steady(other):
        return True
    windows = _standardised(sliding_window_view(other, length))
    for start in (0, len(one) - length):
        fits = _products(windows, _standardised(one[None, start : start + length]))[:, 0]
        shift = int(fits.argmax()) - start  # from a place in `one` to the same in `other`
        first, stop = max(-shift, 0), min(len(one), len(other) - shift)
        ours, theirs = _standardised(np.stack([one[first:stop], other[first + shift : stop + shift]]))
        if min(fits.max(), ours @ theirs) > _SAME_SOUND:
            return True
    return False


def _is_steady(envelope: np.ndarray) -> bool:
    return bool(envelope.max() < _SILENT or envelope.std() < 0.15 * envelope.mean())


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
