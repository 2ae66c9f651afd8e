"""Scoring a store's videos with a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from avfeat.cards import model_card
from avfeat.errors import AvfeatError
from avfeat.learning.inference import pools, predict
from avfeat.learning.run import Run
from avfeat.learning.settings import Settings
from avfeat.store import Spec, Store, Video


@dataclass(frozen=True)
class Outcome:
    video: Video
    scores: np.ndarray
    unadapted: np.ndarray
    adaptation: str
    topic: str


def check_specs(run: Run, specs: Mapping[str, Spec], where: object) -> None:
    for name, spec in run.record.specs.items():
        if name not in specs:
            raise AvfeatError(f"{run.path} was trained on {name} features, which {where} lacks. Extract them.")
        if specs[name].key != spec.key:
            raise AvfeatError(
                f"{run.path} was trained on {name} features with {spec.differences(specs[name])} as in {where}. "
                "Use the run's --weights and settings, or train again."
            )


def score_videos(
    run: Run, store: Store, topics: Mapping[str, str], method: str, settings: Settings, device: str
) -> Iterator[Outcome]:
    """Score the videos that `topics` names, in its order. One whose topic has no network is put to every network."""
    weak = model_card(run.record.model).method == "weak"
    for pool in pools(topics, {video: store.entry(video).clips for video in topics}):
        videos = {video.id: video for video in store.read_all(pool, run.record.specs)}
        examples = {video: run.inputs.example(videos[video], topics[video]) for video in pool}
        found: dict[str, dict] = {video: {} for video in pool}
        for topic, detector in run.detectors.items():
            own = [video for video in pool if topics[video] == topic or topics[video] not in run.detectors]
            predictions = predict(detector, [examples[video] for video in own], method, settings, device)
            for video, prediction in zip(own, predictions, strict=True):
                found[video][topic] = prediction
        for video, by_topic in found.items():
            topic = max(by_topic, key=lambda name: by_topic[name].video_logit) if weak else topics[video]
            used = [by_topic[topic]] if weak else list(by_topic.values())
            scores, unadapted = expit(np.mean([[each.logits, each.unadapted] for each in used], axis=0))
            adaptation = method if method in ("none", "look-alikes") or examples[video].has_audio else "no sound"
            adaptation = "reverted" if any(each.reverted for each in used) else adaptation
            yield Outcome(videos[video], scores, unadapted, adaptation, topic)
