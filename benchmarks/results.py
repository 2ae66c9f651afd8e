"""Regenerate the tables of docs/results.md.

    python -m benchmarks.results DATA WORK

DATA holds tvsum/ and youtube/ in UMT's published layout, each with umt_splits.json. Results are kept in WORK, so the
command resumes; delete WORK to measure afresh.
"""

import argparse
import json
import multiprocessing
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import avfeat
from avfeat.datasets.registry import definition_of
from avfeat.engines.devices import usable_cores
from avfeat.metrics import figures
from benchmarks import experiments
from benchmarks.experiments import OTHER, SPLITS, Test, Training

PAGE = Path(__file__).parents[1] / "docs" / "results.md"


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    test: Test = field(default_factory=Test)
    published: tuple[float | None, float | None] = (None, None)  # YouTube, TVSum
    seeds: tuple[int, int] = (3, 1)  # likewise; 0 leaves the dataset out
    against: str = ""  # the row that this one is paired with
    videos: int = 0

    def trainings(self, dataset: str) -> Iterator[Training]:
        for seed in range(self.seeds[dataset == "tvsum"]):
            for split in SPLITS[dataset][: 1 if self.test.shift == "transfer" else None]:
                yield Training(dataset, split, seed, self.model, self.settings, self.videos)


def tables() -> dict[str, list[Row]]:
    joint, adapted = {"meta_epochs": 0}, Test("hallucination")
    jav, umt = (
        Row("JAV, Highlight-TTA", "jav", {}, adapted, (72.26, 70.42)),
        Row("UMT, Highlight-TTA", "umt", {}, adapted, (75.63, None)),
    )
    lowrank, ridge = (
        Row("Low-rank fusion", "lowrank", published=(62.97, 76.82), seeds=(3, 3)),
        Row("Ridge probe", "ridge", seeds=(1, 1)),
    )

    def weak(name: str, published: float | None, **settings: Any) -> Row:
        return Row(name, "lowrank", settings, published=(published, None), seeds=(2, 0), against="As shipped")

    def shifted(name: str, shift: str, published: tuple = (None, None), unadapted: tuple = (None, None)) -> list[Row]:
        return [
            Row(f"{name}, unadapted", "jav", {}, Test("none", shift), unadapted),
            Row(f"{name}, adapted", "jav", {}, Test("hallucination", shift), published, against=f"{name}, unadapted"),
        ]

    alike = Test("look-alikes")
    blend = Row("Blend", "blend", {}, alike, seeds=(3, 3))

    def without(name: str, **settings: Any) -> Row:
        return Row(name, "blend", settings, alike, seeds=(1, 1), against="Blend")

    def blend_under(name: str, shift: str) -> list[Row]:
        unadapted = replace(blend, name=f"{name}, unadapted", test=Test("none", shift))
        return [
            unadapted,
            replace(blend, name=f"{name}, adapted", test=Test(alike.adapt, shift), against=unadapted.name),
        ]

    return {
        "blend": [blend, *(replace(row, against="Blend", published=(None, None)) for row in (ridge, jav, umt))],
        "blend-ablations": [
            replace(blend, seeds=(1, 1)),
            without("Fixed weights, not stacked", stack=False),
            without("Not scaled to the video's spread", rescale=False),
            without("No position", cosines=0),
            without("No smoothing", smooth=False),
            replace(without("No crowd votes", votes=0), seeds=(1, 0)),
        ],
        "blend-shift": [
            *blend_under("No shift", ""),
            *blend_under("Trained on the other dataset", "transfer"),
            *blend_under("Noisy features", "noise"),
            *blend_under("Sound missing", "silence"),
        ],
        "blend-labels": [
            *(replace(blend, name=f"{count} videos", seeds=(3, 0), videos=count) for count in (5, 20, 80)),
            replace(blend, name="234 videos", seeds=(3, 0)),
        ],
        "main": [
            ridge,
            Row("JAV alone", "jav", joint | {"auxiliary_weight": 0}, published=(70.18, 68.42)),
            Row("JAV, meta-trained, unadapted", "jav", published=(72.03, 70.25)),
            replace(jav, against="JAV, meta-trained, unadapted"),
            Row("UMT, meta-trained, unadapted", "umt"),
            replace(umt, against="UMT, meta-trained, unadapted"),
        ],
        "stages": [
            Row("Joint", "jav", joint, published=(71.20, 68.30)),
            Row("Joint, adapted", "jav", joint, adapted, (71.48, 68.50), against="Joint"),
            Row("Joint, meta", "jav", published=(72.03, 70.25), against="Joint"),
            replace(jav, name="Joint, meta, adapted (3 steps)", against="Joint"),
            Row("The same, 2 steps", "jav", {"inner_steps": 2}, adapted, (71.07, None), (2, 0), "Joint"),
            Row("The same, 1 step", "jav", {"inner_steps": 1}, adapted, (71.04, None), (2, 0), "Joint"),
            Row("Joint, pseudo-label", "jav", joint, Test("pseudo-label"), (69.84, 66.71), against="Joint"),
            Row("Joint, TENT", "jav", joint, Test("tent"), (70.36, 69.12), against="Joint"),
            Row("Joint, EATA", "jav", joint, Test("eata"), (70.67, 69.81), against="Joint"),
        ],
        "shift": [
            *shifted("Trained on the other dataset", "transfer", (64.16, 66.44), (62.59, 64.63)),
            *shifted("Noisy features", "noise"),
            Row("With sound, unadapted", "jav"),
            Row(
                "Sound missing, hallucinated",
                "jav",
                {},
                Test("hallucination", "silence"),
                against="With sound, unadapted",
            ),
        ],
        "weak": [
            Row("Ridge probe on tags", "ridge-tags", seeds=(1, 1)),
            replace(lowrank, against="Ridge probe on tags"),
        ],
        "weak-ablations": [
            Row("As shipped", "lowrank", published=(62.97, None), seeds=(2, 0)),
            weak("Score loss alone", 56.25, variation_loss=False, video_loss=False),
            weak("Variation loss alone", 57.49, score_loss=False, video_loss=False),
            weak("Video loss alone", 59.44, score_loss=False, variation_loss=False),
            weak("Score and variation losses", 60.11, video_loss=False),
            weak("Sparsity of the margins, as printed", None, sparsity_of="margins"),
            *(weak(f"Fusion: {name}", figure, fusion=name) for name, figure in FUSIONS.items()),
            *(weak(f"Aggregation: {name}", figure, aggregation=name) for name, figure in AGGREGATIONS.items()),
            *(weak(f"k = {k}", None, neighbours=k) for k in (0, 1, 5)),
        ],
    }


