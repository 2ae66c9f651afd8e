"""Many score files side by side: the figures of an experiment's tables."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from avfeat.datasets.judging import File, Judged, judge_clips, judge_moments
from avfeat.datasets.predictions import read_predictions
from avfeat.datasets.registry import definition_of
from avfeat.datasets.selection import Part
from avfeat.errors import AvfeatError
from avfeat.metrics import figures
from avfeat.metrics.figures import Case, Estimate
from avfeat.store.labels import Dataset


@dataclass(frozen=True)
class Row:
    model: str
    adaptation: str


@dataclass(frozen=True)
class Result:
    row: Row
    topics: dict[str, float]  # in the papers' order
    mean: float  # over seeds
    spread: float | None  # the standard deviation over seeds, if there are several
    difference: Estimate | None  # less the table's first row, paired by video
    gain: Estimate | None  # less the same model unadapted, paired by video
    undone: int  # adaptations that went wrong, over all splits and seeds


@dataclass(frozen=True)
class Table:
    title: str
    protocol: str
    splits: list[str]
    seeds: int
    videos: int
    results: list[Result]
    baseline_name: str  # "Chance", or for moments "Blind"
    baseline: float | None


@dataclass
class _Values:
    """One protocol's values, as they are gathered from the splits."""

    cases: dict[tuple[str, object], Case] = field(default_factory=dict)  # by video and query
    values: dict[tuple, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))  # from each split
    baselines: list[tuple[float, int]] = field(default_factory=list)  # each split's, and its number of cases
    baseline_name: str = "Chance"

    def add(self, judged: Judged) -> None:
        for case, values in zip(judged.cases, np.transpose(judged.values), strict=True):
            self.cases[case.video, case.qid] = case
            self.values[case.video, case.qid].append(values)
        if judged.figure.chance is not None:
            self.baselines.append((judged.figure.chance, len(judged.cases)))
        elif judged.figure.blind:
            self.baselines.append((judged.figure.blind.value, len(judged.cases)))
            self.baseline_name = "Blind"


def compare(
    title: str, dataset: Dataset, parts: Mapping[str, Part], scores: Mapping[Row, Mapping[tuple[str, int], Path]]
) -> list[Table]:
    """One table per protocol, from each row's score file for every split and seed.

    A video that several splits test counts once, at its mean.
    """
    definition, rows = definition_of(dataset.name), list(scores)
    seeds = sorted({seed for _, seed in scores[rows[0]]})
    protocols: dict[str, _Values] = defaultdict(_Values)
    undone = dict.fromkeys(rows, 0)
    for split, part in parts.items():
        files = []
        for row in rows:
            for seed in seeds:
                lines = read_predictions(scores[row][split, seed])
                undone[row] += sum(line.adaptation == "reverted" for line in lines)
                files.append(File(scores[row][split, seed], {line.name: line for line in lines}))
        for judge in (judge_clips, judge_moments):
            for judged in judge(definition, dataset, [part], files):
                protocols[judged.figure.protocol].add(judged)
    if not protocols:
        raise AvfeatError(f"No test video of {title} has labels that these models' scores can be judged by.")
    tables = []
    for protocol, gathered in protocols.items():
        cases = list(gathered.cases.values())
        values = np.transpose([np.mean(gathered.values[key], axis=0) for key in gathered.cases])
        by_row = dict(zip(rows, values.reshape(len(rows), len(seeds), len(cases)), strict=True))
        table = Table(
            title=title,
            protocol=protocol,
            splits=list(parts),
            seeds=len(seeds),
            videos=len({case.video for case in cases}),
            results=[_result(row, by_row, cases, list(definition.topics), undone[row]) for row in rows],
            baseline_name=gathered.baseline_name,
            baseline=_weighted_mean(gathered.baselines),
        )
        tables.append(table)
    return tables


def _result(row: Row, values: Mapping[Row, np.ndarray], cases: list[Case], order: list[str], undone: int) -> Result:
    """`values` are each row's (seeds, cases)."""

    def less(other: Row) -> Estimate | None:
        if other == row or other not in values:
            return None
        return figures.estimate(cases, values[row].mean(0) - values[other].mean(0))

    by_seed = [figures.mean(cases, own) for own in values[row]]
    topics = figures.by_topic(cases, values[row].mean(0))
    return Result(
        row=row,
        topics={topic: topics[topic] for topic in [*order, *topics] if topic in topics},
        mean=float(np.mean(by_seed)),
        spread=float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None,
        difference=less(next(iter(values))),
        gain=less(Row(row.model, "none")),
        undone=undone,
    )


def _weighted_mean(pairs: list[tuple[float, int]]) -> float | None:
    if not pairs:
        return None
    values, weights = zip(*pairs, strict=True)
    return float(np.average(values, weights=weights))
