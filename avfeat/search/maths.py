"""Small functions that scorers share. SciPy has most of them, but importing it would double the time of a query."""

import numpy as np

_MOST_LOGIT = 30.0


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def sigmoid(logits: np.ndarray | float) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(np.asarray(logits, np.float64), -_MOST_LOGIT, _MOST_LOGIT)))


def logit(scores: np.ndarray | float) -> np.ndarray:
    inside = np.clip(np.asarray(scores, np.float64), sigmoid(-_MOST_LOGIT), sigmoid(_MOST_LOGIT))
    return np.log(inside / (1 - inside))


def soft_maximum(rows: np.ndarray, sharpness: float) -> np.ndarray:
    """logsumexp(sharpness * row) / sharpness, for each row."""
    highest = rows.max(axis=1)
    return highest + np.log(np.exp(sharpness * (rows - highest[:, None])).sum(axis=1)) / sharpness


def smooth(values: np.ndarray, times: np.ndarray, seconds: float) -> np.ndarray:
    """A Gaussian average over time, with a standard deviation of `seconds`."""
    step = float(np.median(np.diff(times[:, 0]))) if len(times) > 1 else 0.0
    if step <= 0:
        return values
    reach = int(3 * seconds / step)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / seconds) ** 2)
    return np.convolve(np.pad(values, reach, "edge"), weights / weights.sum(), "valid")
