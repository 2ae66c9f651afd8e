"""Scoring videos with a run."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from avfeat.cards import model_card
from avfeat.errors import AvfeatError, choose
from avfeat.learning.inference import POOL_CLIPS, predict
from avfeat.learning.run import Run
from avfeat.learning.settings import check_adaptation, convert
from avfeat.search.results import Detection, Result
from avfeat.search.scorer import Scorer, result_of
from avfeat.store import Spec, Video

_TEST_TIME_SETTINGS = ("inner_steps", "inner_rate", "baseline_rate")


def check_specs(run: Run, specs: Mapping[str, Spec], where: object) -> None:
    for name, spec in run.record.specs.items():
        if name not in specs:
            raise AvfeatError(f"{run.path} was trained on {name} features, which {where} lacks. Extract them.")
        if specs[name].key != spec.key:
            raise AvfeatError(
                f"{run.path} was trained on {name} features with {spec.differences(specs[name])} as in {where}. "
                "Use the run's --weights and settings, or train again."
            )


class RunScorer(Scorer):
    """A video whose topic has no network is put to every network. `topics` gives the topics that a dataset knows."""

    min_score = 0.0  # A detector ranks clips; its scores are not calibrated.

    def __init__(
        self,
        run: Run,
        *,
        adapt: str | None,
        topic: str | None,
        settings: Mapping[str, Any],
        device: str,
        topics: Mapping[str, str],
    ) -> None:
        record = run.record
        changes = {choose("setting", key, _TEST_TIME_SETTINGS): value for key, value in settings.items()}
        self.run, self.device, self.tracks = run, device, tuple(record.specs)
        self.settings = convert(msgspec.structs.asdict(record.settings) | changes)
        self.method = check_adaptation(model_card(record.model), adapt or self.settings.adapt)
        self.topic = choose("topic", topic, record.topics) if topic else ""
        self.topics = {**record.tags, **topics}
        self.seen = {*record.videos.train, *record.videos.val}

    def score(self, video: Video) -> Result:
        return next(self._score_pool([video]))

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        pool: list[Video] = []
        held = 0
        for video in videos:
            if pool and held + len(video.times) > POOL_CLIPS:
                yield from self._score_pool(pool)
                pool, held = [], 0
            pool.append(video)
            held += len(video.times)
        yield from self._score_pool(pool)

    def _topic_of(self, video: str) -> str:
        topic = self.topic or self.topics.get(video) or video.partition("/")[0]
        return topic if topic in self.run.record.topics else ""

    def _score_pool(self, pool: list[Video]) -> Iterator[Result]:
        run, method = self.run, self.method
        weak = model_card(run.record.model).method == "weak"
        topics = {video.id: self._topic_of(video.id) for video in pool}
        examples = {video.id: run.inputs.example(video, topics[video.id]) for video in pool}
        found: dict[str, dict] = {video: {} for video in topics}
        for topic, detector in run.detectors.items():
            own = [video for video in topics if topics[video] == topic or topics[video] not in run.detectors]
            predictions = predict(detector, [examples[video] for video in own], method, self.settings, self.device)
            for name, prediction in zip(own, predictions, strict=True):
                found[name][topic] = prediction
        for video in pool:
            by_topic = found[video.id]
            topic = max(by_topic, key=lambda name: by_topic[name].video_logit) if weak else topics[video.id]
            used = [by_topic[topic]] if weak else list(by_topic.values())
            scores, unadapted = expit(np.mean([[each.logits, each.unadapted] for each in used], axis=0))
            adaptation = method if method in ("none", "look-alikes") or examples[video.id].has_audio else "no sound"
            adaptation = "reverted" if any(each.reverted for each in used) else adaptation
            detection = Detection(
                topic=topic,
                adaptation=adaptation,
                unadapted=unadapted if adaptation == method != "none" else None,
                trained_on=video.id in self.seen,
            )
            yield result_of(video, scores, detection=detection)