FUSIONS = {"sum": 58.09, "concatenation": 59.53, "mlp": 61.03, "compact": 62.56, "factorised": 61.47}
AGGREGATIONS = {"ranking": 52.35, "noisy-or": 58.68, "mini-net": 58.36}


class Page:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.labels = {name: avfeat.open_store(work / name).dataset.videos for name in SPLITS}

    def values(self, row: Row, dataset: str, metric: int = 0) -> tuple[list[figures.Case], np.ndarray, int]:
        """The test videos of `dataset`, a value for each seed and video, and how many adaptations were undone."""
        source, seeds, reverted = OTHER[dataset] if row.test.shift == "transfer" else dataset, defaultdict(dict), 0
        for training in row.trainings(source):
            result = json.loads(experiments.result_path(self.work, training, row.test).read_text())
            seeds[training.seed] |= result["scores"]
            reverted += result["reverted"]
        cases = [figures.cases_of(video, self.labels[dataset][video])[0] for video in sorted(seeds[0])]
        measure = definition_of(dataset).metrics[metric]
        return (
            cases,
            np.array(
                [figures.measure(measure, cases, [np.array(own[c.video]) for c in cases]) for own in seeds.values()]
            ),
            reverted,
        )

    def table(self, rows: list[Row], every_metric: bool) -> str:
        datasets = [name for place, name in enumerate(SPLITS) if any(row.seeds[place] for row in rows)]
        extra, published = ["Median labels", "Kendall's tau"] * every_metric, any(any(row.published) for row in rows)
        head = [
            cell
            for name in datasets
            for cell in (
                {"youtube": "YouTube", "tvsum": "TVSum"}[name],
                "Paired difference",
                *["Published"] * published,
            )
        ]
        lines, named, chance = [], {row.name: row for row in rows}, defaultdict(str)
        for row in rows:
            cells = []
            for place, dataset in enumerate(datasets):
                if not row.seeds[place]:
                    cells += [""] * (2 + published)
                    continue
                cases, values, reverted = self.values(row, dataset)
                means = [figures.mean(cases, own) for own in values]
                chance[dataset] = chance[dataset] or f"{figures.chance(definition_of(dataset).metrics[0], cases):.1f}"
                cells.append(
                    f"{np.mean(means):.1f}"
                    + f" ± {np.std(means, ddof=len(means) > 1):.1f}" * (len(means) > 1)
                    + f" ({reverted} undone)" * bool(reverted)
                )
                cells.append(self._paired(cases, values, row, named[row.against], dataset) if row.against else "")
                cells += [f"{row.published[place]:.2f}" if row.published[place] else ""] * published
            for metric in range(1, len(extra) + 1):
                cases, values, _ = self.values(row, "tvsum", metric)
                cells.append(f"{figures.mean(cases, values.mean(0)):.{metric}f}")
                chance[metric] = (
                    chance[metric] or f"{figures.chance(definition_of('tvsum').metrics[metric], cases):.1f}"
                )
            lines.append([row.name, *cells])
        lines.append(
            [
                "Chance",
                *(c for name in datasets for c in (chance[name], "", *[""] * published)),
                *(chance[n + 1] for n in range(len(extra))),
            ]
        )
        return "\n".join(
            "| " + " | ".join(line) + " |" for line in [["", *head, *extra], ["---"] * len(lines[0]), *lines]
        )

    def _paired(self, cases: list[figures.Case], values: np.ndarray, row: Row, other: Row, dataset: str) -> str:
        theirs = self.values(other, dataset)[1]
        shared = min(len(values), len(theirs)) if other.model == row.model else None  # seed by seed
        difference = figures.estimate(cases, values[:shared].mean(0) - theirs[:shared].mean(0))
        return f"{difference.value:+.1f} ({difference.low:+.1f} to {difference.high:+.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tables", help="only these, by comma")
    arguments = parser.parse_args()
    chosen = {
        name: rows for name, rows in tables().items() if not arguments.tables or name in arguments.tables.split(",")
    }
    experiments.prepare_stores(arguments.data, arguments.work)
    jobs: dict[str, tuple[Training, set[Test]]] = {}
    for row in (row for rows in chosen.values() for row in rows):
        for training in (training for dataset in SPLITS for training in row.trainings(dataset)):
            jobs.setdefault(repr(training), (training, set()))[1].add(row.test)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        for future in [
            pool.submit(experiments.run, arguments.work, training, list(tests)) for training, tests in jobs.values()
        ]:
            future.result()
    page, text = Page(arguments.work), PAGE.read_text()
    for name, rows in chosen.items():
        print(table := page.table(rows, every_metric=name in ("main", "weak", "blend")), end="\n\n")
        text = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{table}\n\g<2>", text, flags=re.DOTALL)
    PAGE.write_text(text)


if __name__ == "__main__":
    main()
