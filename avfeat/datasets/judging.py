"""Predictions against labels: a figure for each of a dataset's protocols."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from avfeat.datasets.definition import Definition
from avfeat.datasets.predictions import Prediction
from avfeat.datasets.selection import Part
from avfeat.datasets.splits import folds
from avfeat.errors import AvfeatError, some
from avfeat.metrics import figures
from avfeat.metrics.blind import Blind
from avfeat.metrics.figures import Case, Estimate
from avfeat.metrics.moments import MomentMetric
from avfeat.observer import note
from avfeat.store.labels import Dataset


@dataclass(frozen=True)
class Figure:
    protocol: str
    estimate: Estimate
    chance: float | None  # of a random ranking of clips; moments have `blind` instead
    topics: dict[str, float]
    second: Estimate | None = None  # of the second file
    difference: Estimate | None = None  # the first less the second, paired by video
    blind: Estimate | None = None  # of windows guessed from the video's length alone
    over_blind: Estimate | None = None  # the first less that, paired by video


@dataclass(frozen=True)
class Judged:
    """A figure, and the values that it is the mean of."""

    figure: Figure
    cases: Sequence[Case] = field(repr=False)
    values: Sequence[np.ndarray] = field(repr=False)  # for each file, one value per case


@dataclass(frozen=True)
class File:
    path: Path
    lines: Mapping[str, Prediction]  # by name

    def lines_for(self, cases: Sequence[Case], *, testing: bool) -> list[Prediction]:
        by_query = next(iter(self.lines.values())).qid is not None
        if by_query and cases[0].qid is None:
            raise AvfeatError(f"{self.path} has one line per query, but these labels have no queries.")
        names = [f"query {case.qid}" if by_query else case.video for case in cases]
        if missing := [name for name in dict.fromkeys(names) if name not in self.lines]:
            raise AvfeatError(f"{self.path} has no scores for {some(missing)}. Score all of them, or name --split.")
        lines = [self.lines[name] for name in names]
        for case, line in zip(cases, lines, strict=True):
            if line.video and line.video != case.video:
                raise AvfeatError(f"{self.path} puts {line.name} in {line.video}, but its labels are of {case.video}.")
        if leaked := list(dict.fromkeys(line.video for line in lines if line.trained_on)):
            if testing:
                raise AvfeatError(
                    f"The run behind {self.path} was trained on test videos ({some(leaked)}). "
                    "Use the split it was trained on."
                )
            note(f"The run behind {self.path.name} was trained on {len(leaked)} of these videos, which flatters it.")
        return lines


def judge_clips(definition: Definition, dataset: Dataset, parts: Sequence[Part], files: Sequence[File]) -> list[Judged]:
    """The highlight figures, if the videos have clip labels and every file has scores."""
    cases = [case for part in parts for video in part.videos for case in figures.cases_of(video, dataset.videos[video])]
    if not cases or not all(any(line.scores for line in file.lines.values()) for file in files):
        return []
    if cases[0].qid is None and dataset.videos[cases[0].video].queries and _has_windows(files):
        return []  # Scores for a query are no ranking of the video's highlights as a whole.
    rankings = [_rankings(file, cases, parts[0].subset == "test") for file in files]
    judged = []
    for metric in definition.metrics:
        values = [figures.measure(metric, cases, ranking) for ranking in rankings]
        judged.append(_summarise(metric.name, cases, values, chance=figures.chance(metric, cases)))
    return judged


def judge_moments(
    definition: Definition, dataset: Dataset, parts: Sequence[Part], files: Sequence[File]
) -> list[Judged]:
    """The moment figures, if the queries have true windows and every file predicts some."""
    if not _has_windows(files):
        return []
    cases = [
        case for part in parts for video in part.videos for case in figures.moment_cases(video, dataset.videos[video])
    ]
    if not cases:
        note("These labels have no windows, so moments are not judged. A store from 0.1.0 gains them by `prepare`.")
        return []
    lines = [file.lines_for(cases, testing=parts[0].subset == "test") for file in files]
    predictions = [[np.reshape(line.windows or [], (-1, 3)) for line in own] for own in lines]
    seconds = {video: labels.seconds for video, labels in dataset.videos.items() if labels.seconds}
    for case, line in zip(cases, lines[0], strict=True):
        if case.video not in seconds and line.scores:
            seconds[case.video] = line.times[-1][1] if line.times else len(line.scores) * definition.clip_seconds
    guesses = _blind_guesses(dataset, parts, seconds)
    blind = [guesses[case.video] for case in cases] if all(case.video in guesses for case in cases) else None
    judged = (_judge_windows(metric, cases, predictions, blind) for metric in definition.moment_metrics)
    return [each for each in judged if each]


def _has_windows(files: Sequence[File]) -> bool:
    return all(any(line.windows is not None for line in file.lines.values()) for file in files)


def _rankings(file: File, cases: Sequence[Case], testing: bool) -> list[np.ndarray]:
    lines = file.lines_for(cases, testing=testing)
    for case, line in zip(cases, lines, strict=True):
        clips = case.ratings.shape[1]
        if not line.scores or (case.qid is None and len(line.scores) != clips):  # A query's protocol cuts or pads.
            raise AvfeatError(
                f"{file.path}: {line.name} has {len(line.scores)} scores, but its labels have {clips} clips."
            )
    return [np.array(line.scores) for line in lines]


def _judge_windows(
    metric: MomentMetric, cases: Sequence[Case], predictions: list[list[np.ndarray]], blind: list[np.ndarray] | None
) -> Judged | None:
    true = {row: windows for row, case in enumerate(cases) if len(windows := metric.counted(case.ratings))}
    if not true:
        return None

    def measure(predicted: list[np.ndarray]) -> np.ndarray:
        return 100 * np.array([metric.measure(windows, predicted[row]) for row, windows in true.items()])

    values = [measure(own) for own in predictions]
    return _summarise(metric.name, [cases[row] for row in true], values, blind=measure(blind) if blind else None)


def _blind_guesses(dataset: Dataset, parts: Sequence[Part], seconds: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Learned from each part's training videos. Where there are none, from the other folds of the judged videos."""
    guesses: dict[str, np.ndarray] = {}
    for part in parts:
        if any(video in seconds and dataset.videos[video].is_labelled for video in part.train):
            pairs = [(part.train, part.videos)]
        else:
            pairs = [(fold.train, fold.test) for fold in folds(dict.fromkeys(part.videos, "")).values()]
        for train, test in pairs:
            known = [
                (start, end, seconds[video])
                for video in train
                if video in seconds
                for query in dataset.videos[video].queries
                for start, end in query.windows
            ]
            if known:
                blind = Blind(np.array(known)[:, :2], np.array(known)[:, 2])
                guesses |= {video: blind.predict(seconds[video]) for video in test if video in seconds}
    return guesses


def _summarise(
    name: str,
    cases: Sequence[Case],
    values: list[np.ndarray],
    chance: float | None = None,
    blind: np.ndarray | None = None,
) -> Judged:
    first, second = values[0], values[1] if len(values) > 1 else None
    figure = Figure(
        protocol=name,
        estimate=figures.estimate(cases, first),
        chance=chance,
        topics=figures.by_topic(cases, first),
        second=None if second is None else figures.estimate(cases, second),
        difference=None if second is None else figures.estimate(cases, first - second),
        blind=None if blind is None else figures.estimate(cases, blind),
        over_blind=None if blind is None else figures.estimate(cases, first - blind),
    )
    return Judged(figure, cases, values)
