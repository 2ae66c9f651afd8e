"""`--sound`: where a kind of sound is heard."""

from collections.abc import Mapping, Sequence

import numpy as np

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.sounds.classes import audioset_classes, class_numbers
from avfeat.backbones.sounds.panns import PannsClassifier
from avfeat.backbones.weights import checkpoint_of
from avfeat.files import PathLike
from avfeat.search.digests import DigestScorer
from avfeat.search.results import MATCH, Moment, Result
from avfeat.search.scorer import moment_of, result_of
from avfeat.search.sound_names import resolve_sound
from avfeat.store import Event, Events, Spec, Video

# The probability that counts as a match. Related classes share the evidence, so a plain sound often gets little more.
_YAMNET_MATCH, _PANNS_MATCH = 0.05, 0.15
_MAX_GAP_SECONDS = 1.0  # Barks or claps this close together are one moment.
_SHARE_OF_PEAK = 0.7


class SoundScorer(DigestScorer):
    """Reads the `sounds` track; or, given PANN's classifier, the `panns` rows."""

    optional_tracks = ()

    def __init__(self, name: str, panns: PannsClassifier | None = None) -> None:
        self.groups, self.panns = resolve_sound(name), panns
        self.classes = sorted({name for group in self.groups for name in group})
        self.tracks = (panns.feature if panns else "sounds",)
        self.match = _PANNS_MATCH if panns else _YAMNET_MATCH

    def score(self, video: Video) -> Result:
        events = [event for event in self._events(video, self.classes) if event.label in self.classes]
        if not events:
            return result_of(video, np.zeros(len(video.times)), [])
        edges = np.unique([(event.start, event.end) for event in events])  # Scores are constant between two of these.
        curves = [_curve(edges, [event for event in events if event.label in group]) for group in self.groups]
        scores = _calibrated(np.min(curves, axis=0), self.match)
        firsts = np.searchsorted(edges[1:], video.times[:, 0], "right")
        stops = np.searchsorted(edges[:-1], video.times[:, 1], "left")
        by_clip = [scores[first:stop].max(initial=0) for first, stop in zip(firsts, stops, strict=True)]
        return result_of(video, np.array(by_clip), _moments(video, edges, scores))

    def digest(self, video: Video) -> bytes:
        """One byte per class: the root of its highest probability, rounded up."""
        numbers = class_numbers()
        highest = [0.0] * len(numbers)
        for event in self._events(video, audioset_classes()):
            if (number := numbers.get(event.label)) is not None:
                highest[number] = max(highest[number], event.score)
        return np.ceil(255 * np.sqrt(highest)).astype(np.uint8).tobytes()

    def video_ceilings(self, digests: Sequence[bytes]) -> np.ndarray:
        numbers, levels = class_numbers(), np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1)
        by_group = [levels[:, [numbers[name] for name in group]].max(axis=1) for group in self.groups]
        return _calibrated((np.min(by_group, axis=0) / 255) ** 2, self.match)

    def _events(self, video: Video, classes: Sequence[str]) -> Events:
        """At least those of `classes`."""
        track = self.panns.sounds(video, classes) if self.panns else video.tracks["sounds"]
        assert isinstance(track, Events)
        return track


def sound_scorer(name: str, specs: Mapping[str, Spec], weights: Mapping[str, PathLike]) -> SoundScorer:
    """The scorer for a store with these specs. Stored `panns` rows spare it from extracting `sounds`."""
    resolve_sound(name)  # A mistyped name is refused before any download.
    if "panns" not in specs or "sounds" in specs or "sounds" in weights:
        return SoundScorer(name)
    card = backbone_card("panns")
    if specs["panns"].width != card.width:
        return SoundScorer(name)
    return SoundScorer(name, PannsClassifier(card, checkpoint_of(card, specs["panns"], weights.get("panns"))))


def _curve(edges: np.ndarray, events: list[Event]) -> np.ndarray:
    """The highest probability between each edge and the next."""
    probability = np.zeros(len(edges) - 1)
    for event in events:
        first, stop = np.searchsorted(edges, (event.start, event.end))
        probability[first:stop] = np.maximum(probability[first:stop], event.score)
    return probability


def _calibrated(probability: np.ndarray, match: float) -> np.ndarray:
    """Scale the odds so that a probability of `match` scores one half."""
    scaled = probability * (1 - match)
    return scaled / (scaled + (1 - probability) * match)


def _moments(video: Video, edges: np.ndarray, scores: np.ndarray) -> list[Moment]:
    """Grow each peak over what also matches, or scores nearly as well, and across short gaps."""
    free, moments = np.ones(len(scores), bool), []

    def reach(peak: int, step: int) -> int:
        floor = min(scores[peak] * _SHARE_OF_PEAK, MATCH)
        end, index = peak, peak + step
        while 0 <= index < len(scores) and free[index]:
            if edges[max(index, end)] - edges[min(index, end) + 1] > _MAX_GAP_SECONDS:
                break
            if scores[index] >= floor:
                end = index
            index += step
        return end

    for peak in np.argsort(-scores, kind="stable").tolist():
        if free[peak] and scores[peak] > 0:
            first, last = reach(peak, -1), reach(peak, 1)
            free[first : last + 1] = False
            moments.append(moment_of(video, edges[first], edges[last + 1], scores[peak]))
    return moments
