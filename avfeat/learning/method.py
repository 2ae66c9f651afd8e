"""The shape that every way of training has. `methods/` holds one subclass per module."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from msgspec import Struct
from torch import Tensor

from avfeat.datasets.registry import definition_of
from avfeat.errors import AvfeatError, some
from avfeat.files import PathLike
from avfeat.learning.examples import Corpus, Example, Inputs
from avfeat.learning.inference import BatchPrediction, Detector, Prediction, in_windows, pools
from avfeat.learning.settings import Settings
from avfeat.metrics import figures
from avfeat.networks.clips import Clips
from avfeat.search.scorer import Scorer
from avfeat.store import Store
from avfeat.store.labels import Dataset, Labels

if TYPE_CHECKING:
    from avfeat.engines.text import TextStates


@dataclass(frozen=True)
class Task:
    """One network to train."""

    network: Any
    topic: str  # empty for a network that serves all topics
    fit: list[str]
    validate: list[str]
    corpus: Corpus
    dataset: str
    unlabelled: list[str] = field(default_factory=list)  # a sample of the store's other videos
    weights: Mapping[str, PathLike] = field(default_factory=dict)  # the user's checkpoints, for encoding queries
    facts: dict[str, Any] = field(default_factory=dict)  # What an epoch puts here goes into its line of the log.


@dataclass(frozen=True)
class Stage:
    name: str
    # One epoch. For each batch, it leaves the gradients on the network and then yields the losses.
    # A stage that is solved in closed form sets the weights itself, and leaves no gradients.
    epoch: Callable[[np.random.Generator], Iterator[dict[str, float]]]
    validate: Callable[[], float | None] = lambda: None  # higher is better
    epochs: int = 1
    rate: float = 0.0
    weight_decay: float = 0.0
    anneal: bool = False  # lower the rate each epoch, along half a cosine
    keep_best: bool = False  # end with the weights of the epoch that validated best


class Epoch(Struct, frozen=True):
    """One line of a run's log."""

    topic: str
    stage: str
    epoch: int
    losses: dict[str, float]
    validation: float | None
    seconds: float
    facts: dict[str, Any] = {}


