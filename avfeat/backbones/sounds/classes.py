"""AudioSet's classes, and how a classifier's outputs become events."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from avfeat.store import Event

# Below the first, a class is not stored. An event ends where its class's probability crosses any of them.
_LEVELS = (0.005, 0.05, 0.25)


@cache
def audioset_classes() -> tuple[str, ...]:
    lines = Path(__file__).with_name("audioset.txt").read_text("utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


@cache
def class_numbers() -> dict[str, int]:
    return {name: number for number, name in enumerate(audioset_classes())}


def sound_events(times: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]) -> list[Event]:
    """One event per run of rows in which a class is about equally likely, scored by its highest probability.

    `times` is (rows, 2) and `probabilities` is (rows, classes).
    """
    events = []
    for column in np.flatnonzero(probabilities.max(axis=0, initial=0) >= _LEVELS[0]).tolist():
        levels = np.digitize(probabilities[:, column], _LEVELS)
        firsts = np.flatnonzero(np.diff(levels, prepend=-1))
        lasts = np.append(firsts[1:], len(levels)) - 1
        peaks = np.maximum.reduceat(probabilities[:, column], firsts)
        for first, last, peak in zip(firsts, lasts, peaks.tolist(), strict=True):
            if levels[first]:
                start, end = float(times[first, 0]), float(times[last, 1])
                events.append(Event(start, end, label=classes[column], score=round(peak, 4)))
    return sorted(events, key=lambda event: (event.start, -event.score))
