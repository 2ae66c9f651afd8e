"""Highlights with no labels and no prompt: what looks and sounds lively, less what nobody would put in a reel."""

from collections.abc import Sequence

import numpy as np

from avfeat.backbones.quality import Quality
from avfeat.search.maths import sigmoid, smooth, soft_maximum, unit
from avfeat.search.moments import spans_of
from avfeat.search.pictures import Pictures
from avfeat.search.results import Result
from avfeat.search.scorer import Scorer, moment_of, result_of
from avfeat.search.volume import InScene, in_scene
from avfeat.store import Events, Rows, Video

MEASURES = ("quality", "volume")  # tracks that need no network, and are computed where a store lacks them

# Every weight is in logits. Ordinary usable footage scores a little over 0.5.
_ORDINARY = 0.6
_PICTURE_STRENGTH, _SOUND_STRENGTH, _MIDDLE = 0.5, 0.05, 0.3  # chosen on YouTube Highlights' training videos
_STRENGTH_SECONDS = 3.0
_LONGEST_WITH_A_MIDDLE = 600.0  # seconds. A longer recording has no build-up to one event, so its middle counts less.
_LIVELY, _MOST_LIVELY = 35.0, 1.5  # per unit of cosine, and the limit either way
_MOTION, _ORDINARY_MOTION, _MOST_MOTION = 0.35, 0.01, 0.04  # per doubling; more than the most is shaking or a cut
_REJECTED = 6.0
_FILLER = 250.0
_SAME_PICTURE = 0.9995  # the cosine between two clips' features when nothing has moved
_SOUNDS = {
    **dict.fromkeys(["Cheering", "Applause", "Clapping", "Whoop", "Laughter", "Giggle", "Belly laugh"], 2.0),
    **dict.fromkeys(["Baby laughter", "Crowd", "Shout", "Yell", "Children shouting", "Screaming", "Singing"], 1.2),
    **dict.fromkeys(["Speech", "Child speech, kid speaking", "Conversation"], 0.3),
}
_REACTION_SECONDS = 2.0  # A crowd reacts to what has just happened.
_LOUDER, _MOST_LOUDER = 0.05, 12.0  # per dB above the scene's usual volume, and the most dB that count
_DEAD_AIR_SHARE = 0.4  # of its score is left. That is no match, but no flaw either that a cut must keep clear of.


class HighlightScorer(Scorer):
    """Uses whichever a video has of an image-text model, other networks' features, and the optional tracks."""

    optional_tracks = ("shots", "sounds", *MEASURES)
    most_seconds = 8.0

    def __init__(
        self,
        pictures: Pictures | None,
        picture_features: Sequence[str],
        sound_features: Sequence[str],
        measures: Sequence[str] = (),
    ) -> None:
        """The two lists name features whose size says how much is going on, as a classifier's activations do.

        `measures` are those of `MEASURES` that every video should be given.
        """
        self.pictures, self.picture_features, self.sound_features = pictures, picture_features, sound_features
        self.tracks = (*picture_features, *sound_features, *measures)
        if pictures:
            self.tracks += (pictures.feature,)

    def score(self, video: Video) -> Result:
        logits = _ORDINARY + self._activity(video) + _reactions(video) - _REJECTED * video.damaged
        quality = _quality_of_clips(video)
        if quality:
            logits += _motion(quality, video.times) - _REJECTED * _faults(quality)
        if self.pictures:
            clips = unit(video.features[self.pictures.feature])
            logits += _content(self.pictures, clips, video.times)
            if not quality:
                logits -= _REJECTED * _held(clips)
        scores = sigmoid(logits)
        if scene := self._in_scene(video, quality):
            scores = sigmoid(logits + _raised_volume(scene)) * (1 - (1 - _DEAD_AIR_SHARE) * _dead_air(scene))
        moments = [moment_of(video, *span) for span in spans_of(video, scores, self.most_seconds)]
        return result_of(video, scores, moments)

    def _in_scene(self, video: Video, quality: dict[str, np.ndarray]) -> InScene | None:
        volume, count = video.own_tracks.get("volume"), len(video.times)
        if not isinstance(volume, Rows) or not len(volume):
            return None
        motion = quality.get("motion", np.zeros(count))
        if not self.pictures:  # Then all counts as one scene.
            return in_scene(volume, video.times, motion, np.ones((count, 1)), alike=1.0)
        clips = unit(video.features[self.pictures.feature])
        return in_scene(volume, video.times, motion, clips, self.pictures.calibration.alike)

    def _activity(self, video: Video) -> np.ndarray:
        """The part that needs features alone: strong activations, near the middle of the video."""
        length = video.times[-1, 1]
        middle = _standardised(np.sin(np.pi * video.times.mean(axis=1) / length))
        total = _MIDDLE * min(_LONGEST_WITH_A_MIDDLE / length, 1) * middle
        for names, weight in ((self.picture_features, _PICTURE_STRENGTH), (self.sound_features, _SOUND_STRENGTH)):
            for name in names:
                total += weight / len(names) * _standardised(np.abs(video.features[name]).sum(axis=1, dtype=float))
        return smooth(total, video.times, _STRENGTH_SECONDS)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), 1e-6)


