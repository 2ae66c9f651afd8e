"""Fitting the blend in closed form (Breiman's stacked regressions, 1996).

Each stream gets a ridge regression at several strengths. Their scores on training videos that they were not fitted to
then decide how much each counts, how far scores are smoothed, and how they become probabilities.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from msgspec import structs
from scipy.optimize import minimize, nnls
from scipy.special import expit
from torch import Tensor

from avfeat.errors import AvfeatError
from avfeat.learning.examples import collate
from avfeat.learning.inference import BatchPrediction, Detector
from avfeat.learning.method import Method, Stage, Task
from avfeat.learning.settings import Settings, Share
from avfeat.networks.blend import smooth, streams, variance
from avfeat.networks.clips import Clips
from avfeat.store.labels import Labels

MOST_WIDTH = 8192  # of a stream: each fold holds a square matrix this wide
STRENGTHS = (0.1, 0.4, 1.6)  # Each video weighs 1, and its rows have length 1.
SMOOTHINGS = (0.03, 0.06, 0.015, 0.005, 0.0)  # The first is the prior.
_FOLDS = 5
_PRIOR = np.array([[0, 1, 0], [0, 0.5, 0]]).ravel()  # by stream and strength
_PRIOR_WEIGHT = 0.5  # about the evidence of five videos
_WINDOWS_FOR_VARIANCE = 256
_LEAST_DEVIATION = 0.1  # of a video's targets
_LEAST_SLOPE = 0.1  # Held-out scores that tell nothing still give an order.

_Window = tuple[str, int, int]  # a video, the first clip, and the fold


@dataclass(frozen=True)
class _HeldOut:
    """One window's scores by every regression, none of them fitted to it."""

    orders: Tensor  # (clips, regressions)
    levels: Tensor  # (regressions,)
    target: Tensor

    def smoothed(self, share: float, longest: Tensor) -> Tensor:
        return smooth(self.orders[None], torch.ones(1, len(self.target), dtype=torch.bool), share, longest)[0]


class StackingSettings(Settings, frozen=True):
    per_topic: bool = False
    adapt: str = "look-alikes"
    stack: bool = True
    smooth: bool = True
    votes: Share = 0.5


class Stacking(Method[StackingSettings]):
    settings_type: ClassVar[type[Settings]] = StackingSettings
    adaptations = ("look-alikes",)

    @property
    def per_topic(self) -> bool:
        return self.settings.per_topic

    @property
    def default_adaptation(self) -> str:
        return self.settings.adapt

    def visible(self, labels: Labels) -> Labels:
        """A crowd's votes, where a dataset has them, join the target as a second opinion."""
        if not any(labels.votes):
            return labels
        share, votes = self.settings.votes, np.array(labels.votes)
        target = (1 - share) * np.array(labels.target) + share * votes / votes.max()
        return structs.replace(labels, target=target.tolist())

    def stages(self, task: Task) -> list[Stage]:
        shape = task.corpus.inputs.shape
        if (width := max(shape.picture, shape.sound)) > MOST_WIDTH:
            raise AvfeatError(
                f"blend takes at most {MOST_WIDTH} numbers per clip of picture or of sound, and these features have "
                f"{width}. Choose fewer with --features, or use --model jav."
            )
        return [Stage("stacking", partial(self._epoch, task), partial(self.validation_figure, task))]

    def predict(self, detector: Detector, adaptation: str, clips: Clips) -> BatchPrediction:
        network = detector.network
        if adaptation == "none":
            return BatchPrediction(network(clips))
        return BatchPrediction(network(clips, adapt=True), unadapted=network(clips))

    def _epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        with torch.no_grad():
            error = _fit(task, random)
        yield {"held-out error": error}


