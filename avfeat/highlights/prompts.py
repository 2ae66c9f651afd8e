"""Scoring clips by how near their CLIP features lie to a text's. This is similarity, not a trained detector."""

import numpy as np


class PromptScorer:
    """Cosines are not rescaled within a video, so scores compare across videos."""

    def __init__(self, wanted: np.ndarray, avoided: np.ndarray) -> None:
        self.wanted, self.avoided = _unit(wanted), _unit(avoided)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """The cosine with the nearest wanted text, less that with the nearest avoided one."""
        clips = _unit(features)
        scores = (clips @ self.wanted.T).max(axis=1)
        return scores - (clips @ self.avoided.T).max(axis=1) if len(self.avoided) else scores


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
