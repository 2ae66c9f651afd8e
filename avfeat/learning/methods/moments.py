"""Moment retrieval: from queries with windows, learn where in a video a text holds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import Annotated, ClassVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from avfeat.cards import Count
from avfeat.datasets.query_features import query_features
from avfeat.engines.text import TextStates
from avfeat.errors import AvfeatError
from avfeat.files import PathLike
from avfeat.learning.examples import Inputs
from avfeat.learning.inference import Detector
from avfeat.learning.method import Epoch, Method, Stage, Task
from avfeat.learning.moments.fitting import ProbeFit, Sample
from avfeat.learning.moments.inputs import Resemblance
from avfeat.learning.moments.scorer import MomentScorer, spans_for
from avfeat.learning.settings import Settings, Share, Whole
from avfeat.metrics.moments import iou, recall_at_1
from avfeat.networks.clips import clip_mean
from avfeat.networks.moments import Moments as Network
from avfeat.search.scorer import Scorer
from avfeat.store import Store
from avfeat.store.labels import Dataset, Labels, Query

_QUERIES_FOR_HALF_TRUST = 200
_SHARPNESS = 20.0  # A span's share of the target falls by e for each 0.05 of IoU.


class MomentSettings(Settings, frozen=True):
    epochs: Count = 6
    batch: Count = 32
    rate: Annotated[float, Meta(gt=0, le=1e6)] = 4e-3
    least_steps: Whole = 20
    validation: Share = 0.1


class Moments(Method[MomentSettings]):
    settings_type: ClassVar[type[Settings]] = MomentSettings
    takes_query: ClassVar[bool] = True

    @property
    def validation_share(self) -> float:
        return self.settings.validation

    @classmethod
    def labels_without_file(cls, store: Store) -> Dataset:
        raise AvfeatError(f"{store.path} has no labels. Pass --labels with a CSV of video,start,end,query.")

    def check_labels(self, labels: Mapping[str, Labels]) -> None:
        if any(map(_usable_queries, labels.values())):
            return
        if any(query.ratings for row in labels.values() for query in row.queries):
            raise AvfeatError("This store's queries have no windows, which 0.1.0 left out. Run `avfeat prepare` again.")
        raise AvfeatError(
            "The moments model learns from queries with their windows. "
            "Use QVHighlights or Charades-STA, or pass --labels with a CSV of video,start,end,query."
        )

    def stages(self, task: Task) -> list[Stage]:
        training = _Training(task, self.settings)
        return [
            Stage(name="probe", epoch=training.fit_probe),
            Stage(
                name="spans",
                epoch=training.epoch,
                validate=training.validate,
                epochs=self.settings.epochs,
                rate=self.settings.rate,
                anneal=True,
            ),
        ]

    def validation_name(self, dataset: str) -> str:
        return "R1@0.5"

    def verdict(self, log: Sequence[Epoch], dataset: str) -> str:
        if (figure := log[-1].validation) is None:
            return super().verdict(log, dataset)
        return f"In videos held back from training, the first moment was right for {figure:.0f}% of queries (R1@0.5)."

    def query_scorer(
        self, detector: Detector, inputs: Inputs, text: TextStates, weights: Mapping[str, PathLike], overlap: float
    ) -> Scorer:
        return MomentScorer(cast(Network, detector.network), inputs, text, weights, overlap)


class _Training:
    """One run's data. It is made when first needed, and again in the same way after an interruption."""

    def __init__(self, task: Task, settings: MomentSettings) -> None:
        self.task, self.settings = task, settings

    @cached_property
    def fit(self) -> ProbeFit:
        resemblance = Resemblance(self.task.corpus.inputs, self.task.weights)
        return ProbeFit(self.task.corpus, self._queries(self.task.fit), self.settings.window, resemblance)

    @cached_property
    def held_back(self) -> dict[str, list[tuple[Query, TextStates]]]:
        return self._queries(self.task.validate)

    def fit_probe(self, random: np.random.Generator) -> Iterator[dict[str, float]]:
        network, count = self.task.network, len(self.fit.samples)
        network.probe.load_state_dict(self.fit.probe.state_dict())
        network.trust.fill_(count / (count + _QUERIES_FOR_HALF_TRUST))
        self.task.facts["queries"] = count
        yield {}

    def epoch(self, random: np.random.Generator) -> Iterator[dict[str, float]]:
        """Shuffled batches of similar length. A few queries are passed over several times."""
        self.task.network.train()
        samples, size = self.fit.samples, self.settings.batch
        batches = ceil(len(samples) / size)
        for _ in range(max(ceil(self.settings.least_steps / batches), 1)):
            order = sorted(samples, key=lambda sample: len(sample.curves) * random.uniform(0.9, 1.1))
            for batch in random.permutation(batches):
                yield self._step(order[batch * size :][:size])

    def validate(self) -> float | None:
        corpus, hits = self.task.corpus, []
        for video in corpus.store.read_all(self.held_back, corpus.inputs.specs):
            for query, text in self.held_back[video.id]:
                moments = MomentScorer(self.task.network, corpus.inputs, text, self.task.weights).score(video).moments
                predicted = np.reshape([(moment.start, moment.end) for moment in moments], (-1, 2))
                hits.append(recall_at_1(np.array(query.windows), predicted, 0.5))
        return 100 * float(np.mean(hits)) if hits else None

    def _step(self, batch: list[Sample]) -> dict[str, float]:
        def padded(rows: list[Tensor]) -> Tensor:
            return pad_sequence(rows, batch_first=True).to(device)

        device, spans = self.task.corpus.device, spans_for(max(len(sample.curves) for sample in batch))
        mask = padded([torch.ones(len(sample.curves), dtype=torch.bool) for sample in batch])
        curves, hints = padded([sample.curves for sample in batch]), padded([sample.hints for sample in batch])
        logits, saliency = self.task.network(curves, hints, mask, spans.to(device))
        targets = padded([_span_target(sample, spans.numpy()) for sample in batch])
        span_loss = -(targets * logits.log_softmax(-1)).sum(-1).mean()
        ratings = padded([sample.case.saliency for sample in batch]).expand_as(saliency)
        errors = F.binary_cross_entropy_with_logits(saliency, ratings, reduction="none").mean(0)
        saliency_loss = clip_mean(errors, mask).mean()
        (span_loss + saliency_loss).backward()
        return {"spans": span_loss.item(), "saliency": saliency_loss.item()}

    def _queries(self, videos: Sequence[str]) -> dict[str, list[tuple[Query, TextStates]]]:
        corpus = self.task.corpus
        queries = {video: own for video in videos if (own := _usable_queries(corpus.labels[video]))}
        flat = [query for own in queries.values() for query in own]
        texts = iter(query_features(corpus.store, flat, self.task.weights, corpus.inputs.specs))
        return {video: [(query, next(texts)) for query in own] for video, own in queries.items()}


def _usable_queries(labels: Labels) -> list[Query]:
    return [query for query in labels.queries if any(end > start for start, end in query.windows)]


def _span_target(sample: Sample, spans: np.ndarray) -> Tensor:
    """A distribution over the spans. Each true window has an equal share, spread over the spans most like it."""
    times = sample.case.times
    real = spans[:, 1] <= len(times)
    seconds = np.stack([times[spans[real, 0], 0], times[spans[real, 1] - 1, 1]], axis=1)
    target = torch.zeros(len(spans))
    overlaps = torch.from_numpy(iou(sample.case.windows, seconds)).float()
    target[torch.from_numpy(real)] = (_SHARPNESS * overlaps).softmax(-1).mean(0)
    return target


METHOD = Moments
