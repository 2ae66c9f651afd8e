"""Hard cuts: a frame that is unlike the one before it, by much more than its neighbours are."""

import statistics
from collections.abc import Iterable
from functools import cache
from itertools import chain, islice, repeat

import numpy as np

from avfeat.backbones.shots.frames import colour_change, differences, is_blank, unlikeness

_REPEAT_LEVELS = 0.3  # A frame that differs by less repeats the last, as in animation or a stalled camera.
_MIN_LEVELS = 6.0
_SUDDEN = 1.15  # times the usual step on either side
_MIN_UNLIKENESS = 0.26  # above that of the neighbouring frames
_NEIGHBOURS, _NEIGHBOUR_SECONDS = 3, 2.2  # on each side, not counting repeats
# So large a change is a cut whatever its neighbours do, if it is sudden: in a fast montage, or at one frame per second.
_CERTAIN_UNLIKENESS, _CERTAIN_COLOUR_CHANGE = 0.55, 0.5
_BLANK_LEVELS = 20.0  # between two blank frames, which have no picture to compare
_FLASH_SECONDS = 0.3


def find_cuts(times: np.ndarray, frames: np.ndarray) -> list[int]:
    """The index of the first frame after each cut."""
    steps = np.concatenate([[0], differences(frames)])  # into each frame
    changes = np.flatnonzero(steps > _REPEAT_LEVELS)
    reach = max(_NEIGHBOUR_SECONDS, (_NEIGHBOURS + 0.5) * float(np.median(np.diff(times))))

    @cache
    def unlike_last(index: int) -> float:
        return unlikeness(frames[index - 1], frames[index])

    def is_cut(position: int) -> bool:
        index = changes[position]
        before, after = frames[index - 1], frames[index]
        near = [*changes[max(position - _NEIGHBOURS, 0) : position], *changes[position + 1 :][:_NEIGHBOURS]]
        near = [other for other in near if abs(times[other] - times[index]) <= reach]
        sides = [other for other in near if other < index], [other for other in near if other > index]
        sudden = all(steps[index] > _SUDDEN * _median(steps[side], _NEIGHBOURS) for side in sides)
        held = times[index] - times[changes[position - 1] if position else 0] > _FLASH_SECONDS
        if not (sudden or held):
            return False
        if unlike_last(index) < _MIN_UNLIKENESS:
            return steps[index] > _BLANK_LEVELS and _alone(steps, index) and is_blank(before) and is_blank(after)
        if unlike_last(index) > _CERTAIN_UNLIKENESS and colour_change(before, after) > _CERTAIN_COLOUR_CHANGE:
            return True
        usual = _median(map(unlike_last, near), 2 * _NEIGHBOURS)
        return sudden and unlike_last(index) - usual > _MIN_UNLIKENESS

    large = np.flatnonzero(steps[changes] > _MIN_LEVELS).tolist()
    cuts = [int(changes[position]) for position in large if is_cut(position)]
    return _without_flashes(_strongest_of_each_run(cuts, times, steps), times, frames)


def _median(changes: Iterable[float], count: int) -> float:
    """The median of `count` neighbours' changes, where those that are missing count as still."""
    return statistics.median(islice(chain(changes, repeat(0.0)), count))


def _alone(steps: np.ndarray, index: int) -> bool:
    """Whether a step is much larger than those beside it, as no step of a fade is."""
    return steps[index] > 0.75 * steps[index - 1 : index + 2].sum()


def _strongest_of_each_run(cuts: list[int], times: np.ndarray, steps: np.ndarray) -> list[int]:
    """A change of frame rate can leave one blended frame in a cut, which then shows as two."""
    kept: list[int] = []
    for index in cuts:
        if not (kept and index - kept[-1] == 1 and times[index] - times[kept[-1]] < 0.1):
            kept.append(index)
        elif steps[index] > steps[kept[-1]]:
            kept[-1] = index
    return kept


def _without_flashes(cuts: list[int], times: np.ndarray, frames: np.ndarray) -> list[int]:
    """Drop the cuts across which the picture is soon back as it was."""
    kept = []
    for index in cuts:
        first, last = np.searchsorted(times, times[index] + np.array([-_FLASH_SECONDS, _FLASH_SECONDS]))
        pairs = [(index - 1, later) for later in range(index + 1, last)]
        pairs += [(earlier, index) for earlier in range(first, index - 1)]
        if not any(_same_picture(frames[one], frames[other], frames[index - 1 : index + 1]) for one, other in pairs):
            kept.append(index)
    return kept


def _same_picture(one: np.ndarray, other: np.ndarray, cut: np.ndarray) -> bool:
    if np.abs(one - other).mean() > 0.5 * differences(cut)[0]:
        return False
    return unlikeness(one, other) < _MIN_UNLIKENESS