def _content(pictures: Pictures, clips: np.ndarray, times: np.ndarray) -> np.ndarray:
    assert pictures.bank
    lively, dull = (soft_maximum(clips @ pictures.bank.sections[name].T, 50) for name in ("lively", "dull"))
    liveliness = np.clip(_LIVELY * (lively - dull), -_MOST_LIVELY, _MOST_LIVELY)
    return smooth(liveliness, times, 1.0) - np.minimum(_FILLER * pictures.bank.filler(clips), 2 * _REJECTED)


def _held(clips: np.ndarray) -> np.ndarray:
    """Clips that look exactly like a neighbour."""
    same = (clips[1:] * clips[:-1]).sum(axis=1) > _SAME_PICTURE
    return np.append(same, False) | np.append(False, same)


def _quality_of_clips(video: Video) -> dict[str, np.ndarray]:
    """Each measure of the `quality` track, at the clips' middles. Empty if the video has no such track."""
    track = video.own_tracks.get("quality")
    if not isinstance(track, Rows):
        return {}
    rows = np.searchsorted(track.times[1:, 0], video.times.mean(axis=1), "right")
    measures = dict(zip(Quality._fields, track.vectors[rows].T.astype(float), strict=True))
    # A row's change is since the row before, so the first row of a frozen stretch is known only from the next.
    change = track.vectors[:, Quality._fields.index("change")]
    if len(change) > 1:
        following = np.append(change[1:], change[-1])
        measures["change"] = np.minimum(np.append(following[0], change[1:]), following)[rows]
    return measures


def _ramp(values: np.ndarray, fine: float, bad: float) -> np.ndarray:
    """0 on the far side of `fine`, rising to 1 at `bad`."""
    return np.clip((values - fine) / (bad - fine), 0, 1)


def _faults(quality: dict[str, np.ndarray]) -> np.ndarray:
    """From 0 for a usable picture to 1 for a dark, blank, blurred or frozen one. Burnt-out whites count less."""
    dark = _ramp(quality["brightness"], fine=0.28, bad=0.14)
    blank = np.maximum(_ramp(quality["contrast"], fine=0.05, bad=0.02), _ramp(quality["flatness"], fine=0.7, bad=0.85))
    blurred = _ramp(quality["sharpness"], fine=0.24, bad=0.17)
    frozen = _ramp(quality["change"], fine=0.012, bad=0.006)
    burnt_out = (quality["brightness"] > 0.99) * _ramp(quality["flatness"], fine=0.3, bad=1.0) / 2
    return np.max([dark, blank, blurred, frozen, burnt_out], axis=0)


def _motion(quality: dict[str, np.ndarray], times: np.ndarray) -> np.ndarray:
    motion = np.clip(quality["motion"], _ORDINARY_MOTION / 4, _MOST_MOTION)
    return smooth(_MOTION * np.log2(motion / _ORDINARY_MOTION), times, 1.0)


def _raised_volume(scene: InScene) -> np.ndarray:
    """For a loud clip, and for the one before it, which may hold what was cheered."""
    louder = np.clip(scene.decibels, 0, _MOST_LOUDER)
    return _LOUDER * np.maximum(louder, np.append(louder[1:], 0))


def _dead_air(scene: InScene) -> np.ndarray:
    """From 0 to 1 for a clip that is far quieter than its scene, unless far more moves in it."""
    return _ramp(scene.decibels, fine=-14, bad=-22) * _ramp(scene.motion, fine=3.0, bad=2.0)


def _reactions(video: Video) -> np.ndarray:
    bonus, track = np.zeros(len(video.times)), video.own_tracks.get("sounds")
    for event in track if isinstance(track, Events) else ():
        if weight := _SOUNDS.get(event.label):
            first = np.searchsorted(video.times[:, 1], event.start - _REACTION_SECONDS, "right")
            clips = slice(first, np.searchsorted(video.times[:, 0], event.end))
            bonus[clips] = np.maximum(bonus[clips], weight * min(2 * event.score, 1))
    return bonus
