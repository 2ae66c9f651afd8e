"""What a training method hands to the trainer, and the validation that supervised methods share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from avfeat.learning.examples import Corpus
from avfeat.learning.inference import Detector, pools, predict
from avfeat.learning.settings import Settings
from avfeat.metrics import figures


@dataclass(frozen=True)
class Task:
    """One network to train."""

    network: Any
    topic: str  # empty for a network that serves all topics
    fit: list[str]
    validate: list[str]
    corpus: Corpus
    dataset: str
    settings: Settings


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    rate: float
    # One epoch: leaves a batch's gradients on the network, then yields its losses, for each batch in turn.
    epoch: Callable[[np.random.Generator], Iterator[dict[str, float]]]
    validate: Callable[[], float | None]  # higher is better


def validation_figure(task: Task, method: str) -> float | None:
    """The dataset's headline metric on the validation videos."""
    corpus = task.corpus
    cases, scores = [], []
    for pool in pools(task.validate, {video: corpus.store.entry(video).clips for video in task.validate}):
        examples = [corpus[video] for video in pool]
        predictions = predict(Detector(task.network), examples, method, task.settings, corpus.device)
        for video, prediction in zip(pool, predictions, strict=True):
            own = figures.cases_of(video, corpus.labels[video])
            cases += own
            scores += [prediction.logits] * len(own)
    return figures.mean(cases, figures.measure(figures.metrics_of(task.dataset)[0], cases, scores)) if cases else None
