"""Regenerate the tables of docs/results.md, each with one call of `avfeat.experiment`.

    python -m benchmarks.results DATA WORK [--tables A,B] [--device cuda]

DATA holds tvsum/ and youtube/ in UMT's published layout, each with umt_splits.json. Runs are kept in WORK, so the
command resumes; delete WORK to measure afresh.
"""

import argparse
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import structs

import avfeat
from avfeat.datasets.result_files import cells, markdown_table
from avfeat.store import Video, writer
from avfeat.store.labels import write_dataset

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
JOINT = "jav:meta_epochs=0"
OWN_ADAPTATIONS = "none,hallucination,look-alikes"
LOWRANK_ABLATIONS = {
    "variation_loss=false:video_loss=false": 56.25,
    "score_loss=false:video_loss=false": 57.49,
    "score_loss=false:variation_loss=false": 59.44,
    "video_loss=false": 60.11,
    "sparsity_of=margins": None,
    "fusion=sum": 58.09,
    "fusion=concatenation": 59.53,
    "fusion=mlp": 61.03,
    "fusion=compact": 62.56,
    "fusion=factorised": 61.47,
    "aggregation=ranking": 52.35,
    "aggregation=noisy-or": 58.68,
    "aggregation=mini-net": 58.36,
    "neighbours=0": None,
    "neighbours=1": None,
    "neighbours=5": None,
}


@dataclass(frozen=True)
class Table:
    store: str
    models: list[str]
    seeds: int
    adapt: str | None = None
    test_on: list[str] = field(default_factory=list)  # Given these, the page shows one column for each.
    published: Mapping[str, float | None] = field(default_factory=dict)  # by "model adaptation"


TABLES = {
    "youtube": Table(
        "youtube",
        ["blend", "jav", "umt", "lowrank"],
        seeds=2,
        adapt=OWN_ADAPTATIONS,
        published={"jav none": 72.03, "jav hallucination": 72.26, "umt hallucination": 75.63, "lowrank none": 62.97},
    ),
    "tvsum": Table(
        "tvsum",
        ["blend", "jav", "lowrank"],
        seeds=2,
        adapt=OWN_ADAPTATIONS,
        published={"jav none": 70.25, "jav hallucination": 70.42, "lowrank none": 76.82},
    ),
    "stages": Table(
        "youtube",
        [JOINT, f"{JOINT}:auxiliary_weight=0", "jav:inner_steps=1", "jav:inner_steps=2", "jav"],
        seeds=2,
        adapt="none,hallucination",
        published={
            "jav meta_epochs=0 auxiliary_weight=0 none": 70.18,
            "jav meta_epochs=0 none": 71.20,
            "jav meta_epochs=0 hallucination": 71.48,
            "jav inner_steps=1 hallucination": 71.04,
            "jav inner_steps=2 hallucination": 71.07,
            "jav none": 72.03,
            "jav hallucination": 72.26,
        },
    ),
    "baselines": Table(
        "youtube",
        [JOINT],
        seeds=2,
        adapt="none,pseudo-label,tent,eata",
        published={
            "jav meta_epochs=0 pseudo-label": 69.84,
            "jav meta_epochs=0 tent": 70.36,
            "jav meta_epochs=0 eata": 70.67,
        },
    ),
    "paper-schedule": Table(
        "youtube",
        ["jav:schedule=paper"],
        seeds=1,
        adapt="none,hallucination",
        published={"jav schedule=paper none": 72.03, "jav schedule=paper hallucination": 72.26},
    ),
    "shift-from-youtube": Table(
        "youtube", ["blend", "jav"], 2, OWN_ADAPTATIONS, test_on=["youtube-noisy", "youtube-silent", "tvsum"]
    ),
    "shift-from-tvsum": Table(
        "tvsum", ["blend", "jav"], 2, OWN_ADAPTATIONS, test_on=["tvsum-noisy", "tvsum-silent", "youtube"]
    ),
    "lowrank": Table(
        "youtube",
        ["lowrank", *(f"lowrank:{settings}" for settings in LOWRANK_ABLATIONS)],
        seeds=2,
        published={f"lowrank {key.replace(':', ' ')} none": value for key, value in LOWRANK_ABLATIONS.items()},
    ),
    "blend": Table(
        "youtube",
        [
            "blend",
            *(f"blend:{each}" for each in ("stack=false", "rescale=false", "cosines=0", "smooth=false", "votes=0")),
        ],
        seeds=1,
    ),
}


