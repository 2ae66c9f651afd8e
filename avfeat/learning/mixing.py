"""Weighing the blend's regressions by their scores on videos that they were not fitted to (Breiman, 1996)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from scipy.special import expit
from torch import Tensor

from avfeat.learning.regressions import Window, standardised
from avfeat.networks.blend import smooth

_PRIOR = np.array([[0, 1, 0], [0, 0.5, 0]]).ravel()  # by stream and strength
_PRIOR_WEIGHT = 0.5  # about the evidence of five videos
_LEAST_SLOPE = 0.1  # Held-out scores that tell nothing still give an order.


@dataclass(frozen=True)
class HeldOut:
    """One window's scores by every regression, none of them fitted to it."""

    window: Window
    orders: Tensor  # (clips, regressions within videos)
    levels: Tensor  # (regressions within videos,) of the window's mean features
    across: Tensor  # (clips, streams)


@dataclass(frozen=True)
class Mix:
    """How the regressions within videos combine into one order of a video's clips."""

    weights: Tensor  # (regressions,)
    smoothing: float  # as a share of the video's clips
    longest: Tensor  # the most clips in a training window
    error: float  # held out, as a share of the targets' variance within videos

    def order(self, scores: HeldOut) -> Tensor:
        return _smoothed(scores, self.smoothing, self.longest) @ self.weights


class Terms(NamedTuple):
    """A clip's logit is the sum of these coefficients times the clip's own values."""

    order: float
    level: float
    picture: float  # the regressions across videos
    sound: float
    bias: float


# A benchmark rates each clip against its own video. A user's labels also say how videos compare.
DATASET_PRIOR = Terms(order=1.0, level=1.0, picture=0.0, sound=0.0, bias=0.0)
USER_PRIOR = Terms(order=0.5, level=0.0, picture=1.5, sound=0.3, bias=-2.5)


def best_mix(held_out: Sequence[HeldOut], smoothings: Sequence[float], longest: int, stack: bool) -> Mix:
    """Of equally good smoothings, the first is taken."""
    varied = [scores for scores in held_out if scores.window.target.std(correction=0) > 0]
    if not varied:
        return Mix(torch.tensor(_PRIOR).float(), smoothings[0], torch.tensor(float(longest)), error=1.0)
    mixes = [_mix(varied, smoothing, torch.tensor(float(longest)), stack) for smoothing in smoothings]
    return min(mixes, key=lambda mix: round(mix.error, 6))


def values_of(scores: HeldOut, mix: Mix) -> np.ndarray:
    """(clips, terms): what `Terms` multiplies."""
    ones = torch.ones(len(scores.orders))
    columns = [mix.order(scores), ones * (scores.levels @ mix.weights), *scores.across.T, ones]
    return torch.stack(columns, 1).double().numpy()


def calibrate(held_out: Sequence[HeldOut], mix: Mix, users_own: bool) -> Terms:
    """A logistic regression of the targets on the held-out scores (Platt, 1999), drawn toward a prior."""
    prior = USER_PRIOR if users_own else DATASET_PRIOR
    if not held_out:
        return prior
    x = np.concatenate([values_of(scores, mix) for scores in held_out])
    y = np.concatenate([scores.window.rating for scores in held_out])
    if users_own:
        weight = np.concatenate([scores.window.weight for scores in held_out])
        firmness, least = np.ones(len(prior)), Terms(order=0, level=0, picture=_LEAST_SLOPE, sound=0, bias=-np.inf)
    else:
        weight = np.ones(len(y))
        firmness, least = np.array([1, 1, 1, 1, 0]), Terms(_LEAST_SLOPE, level=0, picture=0, sound=0, bias=-np.inf)

    def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = x @ terms, firmness * (terms - prior)
        value = weight @ (np.logaddexp(0, logits) - y * logits) + away @ away / 2
        return value, x.T @ (weight * (expit(logits) - y)) + away

    return Terms(*minimize(loss, np.array(prior), jac=True, bounds=[(low, None) for low in least]).x.tolist())


def share_in_order(logits: np.ndarray, highlight: np.ndarray, weight: np.ndarray) -> float:
    """The weighted share of pairs of a highlight and another clip in which the highlight scores higher (AUC)."""
    ranks = np.unique(logits, return_inverse=True)[1]
    kept, others = (np.bincount(ranks, weight * side) for side in (highlight, ~highlight))
    return float(kept @ (others.cumsum() - others / 2) / (kept.sum() * others.sum()))


def _mix(held_out: Sequence[HeldOut], smoothing: float, longest: Tensor, stack: bool) -> Mix:
    """Least squares in which each window weighs 1, no weight is negative, and all are drawn toward the prior."""
    x = torch.cat([_smoothed(each, smoothing, longest) / len(each.orders) ** 0.5 for each in held_out]).double().numpy()
    y = torch.cat([standardised(each.window.target) / len(each.orders) ** 0.5 for each in held_out]).double().numpy()
    weights = _PRIOR
    if stack:
        pull = _PRIOR_WEIGHT**0.5 * np.eye(len(_PRIOR))
        fitted = nnls(np.vstack([x, pull]), np.concatenate([y, pull @ _PRIOR]))[0]
        weights = fitted if fitted.any() else _PRIOR
    error = float(np.square(x @ weights - y).sum() / max(y @ y, 1e-9))
    return Mix(torch.tensor(weights).float(), smoothing, longest, error)


def _smoothed(scores: HeldOut, smoothing: float, longest: Tensor) -> Tensor:
    mask = torch.ones(1, len(scores.orders), dtype=torch.bool)
    return smooth(scores.orders[None], mask, smoothing, longest)[0]
