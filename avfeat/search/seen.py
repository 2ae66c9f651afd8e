"""Scorers for what is seen: by a text, or by an example."""

import re

import numpy as np

from avfeat.search.maths import sigmoid, unit
from avfeat.search.moments import likeliest_spans
from avfeat.search.pictures import Pictures
from avfeat.search.results import Result
from avfeat.search.scorer import Scorer, moment_of, result_of
from avfeat.search.table import ClipTable
from avfeat.store import Video

LOGITS_PER_COSINE = 60.0
_MOST_HELP_FROM_CONTEXT = 0.015  # Context may raise a clip's margin by this much, so a match does not cross a cut.
_FILLER_WEIGHT = 2.5
# The more varied the footage, the better its best accidental match. Variety is the number of the bank's sentences that
# are some clip's best description; these are the margins that a match needs at four such numbers.
_VARIETIES, _EXTRA_MARGINS = (5, 35, 60, 300), (-0.012, 0.0, 0.002, 0.022)
_ANYONE = re.compile(r"(an? |any |some |the )?(people|persons?|humans?)|(some|any)(one|body)")
_PEOPLE_WEIGHT = 2.0
_LOGITS_PER_LIKENESS = 20.0
_LIKENESS_LOST_TO_CONTEXT = 0.1


class PromptScorer(Scorer):
    """A clip's margin is its cosine with the prompt, corrected by the bank. A margin of 0 scores 0.5."""

    pictures: Pictures

    def __init__(self, pictures: Pictures, prompt: str | np.ndarray) -> None:
        """`prompt` is a text, or its embedding."""
        assert pictures.bank
        self.pictures, self.tracks = pictures, (pictures.feature,)
        if isinstance(prompt, str):
            self.vector = pictures.bank.embed(prompt)
            self.offset = pictures.bank.offset(self.vector, prompt) - pictures.calibration.match
        else:
            self.vector = unit(prompt.astype(np.float32))
            self.offset = pictures.bank.offset(self.vector) - pictures.calibration.match
        self.filler_weight = 0.0 if pictures.bank.asks_for_filler(self.vector) else _FILLER_WEIGHT

    def margins(self, table: ClipTable) -> np.ndarray:
        return table.vectors @ self.vector - table.hubness - self.filler_weight * table.filler + self.offset

    def clip_scores(self, video: Video) -> np.ndarray:
        in_context, alone = map(self.margins, self.pictures.tables(video))
        return sigmoid(LOGITS_PER_COSINE * np.minimum(in_context, alone + _MOST_HELP_FROM_CONTEXT))

    def score(self, video: Video) -> Result:
        return result_of(video, self.clip_scores(video))

    def ceilings(self, table: ClipTable) -> np.ndarray:
        return sigmoid(LOGITS_PER_COSINE * self.margins(table))

    def min_score_among(self, variety: int) -> float:
        extra = np.interp(np.log(max(variety, 1)), np.log(_VARIETIES), _EXTRA_MARGINS)
        return float(sigmoid(LOGITS_PER_COSINE * extra))


class PeopleScorer(PromptScorer):
    """For a prompt that asks only for people. Wherever there are any, the bank has a better description than that."""

    def margins(self, table: ClipTable) -> np.ndarray:
        assert self.pictures.bank
        return _PEOPLE_WEIGHT * self.pictures.bank.people(table.vectors) - _FILLER_WEIGHT * table.filler


def prompt_scorer(pictures: Pictures, prompt: str) -> PromptScorer:
    asks_for_anyone = _ANYONE.fullmatch(" ".join(prompt.casefold().strip(".").split()))
    return (PeopleScorer if asks_for_anyone else PromptScorer)(pictures, prompt)


class GroundingScorer(PromptScorer):
    """For a text that is known to describe part of the video: the question is where, so the video is the yardstick."""

    min_score = 0.0

    def score(self, video: Video) -> Result:
        margins = self.margins(self.pictures.tables(video)[0])
        scores = sigmoid(LOGITS_PER_COSINE * margins)
        return result_of(video, scores, [moment_of(video, *span) for span in likeliest_spans(video.times, margins)])

    def min_score_among(self, variety: int) -> float:
        return self.min_score


class LikeScorer(Scorer):
    """Clips that look like an example, which is a vector of the same feature."""

    pictures: Pictures

    def __init__(self, pictures: Pictures, example: np.ndarray) -> None:
        self.pictures, self.tracks, self.vector = pictures, (pictures.feature,), unit(example.astype(np.float32))
        example_is_filler = pictures.bank and pictures.bank.filler(self.vector[None])[0] > 0
        self.filler_weight = 0.0 if example_is_filler else _FILLER_WEIGHT

    def _scores(self, table: ClipTable, bonus: float = 0.0) -> np.ndarray:
        likeness = table.vectors @ self.vector - self.filler_weight * table.filler + bonus
        return sigmoid(_LOGITS_PER_LIKENESS * (likeness - self.pictures.calibration.alike))

    def score(self, video: Video) -> Result:
        return result_of(video, self._scores(self.pictures.tables(video)[1]))

    def ceilings(self, table: ClipTable) -> np.ndarray:
        return self._scores(table, _LIKENESS_LOST_TO_CONTEXT)
