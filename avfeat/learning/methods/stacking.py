"""Fitting the blend in closed form.

Picture and sound each get ridge regressions within videos and, from a user's labels, across them. Their scores on
videos that they were not fitted to decide how much each counts, how far scores are smoothed, and how they become
probabilities.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from avfeat.errors import AvfeatError
from avfeat.learning import mixing, regressions
from avfeat.learning.examples import evenly
from avfeat.learning.inference import BatchPrediction, Detector
from avfeat.learning.method import Epoch, Method, Stage, Task
from avfeat.learning.mixing import HeldOut, Mix, Terms
from avfeat.learning.regressions import FOLDS, Across, Window
from avfeat.learning.settings import Settings, Share, Whole
from avfeat.networks.blend import Blend, raw_streams, streams, variance
from avfeat.networks.clips import Clips
from avfeat.store.labels import Labels

MOST_WIDTH = 8192  # of a stream: each fold holds a square matrix this wide
SMOOTHINGS = (0.03, 0.06, 0.015, 0.005, 0.0)  # The first is the prior.
_WINDOWS_FOR_VARIANCE = 256
_ENOUGH_TO_JUDGE = 5  # videos with highlights


class StackingSettings(Settings, frozen=True):
    per_topic: bool = False
    adapt: str = "look-alikes"
    stack: bool = True
    smooth: bool = True
    votes: Share = 0.5
    unlabelled: Whole = 128


class Stacking(Method[StackingSettings]):
    settings_type: ClassVar[type[Settings]] = StackingSettings
    adaptations = ("look-alikes",)

    @property
    def per_topic(self) -> bool:
        return self.settings.per_topic

    @property
    def unlabelled_videos(self) -> int:
        return self.settings.unlabelled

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

    def check_network(self, network: Any) -> None:
        if not isinstance(network, Blend):
            raise ValueError('the method "stacking" needs a subclass of Blend')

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

    def verdict(self, log: Sequence[Epoch], dataset: str) -> str:
        shares = [line.facts["in order"] for line in log if "in order" in line.facts]
        if not shares:
            return (
                "There are too few labels to check it on any that it did not learn from. "
                "Mark highlights in two or more videos to find out how well it does."
            )
        share = float(np.mean(shares))
        if share >= 0.85:
            meaning = "That is good."
        elif share >= 0.65:
            meaning = "That is useful, and more labels should improve it."
        else:
            meaning = "That is little better than guessing. Add more labels, of one kind of moment."
        videos = sum(line.facts.get("videos with highlights", 0) for line in log)
        if videos < _ENOUGH_TO_JUDGE:
            meaning += f" With highlights in only {videos} {'video' if videos == 1 else 'videos'}, the figure is rough."
        return (
            f"On labels that it had not learned from, it ranked a highlight above other footage {share:.0%} of the "
            f"time, where guessing gives 50%. {meaning}"
        )

    def _epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        with torch.no_grad():
            error = self._fit(task, random)
        yield {"held-out error": error}

    def _fit(self, task: Task, random: np.random.Generator) -> float:
        network, labels = task.network, task.corpus.labels
        users_own = all(labels[video].marked for video in task.fit)
        windows = regressions.windows_of(task, self.settings.window, random)
        labelled = [window for window in windows if window.labelled]
        network.variances.copy_(_typical_variances(task, evenly(labelled, _WINDOWS_FOR_VARIANCE)))
        within = regressions.within_videos(task, labelled)
        if users_own:
            across = regressions.across_videos(task, windows)
        else:
            windows, across = labelled, [[Across(torch.zeros(len(head)), 0.0) for head in network.across]] * (FOLDS + 1)
        held_out = [
            _held_out(network, window, clips, within[window.fold], across[window.fold])
            for window, clips in regressions.read(task, _judgeable(windows))
        ]
        longest = max(len(window.target) for window in labelled)
        smoothings = self._smoothings(labelled, longest, users_own)
        mix = mixing.best_mix(held_out, smoothings, longest, self.settings.stack)
        terms = mixing.calibrate(held_out, mix, users_own)
        _set_weights(network, within[-1], across[-1], mix, terms)
        if users_own and not any(regression.weights.any() for regression in across[-1]):
            raise AvfeatError(
                "The highlights have the same features as the rest, so there is nothing to learn. "
                "Mark moments that look or sound different from what you do not want."
            )
        task.facts.update(_facts(held_out, mix, terms))
        task.facts["videos with highlights"] = sum(any(labels[video].target) for video in task.fit)
        return mix.error

    def _smoothings(self, windows: Sequence[Window], longest: int, users_own: bool) -> Sequence[float]:
        """A user's labels may be too few to choose by, so no blur is tried that would wipe out a typical span."""
        if not self.settings.smooth:
            return [0.0]
        if not users_own:
            return SMOOTHINGS
        kept = [window.target > 0 for window in windows]
        spans = sum(int(each[0]) + int((each[1:] & ~each[:-1]).sum()) for each in kept)
        typical_span = sum(int(each.sum()) for each in kept) / spans
        return [share for share in SMOOTHINGS if share * longest <= typical_span / 2]