def noisy(video: Video, random: np.random.Generator) -> Video:
    """Gaussian noise as strong as each feature's own spread. These features cannot be negative."""
    features = {name: (x + random.normal(0, x.std(), x.shape)).clip(0) for name, x in video.features.items()}
    return replace(video, features=features)


def silent(video: Video, random: np.random.Generator) -> Video:
    features = video.features | {"panns": np.zeros_like(video.features["panns"])}
    return replace(video, features=features, entry=structs.replace(video.entry, has_audio=False))


def prepare_stores(data: Path, work: Path, name: str) -> None:
    """The dataset's store, and its copies with noise and without sound."""
    if (work / f"{name}-silent" / "dataset.json").exists():
        return
    files = data / name
    annotations, splits = files / f"{name}_anno.json", files / "umt_splits.json"
    avfeat.prepare(name, work / name, annotations=annotations, published=files, splits=splits)
    store, random = avfeat.open_store(work / name), np.random.default_rng(0)
    dataset = store.dataset
    if name == "tvsum":  # Without UMT's one split, it is tested whole, or over its folds.
        dataset = structs.replace(
            dataset, splits={key: lists for key, lists in dataset.splits.items() if key != "given"}
        )
        write_dataset(store.path, dataset)
    for shift in (noisy, silent):
        target = work / f"{name}-{shift.__name__}"
        writer.claim(target, store.specs, {}, False)
        with writer.Writer(target, store.specs) as shards:
            for video in store.values():
                shards.add(shift(video, random))
        write_dataset(target, dataset)


def measure(table: Table, work: Path, device: str) -> list[list[str]]:
    """The table's cells, under each dataset's headline protocol."""
    result = avfeat.experiment(
        work / table.store,
        work / "experiments",
        model=table.models,
        seeds=table.seeds,
        adapt=table.adapt,
        test_on=[work / name for name in table.test_on],
        device=device,
    )
    headlines = {}
    for each in result.tables:
        headlines.setdefault(each.title, cells(each, topics=False))
    lines, *shifted = headlines.values()
    if shifted:
        return side_by_side(dict(zip(table.test_on, shifted, strict=True)))
    if table.published:
        published = (table.published.get(f"{line[0]} {line[1]}") for line in lines[1:])
        column = ["Published", *(f"{value:.2f}" if value else "" for value in published)]
        lines = [[*line, cell] for line, cell in zip(lines, column, strict=True)]
    return lines


def side_by_side(tables: Mapping[str, list[list[str]]]) -> list[list[str]]:
    """Each table's mean and its gain from adaptation, in one."""
    joined = [line[:2] for line in next(iter(tables.values()))]
    for name, (header, *body) in tables.items():
        joined[0] += [name, "Gain"]
        for line, own in zip(joined[1:], body, strict=True):
            named = dict(zip(header, own, strict=True))
            undone = f", {named['Undone']} undone" if named.get("Undone") else ""
            line += [named["Mean"], named["Gain"] + undone]
    return joined


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for name in ("youtube", "tvsum"):
        prepare_stores(arguments.data, arguments.work, name)
    for name in arguments.tables.split(","):
        text = markdown_table(measure(TABLES[name], arguments.work, arguments.device))
        print(f"{name}\n{text}", flush=True)
        marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(marked.sub(text.replace("\\", r"\\"), PAGE.read_text(), count=1))


if __name__ == "__main__":
    main()
