"""How loud each clip is beside the rest of its scene. That tells dead air, and raised voices, with no network."""

from typing import NamedTuple

import numpy as np

from avfeat.backbones.volume import SILENCE_DB
from avfeat.store import Rows

_BLOCK_CLIPS, _NEARBY_CLIPS = 128, 128
_USUAL_VOLUME = 0.8  # A high quantile, so that it is the speech in a talk that is half pauses.


class InScene(NamedTuple):
    """One value per clip."""

    decibels: np.ndarray  # above the scene's usual volume
    motion: np.ndarray  # as a multiple of the scene's median


def in_scene(volume: Rows, times: np.ndarray, motion: np.ndarray, vectors: np.ndarray, alike: float) -> InScene:
    """A clip's scene is the clips within some minutes whose unit `vectors` have a cosine of `alike` with its own."""
    decibels = _volume_of_clips(volume, times)
    usual_volume, usual_motion = np.empty((2, len(times)))
    for start in range(0, len(times), _BLOCK_CLIPS):
        block = slice(start, start + _BLOCK_CLIPS)
        nearby = slice(max(start - _NEARBY_CLIPS, 0), block.stop + _NEARBY_CLIPS)
        scenes = vectors[block] @ vectors[nearby].T >= alike
        usual_volume[block] = _quantiles(decibels[nearby], scenes, _USUAL_VOLUME)
        usual_motion[block] = _quantiles(motion[nearby], scenes, 0.5)
    return InScene(decibels - usual_volume, motion / np.maximum(usual_motion, 1e-4))


def _volume_of_clips(volume: Rows, times: np.ndarray) -> np.ndarray:
    """Each clip's loudest second."""
    firsts = np.searchsorted(volume.times[:, 1], times[:, 0], "right")
    stops = np.searchsorted(volume.times[:, 0], times[:, 1])
    decibels = volume.vectors[:, 0].tolist()
    return np.array([max(decibels[first:stop], default=SILENCE_DB) for first, stop in zip(firsts, stops, strict=True)])


def _quantiles(values: np.ndarray, members: np.ndarray, share: float) -> np.ndarray:
    """For each row of the bool `members`, a quantile of the `values` that it marks."""
    order = np.argsort(values)
    counts = members[:, order].cumsum(axis=1)
    return values[order][(counts >= share * counts[:, -1:]).argmax(axis=1)]
