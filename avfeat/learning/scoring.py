"""A trained run as a scorer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from scipy.special import expit

from avfeat.datasets.labels import plain_topic
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike
from avfeat.learning.inference import Prediction, pools
from avfeat.learning.plan import check_adaptation
from avfeat.learning.run import Run
from avfeat.learning.settings import convert
from avfeat.search.results import Detection, Result
from avfeat.search.scorer import Scorer, result_of
from avfeat.store import Spec, Video

if TYPE_CHECKING:
    from avfeat.engines.text import TextStates


class RunScorer(Scorer):
    """`tags` gives videos' topics. Without one, a video's first folder is its topic, if the run knows that topic."""

    min_score = 0.0  # A detector's scores are probabilities of being a highlight, which are often all under a half.

    def __init__(
        self,
        run: Run,
        adapt: str | None = None,
        topic: str | None = None,
        settings: Mapping[str, Any] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        record, method = run.record, run.method
        if method.takes_query:
            raise UsageError(f"{run.path} finds moments for a text. Pass --prompt.")
        if settings and not method.scoring_settings:
            raise UsageError(f"The {record.model} model has no settings for scoring. Leave out --set.")
        changes = {choose("setting", key, method.scoring_settings): value for key, value in (settings or {}).items()}
        self.run, self.tracks = run, tuple(record.specs)
        self.method = type(method)(convert(record.settings | changes, method.settings_type))
        self.adaptation = check_adaptation(record.model, method, adapt or method.default_adaptation)
        self.known_topics = {plain_topic(each): each for each in record.topics}
        if topic and not self.known_topics:
            raise UsageError(f"{run.path} was trained without topics. Leave out --topic.")
        self.topic = choose("topic", self.known_topics.get(plain_topic(topic), topic), record.topics) if topic else ""
        self.tags = record.tags | dict(tags or {})
        self.trained_on = {*record.videos.train, *record.videos.val}

    def score(self, video: Video) -> Result:
        return next(self.score_all([video]))

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        for pool in pools(videos, lambda video: len(video.times)):
            topics = [self._topic_of(video) for video in pool]
            for video, topic, by_topic in zip(pool, topics, self._predict(pool, topics), strict=True):
                chosen, prediction = self.method.across_topics(by_topic)
                yield self._result(video, chosen or topic, prediction)

    def _topic_of(self, video: Video) -> str:
        tag = self.topic or self.tags.get(video.id) or video.id.partition("/")[0]
        return self.known_topics.get(plain_topic(tag), "")

    def _predict(self, videos: list[Video], topics: list[str]) -> list[dict[str, Prediction]]:
        """A video whose topic has no network of its own is put to every network."""
        run = self.run
        examples = [run.inputs.example(video, topic) for video, topic in zip(videos, topics, strict=True)]
        found: dict[int, dict[str, Prediction]] = defaultdict(dict)
        for name, detector in run.detectors.items():
            own = [number for number, topic in enumerate(topics) if topic == name or topic not in run.detectors]
            predictions = self.method.predict_videos(detector, [examples[n] for n in own], self.adaptation, run.device)
            for number, prediction in zip(own, predictions, strict=True):
                found[number][name] = prediction
        return [found[number] for number in range(len(videos))]

    def _result(self, video: Video, topic: str, prediction: Prediction) -> Result:
        adaptation, unadapted = self.adaptation, None
        if prediction.reverted:
            adaptation = "reverted"
        elif prediction.adapted:
            unadapted = expit(prediction.unadapted)
        elif adaptation != "none":
            adaptation = "no sound"
        detection = Detection(topic, adaptation, unadapted, trained_on=video.id in self.trained_on)
        return result_of(video, expit(prediction.logits), detection=detection)


def query_scorer(run: Run, text: "TextStates", weights: Mapping[str, PathLike], overlap: float = 0.0) -> Scorer:
    """The scorer for one text, of a run whose method takes a query. Its moments overlap by at most that IoU."""
    return run.method.query_scorer(run.detectors[""], run.inputs, text, weights, overlap)


def check_specs(run: Run, specs: Mapping[str, Spec], where: object) -> None:
    """Refuse features that are not the ones that the run was trained on."""
    for name, spec in run.record.specs.items():
        if name not in specs:
            raise AvfeatError(f"{run.path} was trained on {name} features, which {where} lacks. Extract them.")
        if specs[name].key != spec.key:
            raise AvfeatError(
                f"{run.path} was trained on {name} features with {spec.differences(specs[name])} as in {where}. "
                "Use the run's --weights and settings, or train again."
            )