class Method[S: Settings](ABC):
    """A way of training: which labels it sees, its stages, and how its networks predict and adapt.

    The defaults suit a method that learns one score per clip from clip labels.
    """

    settings_type: ClassVar[type[Settings]]
    adaptations: ClassVar[tuple[str, ...]] = ()  # besides "none"
    scoring_settings: ClassVar[tuple[str, ...]] = ()  # those that `score --set` may change
    takes_query: ClassVar[bool] = False  # If true, `query_scorer` scores videos, and `predict` is not called.

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def per_topic(self) -> bool:
        """Whether each topic has a network of its own."""
        return False

    @property
    def validation_share(self) -> float:
        """The share of training videos to hold back for `Stage.validate`."""
        return 0.0

    @property
    def unlabelled_videos(self) -> int:
        """The most videos that it wants in `Task.unlabelled`."""
        return 0

    @property
    def default_adaptation(self) -> str:
        return "none"

    # What it trains on

    @classmethod
    def labels_without_file(cls, store: Store) -> Dataset:
        """The labels to use if neither the user nor the store has any."""
        raise AvfeatError(f"{store.path} has no labels. Pass --labels with a CSV of video,start,end.")

    def visible(self, labels: Labels) -> Labels:
        """The part of a training video's labels that training may see."""
        return labels

    def check_labels(self, labels: Mapping[str, Labels]) -> None:
        """Refuse training labels that can teach nothing, and say what to add."""
        if not any(row.target for row in labels.values()) and any(row.queries for row in labels.values()):
            raise AvfeatError("These labels give windows for queries, and no highlights. Use --model moments.")
        if not all(row.target for row in labels.values()):
            raise AvfeatError("This model needs clip labels (video,start,end). With topics alone, use --model lowrank.")
        if not self.per_topic:
            _check_variety(list(labels.values()), "")
            return
        check_topics(labels)
        for topic in sorted({row.topic for row in labels.values()}):
            _check_variety([row for row in labels.values() if row.topic == topic], f" of {topic}")

    def videos_for(self, topic: str, videos: Sequence[str], labels: Mapping[str, Labels]) -> list[str]:
        """Those of `videos` that the network for `topic` learns from."""
        return [video for video in videos if not topic or labels[video].topic == topic]

    # Training

    def check_network(self, network: Any) -> None:  # noqa: B027
        """Raise ValueError if this method cannot train the network."""

    @abstractmethod
    def stages(self, task: Task) -> list[Stage]: ...

    def extras(self, task: Task, random: np.random.Generator) -> dict[str, Tensor]:
        """Tensors to keep beside a trained network. They come back as `Detector.extras`."""
        return {}

    def validation_name(self, dataset: str) -> str:
        return definition_of(dataset).metrics[0].name

    def validation_figure(self, task: Task, adaptation: str = "none") -> float | None:
        """The dataset's headline metric on the validation videos."""
        corpus, metric = task.corpus, definition_of(task.dataset).metrics[0]
        cases, scores = [], []
        for pool in pools(task.validate, lambda video: corpus.store.entry(video).clips):
            examples = [corpus[video] for video in pool]
            predictions = self.predict_videos(Detector(task.network), examples, adaptation, corpus.device)
            for video, prediction in zip(pool, predictions, strict=True):
                own = figures.cases_of(video, corpus.labels[video])
                cases += own
                scores += [prediction.logits] * len(own)
        return figures.mean(cases, figures.measure(metric, cases, scores)) if cases else None

    def verdict(self, log: Sequence[Epoch], dataset: str) -> str:
        """How well the run did on labels that it was not fitted to, as a sentence or two."""
        last = {line.topic: line.stage for line in log}
        best: dict[str, float] = {}
        for line in log:
            if line.validation is not None and line.stage == last[line.topic]:
                best[line.topic] = max(line.validation, best.get(line.topic, -np.inf))
        if not best:
            return (
                "There was no validation. To see how well it does, score and evaluate videos that it was not fitted to."
            )
        figure = np.mean(list(best.values()))
        return f"On the validation videos, its best {self.validation_name(dataset)} was {figure:.1f} out of 100."

    # Scoring

    def predict(self, detector: Detector, adaptation: str, clips: Clips) -> BatchPrediction:
        """Score one batch. Its videos either all have sound or all lack it."""
        return BatchPrediction(detector.network(clips))

    def predict_videos(
        self, detector: Detector, videos: Sequence[Example], adaptation: str, device: str
    ) -> list[Prediction]:
        """Score videos of any length, with dropout off."""
        detector.network.eval()
        predict = partial(self.predict, detector, adaptation)
        return in_windows(predict, videos, self.settings.window, device, batched=detector.masks_padding)

    def across_topics(self, by_topic: Mapping[str, Prediction]) -> tuple[str, Prediction]:
        """From every topic's prediction for a video of unknown topic: the topic chosen, if any, and the result."""
        return "", Prediction.mean(list(by_topic.values()))

    def query_scorer(
        self, detector: Detector, inputs: Inputs, text: "TextStates", weights: Mapping[str, PathLike], overlap: float
    ) -> Scorer:
        """For a method that takes a query: the scorer for this text, whose moments overlap by at most that IoU."""
        raise NotImplementedError


def check_topics(labels: Mapping[str, Labels]) -> None:
    if untagged := [video for video, row in labels.items() if not row.topic]:
        raise AvfeatError(f"Training by topic needs a topic for each video; {some(untagged)} have none.")


def _check_variety(labels: Sequence[Labels], of_topic: str) -> None:
    values = {value for row in labels for value in row.target}
    if values == {0}:
        raise AvfeatError(
            f"No training clip{of_topic} is a highlight, so there is nothing to learn. "
            "Add a line with the video, start and end of a moment that you want."
        )
    if len(values) == 1:
        raise AvfeatError(
            f"Every training clip{of_topic} is a highlight, so there is nothing to tell them from. "
            "Add a span with a score of 0, or a video with an empty start and end, to show what you do not want."
        )
