"""Whether a span shows the query at all, which is what lets moments be ranked across videos."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor

from avfeat.datasets.targets import window_target
from avfeat.learning.moments.cases import TrainingCase
from avfeat.learning.moments.ridge import logistic
from avfeat.networks.moments import MATCHES

# With few labels, whether a span shows a query is left to `find`, or else the cosine, and to the probe.
_RESEMBLANCE_PRIOR, _COSINE_PRIOR = np.array([1.0, 0.6, 0.6, -0.3]), np.array([1.5, 0.6, 0.6, -2])
_PRIOR_PRECISIONS = np.array([8.0, 1, 1, 2])


def fit_presence(
    cases: Sequence[TrainingCase], own: Sequence[Tensor], other: Mapping[int, Tensor], *, by_resemblance: bool
) -> Tensor:
    """True windows against the best spans of the same length elsewhere in their video, and for another video's query.

    `own` has each case's scaled (clips, MATCHES) matches, and `other` some cases' matches with such a query.
    """
    positives, negatives = [], []
    for number, (case, matches) in enumerate(zip(cases, own, strict=True)):
        inside = torch.from_numpy(window_target(case.times, case.windows.tolist()) > 0)
        if not inside.any():
            continue
        length = ceil(int(inside.sum()) / len(case.windows))
        positives.append(matches[inside].mean(0))
        if not inside.all():
            negatives.append(_best_span(matches[~inside], length))
        if number in other:
            negatives.append(_best_span(other[number], length))
    prior = _RESEMBLANCE_PRIOR if by_resemblance else _COSINE_PRIOR
    return torch.from_numpy(logistic(_as_rows(positives), _as_rows(negatives), prior, _PRIOR_PRECISIONS)).float()


def _as_rows(matches: list[Tensor]) -> np.ndarray:
    return np.reshape([each.tolist() for each in matches], (-1, MATCHES))


def _best_span(matches: Tensor, length: int) -> Tensor:
    means = matches.unfold(0, min(length, len(matches)), 1).mean(-1)
    return means[means.sum(1).argmax()]
