"""The blend's ridge regressions, each solved once without each fold of the videos and once on them all.

A stream is the picture or the sound, with one row of features per clip. A regression needs only sums over its rows,
X'X (`gram`) and X'y (`products`). So one pass adds them up by fold, and a fold is left out by leaving out its sums.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch
from torch import Tensor

from avfeat.learning.examples import collate, evenly
from avfeat.learning.method import Task
from avfeat.networks.blend import raw_streams
from avfeat.networks.clips import Clips

FOLDS = 5
STRENGTHS = (0.1, 0.4, 1.6)  # within videos, where each window weighs 1 and its rows have length 1
_ACROSS_STRENGTH = 2.0  # as a multiple of the rows' variance
_UNMARKED_WEIGHT = 0.1  # of a window's unmarked clips together, where each marked span weighs 1
_MOST_UNLABELLED_WINDOWS = 256
_LEAST_DEVIATION = 0.1  # of a video's targets


@dataclass(frozen=True)
class Window:
    """A stretch of a video, with what the labels say about each clip."""

    video: str
    start: int
    fold: int
    target: Tensor  # how much of each clip is a highlight
    rating: Tensor  # the score of each clip's marked part; 0 if it has none
    weight: Tensor  # how much that rating counts
    labelled: bool  # the labels mention its video


@dataclass(frozen=True)
class Across:
    """One stream's regression across videos. Its scores have a deviation of 1, and are 0 for a typical other clip."""

    weights: Tensor
    offset: float


def windows_of(task: Task, size: int, random: np.random.Generator) -> list[Window]:
    """Cut videos into equal windows, and deal the videos into folds, those with highlights first.

    A video stays in one fold, unless no other has a highlight.
    """
    labels = task.corpus.labels
    order = sorted(random.permutation(task.fit).tolist(), key=lambda video: not any(labels[video].target))
    only_one_has_highlights = sum(any(labels[video].target) for video in order) == 1
    labelled: list[Window] = []
    unlabelled: list[Window] = []
    for number, video in enumerate([*order, *task.unlabelled]):
        clips = task.corpus.store.entry(video).clips
        if video in labels:
            target, marked = torch.tensor(labels[video].target), torch.tensor(labels[video].marked or [1.0] * clips)
        else:
            target, marked = torch.zeros(2, clips)
        rating = (target / marked.clamp(min=1e-9)).clamp(max=1)
        weight = _span_weights(target, marked)
        starts = np.linspace(0, max(clips - size, 0), ceil(clips / size)).astype(int).tolist()
        for place, start in enumerate(starts):
            window = Window(
                video=video,
                start=start,
                fold=(number + place if only_one_has_highlights else number) % FOLDS,
                target=target[start : start + size].float(),
                rating=rating[start : start + size],
                weight=weight[start : start + size],
                labelled=video in labels,
            )
            if window.labelled:
                labelled.append(window)
            else:
                unlabelled.append(window)
    return _with_unmarked_weights([*labelled, *evenly(unlabelled, _MOST_UNLABELLED_WINDOWS)])


def read(task: Task, windows: Sequence[Window]) -> Iterator[tuple[Window, Clips]]:
    """Each window with its clips, as a batch of one. Neighbouring windows of one video share one read."""
    video = None
    for window in windows:
        if window.video != video:
            video, example = window.video, task.corpus[window.video]
        yield window, collate([example.window(window.start, len(window.target))], task.corpus.device)[0]


def standardised(target: Tensor) -> Tensor:
    return (target - target.mean()) / (target.std(correction=0) + _LEAST_DEVIATION)


def within_videos(task: Task, windows: Sequence[Window]) -> list[list[Tensor]]:
    """From how a clip differs from its video to how its label does.

    Returns each stream's (width, strengths) weights: without each fold in turn, and last from all the videos.
    """
    heads = task.network.heads
    grams = [head.new_zeros(FOLDS, len(head), len(head)) for head in heads]
    products = [head.new_zeros(FOLDS, len(head)) for head in heads]
    for window, clips in read(task, windows):
        target = standardised(window.target).to(heads[0])
        for stream, (batch, _) in enumerate(task.network.designs(clips)):
            rows = batch[0]  # (clips, width)
            grams[stream][window.fold].addmm_(rows.T, rows, alpha=1 / len(rows))
            products[stream][window.fold].addmv_(rows.T, target, alpha=1 / len(rows))
    return [
        [
            _ridge(_total(gram, left_out), _total(product, left_out), STRENGTHS).to(gram)
            for gram, product in zip(grams, products, strict=True)
        ]
        for left_out in range(FOLDS + 1)
    ]


