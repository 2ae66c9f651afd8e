"""The blind baseline for moments: the windows that would most often be right, from a video's length alone."""

import numpy as np

from avfeat.metrics.moments import MOST_WINDOWS, THRESHOLDS, iou

_NEIGHBOURS = 500  # known windows, from the videos nearest in length
_LENGTH_STEP = 0.1  # Videos within about 10% of one length share a guess.
_EDGES = np.linspace(0, 1, 41)
_CANDIDATES = _EDGES[np.transpose(np.triu_indices(len(_EDGES), 1))]
_MOST_OVERLAP = 0.7  # between two guesses


class Blind:
    """Sees neither the query nor the pictures."""

    def __init__(self, windows: np.ndarray, seconds: np.ndarray) -> None:
        """From (n, 2) known windows, and the lengths of their videos."""
        order = np.random.default_rng(0).permutation(len(windows))  # so that ties in length fall at random
        self._shares, self._log_seconds = (windows / seconds[:, None])[order], np.log(seconds)[order]
        self._guesses: dict[int, np.ndarray] = {}

    def predict(self, seconds: float) -> np.ndarray:
        """(10, 3) start, end and score, best first."""
        step = round(np.log(seconds) / _LENGTH_STEP)
        if step not in self._guesses:
            nearest = np.argsort(np.abs(self._log_seconds - step * _LENGTH_STEP), kind="stable")[:_NEIGHBOURS]
            self._guesses[step] = _best_guesses(self._shares[nearest])
        return self._guesses[step] * [seconds, seconds, 1]


def _best_guesses(known: np.ndarray) -> np.ndarray:
    hit_rates = np.searchsorted(THRESHOLDS, iou(_CANDIDATES, known), side="right").mean(axis=1) / len(THRESHOLDS)
    guesses = []
    for _ in range(MOST_WINDOWS):
        best = int(hit_rates.argmax())
        guesses.append([*_CANDIDATES[best], hit_rates[best]])
        hit_rates[iou(_CANDIDATES, _CANDIDATES[best : best + 1])[:, 0] > _MOST_OVERLAP] = -1
    return np.array(guesses)
