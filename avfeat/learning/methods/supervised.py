"""Plain training on clip labels, for any network that turns `Clips` into one logit per clip."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avfeat.cards import Count
from avfeat.errors import AvfeatError
from avfeat.learning.adaptation import BASELINES, Adaptation, adapt_by_baseline, fisher_information
from avfeat.learning.examples import collate
from avfeat.learning.inference import BatchPrediction, Detector
from avfeat.learning.method import Method, Stage, Task
from avfeat.learning.prefixes import prefixed, under
from avfeat.learning.settings import Amount, GradientSettings, Settings, Share, Whole
from avfeat.networks.clips import Clips, clip_mean
from avfeat.networks.look_alikes import toward_look_alikes

_FISHER_VIDEOS = 32


class AdaptingSettings(GradientSettings, frozen=True):
    per_topic: bool = False
    adapt: str = "none"
    inner_steps: Count = 3
    baseline_rate: Amount = 0.1
    pull: Share = 0.5


class SupervisedSettings(AdaptingSettings, frozen=True):
    epochs: Whole = 10


class Adapting[S: AdaptingSettings](Method[S]):
    """What this method shares with Highlight-TTA: clip labels, and the adaptations that suit any network."""

    adaptations: ClassVar[tuple[str, ...]] = ("look-alikes", *BASELINES)
    scoring_settings: ClassVar[tuple[str, ...]] = ("inner_steps", "baseline_rate", "pull")

    @property
    def per_topic(self) -> bool:
        return self.settings.per_topic

    @property
    def validation_share(self) -> float:
        return self.settings.validation

    @property
    def default_adaptation(self) -> str:
        return self.settings.adapt

    def extras(self, task: Task, random: np.random.Generator) -> dict[str, Tensor]:
        corpus, videos = task.corpus, random.permutation(task.fit)[:_FISHER_VIDEOS].tolist()
        windows = (corpus.crop(video, self.settings.window, random) for video in videos)
        batches = (collate([window], corpus.device)[0] for window in windows)
        return prefixed(fisher_information(task.network.eval(), batches), "fisher.")

    def predict(self, detector: Detector, adaptation: str, clips: Clips) -> BatchPrediction:
        network, adapted = detector.network, self.adapt(detector, adaptation, clips)
        if adapted is None:
            return BatchPrediction(network(clips))
        unadapted = network.detect(adapted.start, clips) if adapted.start else network(clips)
        wrong = adapted.went_wrong(unadapted, clips.mask)
        return BatchPrediction(torch.where(wrong[:, None], unadapted, adapted.logits), unadapted, reverted=wrong)

    def adapt(self, detector: Detector, adaptation: str, clips: Clips) -> Adaptation | None:
        """None if these videos are not adapted."""
        if adaptation == "none":
            return None
        if adaptation == "look-alikes":
            return Adaptation(detector.network(toward_look_alikes(clips, self.settings.pull)))
        settings, fisher = self.settings, under(detector.extras, "fisher.")
        return adapt_by_baseline(
            detector.network, clips, adaptation, settings.inner_steps, settings.baseline_rate, fisher
        )


class Supervised(Adapting[SupervisedSettings]):
    settings_type: ClassVar[type[Settings]] = SupervisedSettings

    def stages(self, task: Task) -> list[Stage]:
        settings = self.settings
        stage = Stage(
            name="supervised",
            epoch=partial(self._epoch, task),
            validate=partial(self.validation_figure, task),
            epochs=settings.epochs,
            rate=settings.rate,
            weight_decay=settings.weight_decay,
            keep_best=settings.keep == "best",
        )
        return [stage]

    def _epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        task.network.train()
        for batch in task.corpus.epoch(task.fit, self.settings, random):
            clips, target = collate(batch, task.corpus.device)
            loss = primary_loss(task.network(clips), target, clips.mask).mean()
            loss.backward()
            yield {"primary": loss.item()}


def primary_loss(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Each video's binary cross-entropy."""
    if logits.shape != target.shape:
        raise AvfeatError(
            f"The network must return one logit per clip, shaped {tuple(target.shape)} for this batch, "
            f"but returned {tuple(logits.shape)}."
        )
    return clip_mean(F.binary_cross_entropy_with_logits(logits, target, reduction="none"), mask)


METHOD = Supervised
