"""The closed-form parts: ridge regression with held-out predictions, and a logistic regression with a prior."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from torch import Tensor

_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_COLUMNS_TO_CHOOSE_BY = 128


class Fit(NamedTuple):
    weights: Tensor  # fitted to every row
    held_out: Tensor  # each row's prediction by a fit without its fold


def ridge(inputs: Tensor, targets: Tensor, folds: Tensor) -> Fit:
    """With the penalty that predicts held-out folds best, judged on a random projection of wide targets."""
    gram, products = inputs.T @ inputs, inputs.T @ targets
    width = targets.shape[1]
    projection = torch.eye(min(width, _COLUMNS_TO_CHOOSE_BY))
    if width > _COLUMNS_TO_CHOOSE_BY:
        projection = torch.randn(width, _COLUMNS_TO_CHOOSE_BY, generator=torch.Generator().manual_seed(0))
    held = [folds == fold for fold in folds.unique()]
    grams = [gram - inputs[rows].T @ inputs[rows] for rows in held]

    def solve(gram: Tensor, penalty: float, right: Tensor) -> Tensor:
        return torch.cholesky_solve(right, torch.linalg.cholesky(gram + penalty * torch.eye(len(gram))))

    def held_out(penalty: float, targets: Tensor, products: Tensor) -> Tensor:
        predicted = torch.zeros_like(targets)
        for rows, rest in zip(held, grams, strict=True):
            predicted[rows] = inputs[rows] @ solve(rest, penalty, products - inputs[rows].T @ targets[rows])
        return predicted

    narrow, narrow_products = targets @ projection, products @ projection
    penalty = min(_PENALTIES, key=lambda each: float((held_out(each, narrow, narrow_products) - narrow).norm()))
    return Fit(solve(gram, penalty, products), held_out(penalty, targets, products))


def logistic(positives: np.ndarray, negatives: np.ndarray, prior: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Weights of 0 or more, then a bias. The classes count equally, and few examples leave the result near `prior`."""
    if not len(negatives):
        return prior
    # Each row gets a 1 for the bias. A negative's row changes sign, so that every margin should be above 0.
    rows = np.pad(np.concatenate([positives, negatives]), ((0, 0), (0, 1)), constant_values=1).astype(float)
    rows[len(positives) :] *= -1
    weights = np.repeat([1, len(positives) / len(negatives)], [len(positives), len(negatives)])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        margins, away = rows @ values, values - prior
        loss = precisions @ away**2 / 2 - weights @ log_expit(margins)
        gradient = precisions * away - (weights * expit(-margins)) @ rows
        return loss, gradient

    bounds = [(0, None)] * (len(prior) - 1) + [(None, None)]
    return minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x