def across_videos(task: Task, windows: Sequence[Window]) -> list[list[Across]]:
    """From a clip's own features to its rating. Returns each stream's regression, by fold as `within_videos` does."""
    heads = task.network.across
    # With a 1 and the rating joined to each row, one matrix holds every sum that a regression needs.
    sums = [head.new_zeros(FOLDS, len(head) + 2, len(head) + 2) for head in heads]
    for window, clips in read(task, windows):
        rating, weight = window.rating.to(heads[0])[:, None], window.weight.to(heads[0])[:, None]
        for [rows], total in zip(raw_streams(clips), sums, strict=True):
            joined = torch.cat([rows, torch.ones_like(rating), rating], 1)
            total[window.fold].addmm_(joined.T, weight * joined)
    return [[_across(_total(total, left_out)) for total in sums] for left_out in range(FOLDS + 1)]


def _across(sums: Tensor) -> Across:
    """`sums` is the weighted Gram matrix of rows laid out as [features..., 1, rating]."""
    features, one, rating = slice(-2), -2, -1
    gram = sums[features, features]
    # A clip counts as a highlight by its rating, from 0 to 1.
    weight, highlight_weight = sums[one, one], sums[one, rating]
    row_sum, highlight_row_sum = sums[features, one], sums[features, rating]
    nothing = Across(torch.zeros(len(gram)), 0.0)
    if min(highlight_weight, weight - highlight_weight) < 1e-6:
        return nothing
    # X'X and X'y, as if the rows had been centred
    scatter = gram - torch.outer(row_sum, row_sum) / weight
    products = highlight_row_sum - row_sum * highlight_weight / weight
    variance = float(scatter.trace() / weight)
    if variance <= 1e-5 * gram.trace() / weight:  # All rows are the same, but for rounding.
        return nothing
    [weights] = _ridge(scatter, products, [_ACROSS_STRENGTH * variance]).T
    deviation = (weights @ scatter @ weights / weight).sqrt()
    weights /= deviation.clamp(min=1e-9)
    typical_other = (row_sum - highlight_row_sum) / (weight - highlight_weight)
    return Across(weights.float(), -float(weights @ typical_other))


def _span_weights(target: Tensor, marked: Tensor) -> Tensor:
    """Each run of kept or of rejected clips weighs 1 in all, and unmarked clips nothing."""
    kind = (marked > 0).int() + (target > 0).int()  # 0 unmarked, 1 rejected, 2 kept
    run = kind.unique_consecutive(return_inverse=True)[1]  # the number of each clip's run
    return marked / torch.bincount(run, marked)[run].clamp(min=1e-9)


def _with_unmarked_weights(windows: list[Window]) -> list[Window]:
    """Unmarked clips are probably not highlights. They weigh little, or enough to balance the kept spans."""
    kept = sum(float(window.weight[window.rating > 0].sum()) for window in windows)
    rejected = sum(float(window.weight.sum()) for window in windows) - kept
    unmarked = sum(float((window.weight == 0).float().mean()) for window in windows)
    per_window = max(_UNMARKED_WEIGHT, (kept - rejected) / max(unmarked, 1))
    return [
        replace(window, weight=window.weight.where(window.weight > 0, per_window / len(window.weight)))
        for window in windows
    ]


def _total(by_fold: Tensor, left_out: int) -> Tensor:
    """The sum over the folds but one, on the CPU and in double precision. `left_out=FOLDS` leaves none out."""
    kept = torch.tensor([fold != left_out for fold in range(FOLDS)]).to(by_fold)
    return torch.tensordot(kept, by_fold, 1).cpu().double()


def _ridge(gram: Tensor, products: Tensor, strengths: Sequence[float]) -> Tensor:
    """(width, strengths) weights."""
    penalised, weights = gram.clone(), []
    for strength in strengths:
        penalised.diagonal().copy_(gram.diagonal() + strength)
        weights.append(torch.cholesky_solve(products[:, None], torch.linalg.cholesky(penalised)))
    return torch.cat(weights, 1)