def _typical_variances(task: Task, windows: Sequence[Window]) -> Tensor:
    """Of each stream within a video, over the videos in which it varies at all."""
    each = torch.stack(
        [
            torch.cat([variance(rows, clips.mask) for rows, _ in streams(clips)])
            for _, clips in regressions.read(task, windows)
        ]
    )
    varied = each > 1e-8
    return torch.where(varied.any(0), each.sum(0) / varied.sum(0), 1.0)


def _judgeable(windows: Sequence[Window]) -> list[Window]:
    """The windows whose fold can be left out and still leave a highlight and something else to learn from."""
    with_highlights = {window.fold for window in windows if window.rating.max() > 0}
    with_others = {window.fold for window in windows if window.rating.min() < 1}
    return [window for window in windows if with_highlights - {window.fold} and with_others - {window.fold}]


def _held_out(network: Blend, window: Window, clips: Clips, within: list[Tensor], across: list[Across]) -> HeldOut:
    orders, levels = [], []
    for ([rows], [mean]), weights in zip(network.designs(clips), within, strict=True):
        orders.append((rows @ weights).cpu())
        levels.append((mean @ weights)[0].cpu())
    scores = [rows.cpu() @ own.weights + own.offset for [rows], own in zip(raw_streams(clips), across, strict=True)]
    return HeldOut(window, torch.cat(orders, 1), torch.cat(levels), torch.stack(scores, 1))


def _set_weights(network: Blend, within: list[Tensor], across: list[Across], mix: Mix, terms: Terms) -> None:
    order = max(terms.order, 1e-6)  # The heads also carry the level, so they cannot be zero.
    for head, weights, own in zip(network.heads, within, mix.weights.view(len(within), -1), strict=True):
        head.copy_(order * weights @ own.to(weights))
    network.bias.fill_(terms.bias)
    for head, regression, slope in zip(network.across, across, (terms.picture, terms.sound), strict=True):
        head.copy_(slope * regression.weights)
        network.bias.add_(slope * regression.offset)
    network.smoothing.fill_(mix.smoothing)
    network.longest.copy_(mix.longest)
    network.level.fill_(terms.level / order)


def _facts(held_out: Sequence[HeldOut], mix: Mix, terms: Terms) -> dict[str, float]:
    """For the verdict: how often a held-out highlight outranks another clip, if there are both."""
    if not held_out:
        return {}
    rating = np.concatenate([scores.window.rating for scores in held_out])
    highlight = rating > (rating.min() + rating.max()) / 2
    if not highlight.any():
        return {}
    logits = np.concatenate([mixing.values_of(scores, mix) @ terms for scores in held_out])
    weight = np.concatenate([scores.window.weight for scores in held_out])
    return {"in order": mixing.share_in_order(logits, highlight, weight)}


METHOD = Stacking
