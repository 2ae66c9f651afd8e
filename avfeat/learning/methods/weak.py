"""Training one detector per topic from tags alone: its videos are the positives, and all the others the negatives."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from avfeat.cards import Count
from avfeat.datasets.labels import folder_topics
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.learning.examples import collate
from avfeat.learning.inference import BatchPrediction, Detector, Prediction
from avfeat.learning.method import Epoch, Method, Stage, Task, check_topics
from avfeat.learning.settings import Amount, GradientSettings, Settings, Whole
from avfeat.networks.clips import Clips
from avfeat.networks.lowrank import LowRank
from avfeat.store import Store
from avfeat.store.labels import Dataset, Labels

_VALIDATION_VIDEOS = 32  # of each class


class WeakSettings(GradientSettings, frozen=True):
    epochs: Whole = 4
    crop: Count = 64
    score_loss: bool = True
    variation_loss: bool = True
    video_loss: bool = True
    sparsity: Amount = 0.1
    sparsity_of: Literal["scores", "margins"] = "scores"


class Weak(Method[WeakSettings]):
    settings_type: ClassVar[type[Settings]] = WeakSettings

    @property
    def per_topic(self) -> bool:
        return True

    @property
    def validation_share(self) -> float:
        return self.settings.validation

    @classmethod
    def labels_without_file(cls, store: Store) -> Dataset:
        return folder_topics(store)

    def visible(self, labels: Labels) -> Labels:
        return Labels(topic=labels.topic)

    def check_labels(self, labels: Mapping[str, Labels]) -> None:
        topics = sorted({row.topic for row in labels.values() if row.topic})
        if len(topics) < 2:
            raise AvfeatError(
                f"Weak training tells topics apart, so it needs two or more; found {some(topics) or 'none'}. "
                "Extract footage/<topic>/*.mp4, or pass --labels with a CSV of video,topic."
            )
        check_topics(labels)

    def videos_for(self, topic: str, videos: Sequence[str], labels: Mapping[str, Labels]) -> list[str]:
        return list(videos)

    def check_network(self, network: Any) -> None:
        if not isinstance(network, LowRank):
            raise ValueError('the method "weak" needs a subclass of LowRank')
        if not (self.settings.score_loss or self.settings.variation_loss or self.settings.video_loss):
            raise UsageError("Every loss is switched off. Keep score_loss, variation_loss or video_loss.")

    def stages(self, task: Task) -> list[Stage]:
        settings = self.settings
        stage = Stage(
            name="weak",
            epoch=partial(self._epoch, task),
            validate=partial(self._validate, task),
            epochs=settings.epochs,
            rate=settings.rate,
            weight_decay=settings.weight_decay,
            keep_best=settings.keep == "best",
        )
        return [stage]

    def validation_name(self, dataset: str) -> str:
        return "negative loss on tags"

    def verdict(self, log: Sequence[Epoch], dataset: str) -> str:
        return "It learned from topics alone. To see how well it finds highlights, evaluate its scores on clip labels."

    def predict(self, detector: Detector, adaptation: str, clips: Clips) -> BatchPrediction:
        network = detector.network
        context = network.encode(clips)
        logits = network.score(context).squeeze(-1)
        return BatchPrediction(logits, video_logits=network.video_logit(context, clips.mask))

    def across_topics(self, by_topic: Mapping[str, Prediction]) -> tuple[str, Prediction]:
        """The likeliest topic."""
        return max(by_topic.items(), key=lambda item: item[1].video_logit)

    def _epoch(self, task: Task, random: np.random.Generator) -> Iterator[dict[str, float]]:
        task.network.train()
        classes, half = _classes(task, task.fit), max(self.settings.batch // 2, 1)
        for _ in range(max(ceil(len(classes[0]) / half), self.settings.least_steps)):
            own, others = (random.choice(videos, half, replace=len(videos) < half) for videos in classes)
            losses = self._losses(task, own.tolist(), others.tolist(), random)
            torch.stack(list(losses.values())).sum().backward()
            yield {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def _validate(self, task: Task) -> float | None:
        """Minus the loss on the validation videos' tags. Clip labels play no part."""
        task.network.eval()
        classes, random = _classes(task, task.validate), np.random.default_rng(0)
        if not all(classes):
            return None
        own, others = (random.permutation(videos)[:_VALIDATION_VIDEOS].tolist() for videos in classes)
        return -sum(loss.item() for loss in self._losses(task, own, others, random).values())

    def _losses(self, task: Task, own: list[str], others: list[str], random: np.random.Generator) -> dict[str, Tensor]:
        corpus, settings = task.corpus, self.settings
        batch = [corpus.crop(video, settings.crop, random) for video in own + others]
        clips, _ = collate(batch, corpus.device)
        terms = task.network.losses(clips, torch.arange(len(batch), device=corpus.device) < len(own))
        wanted = {"score": settings.score_loss, "variation": settings.variation_loss, "video": settings.video_loss}
        used = {name: terms[name] for name in wanted if wanted[name]}
        if settings.score_loss or settings.variation_loss:  # The sparsity term belongs to Eq. 14, with these two.
            used["sparsity"] = settings.sparsity * terms[settings.sparsity_of]
        return used


def _classes(task: Task, videos: list[str]) -> tuple[list[str], list[str]]:
    """The videos of the task's topic, and the others."""
    labels = task.corpus.labels
    own = [video for video in videos if labels[video].topic == task.topic]
    others = [video for video in videos if labels[video].topic != task.topic]
    return own, others


METHOD = Weak