def _fit(task: Task, random: np.random.Generator) -> float:
    """Returns the held-out squared error, as a share of the targets' variance within videos."""
    network, windows = task.network, _windows(task, random)
    network.variances.copy_(_typical_variances(task, windows[:: -(-len(windows) // _WINDOWS_FOR_VARIANCE)]))
    *by_fold, on_all = _regressions(task, windows)
    held_out = []
    for (_, _, fold), (clips, target) in zip(windows, _read(task, windows), strict=True):
        pairs = zip(network.designs(clips), by_fold[fold], strict=True)
        scores = torch.cat([torch.cat(design, 1)[0] @ weights for design, weights in pairs], 1).cpu()
        held_out.append(_HeldOut(scores[:-1], scores[-1], target.cpu()))
    longest = torch.tensor(float(max(len(each.target) for each in held_out)))
    shares = SMOOTHINGS if task.corpus.inputs.settings.smooth else (0.0,)
    fits = [(*_mix(held_out, share, longest, task.corpus.inputs.settings.stack), share) for share in shares]
    mix, error, share = min(fits, key=lambda fit: round(fit[1], 6))
    slope, level, bias = _calibrate(held_out, mix, share, longest)
    for head, weights, own in zip(network.heads, on_all, mix.view(len(on_all), -1), strict=True):
        head.copy_(slope * weights @ own.to(weights))
    for name, value in {"smoothing": share, "longest": longest, "level": level / slope, "bias": bias}.items():
        network.get_buffer(name).fill_(value)
    return error


def _windows(task: Task, random: np.random.Generator) -> list[_Window]:
    """Long videos are cut into equal windows. A video stays in one fold, unless it is the only one."""
    windows = []
    for number, video in enumerate(random.permutation(task.fit).tolist()):
        clips, size = task.corpus.store.entry(video).clips, task.corpus.inputs.settings.window
        starts = np.linspace(0, max(clips - size, 0), -(-clips // size)).astype(int).tolist()
        windows += [(video, s, (number + n * (len(task.fit) == 1)) % _FOLDS) for n, s in enumerate(starts)]
    return windows


def _read(task: Task, windows: Sequence[_Window]) -> Iterator[tuple[Clips, Tensor]]:
    held = None
    for video, start, _ in windows:
        if video != held:
            held, example = video, task.corpus[video]
        clips, target = collate([example.window(start, task.corpus.inputs.settings.window)], task.corpus.device)
        yield clips, target[0]


def _typical_variances(task: Task, windows: Sequence[_Window]) -> Tensor:
    each = torch.stack(
        [torch.cat([variance(rows, clips.mask) for rows, _ in streams(clips)]) for clips, _ in _read(task, windows)]
    )
    varied = each > 1e-8
    return torch.where(varied.any(0), each.sum(0) / varied.sum(0), 1.0)


def _regressions(task: Task, windows: Sequence[_Window]) -> list[list[Tensor]]:
    """Each stream's (width, strengths) weights: without each fold in turn, and last from all the videos."""
    heads = task.network.heads
    grams = [head.new_zeros(_FOLDS, len(head), len(head)) for head in heads]
    moments = [head.new_zeros(_FOLDS, len(head)) for head in heads]
    for (_, _, fold), (clips, target) in zip(windows, _read(task, windows), strict=True):
        for ([rows], _), gram, moment in zip(task.network.designs(clips), grams, moments, strict=True):
            gram[fold].addmm_(rows.T, rows, alpha=1 / len(rows))
            moment[fold].addmv_(rows.T, _standard(target), alpha=1 / len(rows))
    return [
        [_ridge(torch.tensordot(kept, gram, 1), kept @ moment) for gram, moment in zip(grams, moments, strict=True)]
        for kept in 1 - torch.eye(_FOLDS + 1, _FOLDS).to(heads[0])
    ]


def _ridge(gram: Tensor, moment: Tensor) -> Tensor:
    square, column = gram.cpu().double(), moment.cpu().double()[:, None]
    diagonal, weights = square.diagonal().clone(), []
    for strength in STRENGTHS:
        square.diagonal().copy_(diagonal + strength)
        weights.append(torch.cholesky_solve(column, torch.linalg.cholesky(square)))
    return torch.cat(weights, 1).to(gram)


def _standard(target: Tensor) -> Tensor:
    return (target - target.mean()) / (target.std(correction=0) + _LEAST_DEVIATION)


def _mix(held_out: Sequence[_HeldOut], share: float, longest: Tensor, stack: bool) -> tuple[Tensor, float]:
    """The regressions' weights, none negative and drawn toward the prior, and the error that they leave."""
    x = torch.cat([each.smoothed(share, longest) / len(each.target) ** 0.5 for each in held_out]).double().numpy()
    y = torch.cat([_standard(each.target) / len(each.target) ** 0.5 for each in held_out]).double().numpy()
    pull = _PRIOR_WEIGHT**0.5 * np.eye(len(_PRIOR))
    mix = nnls(np.vstack([x, pull]), np.concatenate([y, pull @ _PRIOR]))[0] if stack else _PRIOR
    mix = mix if mix.any() else _PRIOR
    return torch.from_numpy(mix).float(), float(np.square(x @ mix - y).sum() / max(y @ y, 1e-9))


def _calibrate(held_out: Sequence[_HeldOut], mix: Tensor, share: float, longest: Tensor) -> list[float]:
    """A logistic regression of the targets on a clip's order, its video's level and 1 (Platt, 1999)."""
    orders = torch.cat([each.smoothed(share, longest) @ mix for each in held_out])
    levels = torch.cat([(each.levels @ mix).expand(len(each.target)) for each in held_out])
    x, y = np.column_stack([orders, levels, np.ones(len(orders))]), np.concatenate([e.target for e in held_out])
    prior, firmness = np.array([1.0, 1.0, 0.0]), np.array([1.0, 1.0, 0.0])

    def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = x @ terms, firmness * (terms - prior)
        return (np.logaddexp(0, logits) - y * logits).sum() + away @ away / 2, x.T @ (expit(logits) - y) + away

    return minimize(loss, prior, jac=True, bounds=[(_LEAST_SLOPE, None), (0, None), (None, None)]).x.tolist()


METHOD = Stacking
