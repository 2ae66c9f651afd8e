"""Learning from a user's marks, in closed form, starting from what the query alone says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from avfeat.search.combined import Adjusted
from avfeat.search.maths import logit, sigmoid, unit
from avfeat.search.pictures import Pictures
from avfeat.search.query import Mark
from avfeat.search.results import Moment, Result
from avfeat.search.scorer import Scorer, moment_of
from avfeat.search.table import ClipTable
from avfeat.store import Video

_KEPT_LOGIT, _REJECTED_LOGIT = 7.5, -5.0  # what marked clips should score
_LEAST_CHANGE = 0.6  # A mark that the query already agrees with still moves the ranking by this much.
_MOST_CHANGE = 10.0
_NEUTRAL_LOGIT, _RULED_OUT_LOGIT = -2.5, -6.0
_SHARPNESS = 1.5
_RIDGE = 0.4
_UNRELATED = 0.2  # Unrelated pictures have a cosine about this far below the one at which pictures are alike.
_SAME_SCENE = (0.05, 0.12)  # how far above "alike" two pictures begin to be, and surely are, one scene
_GAP_FORGIVEN, _GAP_WEIGHT = 1.0, 2.5  # logits
_MOST_MARKS_LEARNED = 1000  # the latest; the solve is cubic in their number


class Feedback(Adjusted):
    """Kernel ridge regression on the marks' residuals: how far the query's logit is from what each mark asks for.

    A marked span itself is settled: a kept one is a moment with score 1, and a rejected one is in no moment.
    """

    pictures: Pictures

    def __init__(self, base: Scorer, pictures: Pictures, marks: Sequence[Mark], videos: Mapping[str, Video]) -> None:
        """`videos` holds the marked videos. Of two marks on one span, the later counts."""
        super().__init__(base)
        self.pictures, self.tracks = pictures, tuple(dict.fromkeys([*base.tracks, pictures.feature]))
        latest = list({(mark.video, mark.start, mark.end): mark for mark in marks if mark.video in videos}.values())
        self.marks: dict[str, list[Mark]] = {}
        for mark in latest:
            self.marks.setdefault(mark.video, []).append(mark)
        learned = sorted(latest[-_MOST_MARKS_LEARNED:], key=lambda mark: (mark.video, mark.start, mark.end))
        self.trust = 1 / (1 + sum(mark.keep for mark in learned))
        self.kept = np.array([mark.keep for mark in learned])
        self.examples, self.query_logits = self._examples(learned, videos)
        residuals = np.where(
            self.kept,
            np.clip(_KEPT_LOGIT - self._prior(self.query_logits), _LEAST_CHANGE, _MOST_CHANGE),
            np.clip(_REJECTED_LOGIT - self._prior(self.query_logits), -_MOST_CHANGE, -_LEAST_CHANGE),
        )
        similarity = self._kernel(self.examples @ self.examples.T).astype(np.float64)
        self.weights = np.linalg.solve(similarity + _RIDGE * np.eye(len(learned)), residuals).astype(np.float32)
        # The kernel is above 0 even between unrelated pictures, which would otherwise all rise or fall together.
        self.baseline = float(self._kernel(np.array(pictures.calibration.alike - _UNRELATED)) * self.weights.sum())

    def _examples(self, marks: Sequence[Mark], videos: Mapping[str, Video]) -> tuple[np.ndarray, np.ndarray]:
        """Each mark's vector, and the logit that the query alone gives it."""
        marked = [videos[video] for video in dict.fromkeys(mark.video for mark in marks)]
        logits = {result.video: logit(result.scores) for result in self.base.score_all(marked)}
        vectors = {video.id: self.pictures.vectors(video) for video in marked}
        examples, query_logits = [], []
        for mark in marks:
            clips = _clips_of(mark, videos[mark.video].times)
            examples.append(unit(vectors[mark.video][clips].mean(axis=0)))
            query_logits.append(logits[mark.video][clips].max())
        return np.array(examples), np.array(query_logits)

    def _prior(self, logits: np.ndarray) -> np.ndarray:
        """The query's logits, which count for less with each kept example. What it rules out stays ruled out."""
        possible = np.maximum(logits, _RULED_OUT_LOGIT)
        return _NEUTRAL_LOGIT + self.trust * (possible - _NEUTRAL_LOGIT) + (logits - possible)

    @staticmethod
    def _kernel(cosines: np.ndarray) -> np.ndarray:
        return np.exp(_SHARPNESS * (cosines - 1))

    def _moved(self, scores: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        logits, cosines = logit(scores), vectors @ self.examples.T
        change = self._kernel(cosines) @ self.weights - self.baseline
        return sigmoid(self._prior(logits) + change - self._lacking_subject(logits, cosines))

    def _lacking_subject(self, logits: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Before a fixed camera, every clip looks like a kept one. There the query must say which have its subject."""
        penalty, alike = np.zeros(len(logits)), self.pictures.calibration.alike
        near = np.flatnonzero(((cosines > alike + _SAME_SCENE[0]) & self.kept).any(axis=1))
        if len(near):
            to_kept = cosines[near][:, self.kept]
            gap = self.query_logits[self.kept][to_kept.argmax(axis=1)] - logits[near]
            same_scene = np.interp(to_kept.max(axis=1) - alike, _SAME_SCENE, (0, 1))
            penalty[near] = _GAP_WEIGHT * same_scene * np.maximum(gap - _GAP_FORGIVEN, 0)
        return penalty

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        scores = self._moved(results[0].scores, self.pictures.vectors(video))
        marks = self.marks.get(video.id, [])
        for mark in marks:
            scores[_clips_of(mark, video.times)] = 0
        result = self._with_scores(video, results[0], scores)
        others = [moment for each in result.moments if (moment := _clear_of(each, marks))]
        kept = [
            moment_of(video, mark.start, mark.end, 1.0, text=_words_during(mark, results[0]))
            for mark in marks
            if mark.keep and not any(other.keep and other != mark and _covers(other, mark) for other in marks)
        ]
        for mark in sorted(marks, key=lambda mark: mark.start - mark.end):  # A mark within another overrules it.
            scores[_clips_of(mark, video.times)] = mark.keep
        return replace(result, scores=scores, moments=(*kept, *others))

    def ceilings(self, table: ClipTable) -> np.ndarray | None:
        if (base := self.base.ceilings(table)) is None:
            return None
        ceilings = self._moved(base, table.vectors)
        ceilings[np.repeat([video in self.marks for video in table.videos], table.counts)] = 1
        return ceilings


def _clips_of(mark: Mark, times: np.ndarray) -> np.ndarray:
    """The clips whose middles the mark covers, or else the nearest one."""
    middles = times.mean(axis=1)
    covered = np.flatnonzero((mark.start <= middles) & (middles <= mark.end))
    return covered if len(covered) else np.abs(middles - (mark.start + mark.end) / 2).argmin(keepdims=True)


def _covers(mark: Mark, other: Mark) -> bool:
    return mark.start <= other.start and other.end <= mark.end


def _clear_of(moment: Moment, marks: Sequence[Mark]) -> Moment | None:
    """A moment less the marked spans at its ends; None if its middle is marked."""
    start, end, middle = moment.start, moment.end, (moment.start + moment.end) / 2
    for mark in marks:
        if mark.start <= middle <= mark.end:
            return None
        if mark.end < middle:
            start = max(start, mark.end)
        else:
            end = min(end, mark.start)
    return replace(moment, start=start, end=end) if moment.score > 0 else None


def _words_during(mark: Mark, result: Result) -> str:
    return next((each.text for each in result.moments if each.start < mark.end and mark.start < each.end), "")
