"""Training and testing one configuration on the real features. Each result is kept, so a run can be resumed."""

import json
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from scipy.ndimage import gaussian_filter1d

import avfeat
from avfeat.files import key_of
from avfeat.store import Store, writer
from avfeat.store.labels import write_dataset

SPLITS = {"youtube": ["given"], "tvsum": [f"fold{number}" for number in range(5)]}
OTHER = {"youtube": "tvsum", "tvsum": "youtube"}


@dataclass(frozen=True)
class Training:
    dataset: str
    split: str
    seed: int
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    videos: int = 0  # train on only this many


@dataclass(frozen=True)
class Test:
    adapt: str = "none"
    shift: str = ""  # transfer, noise or silence


def prepare_stores(data: Path, work: Path) -> None:
    for name in SPLITS:
        if (work / f"{name}-silence" / "dataset.json").exists():
            continue
        files = data / name
        avfeat.prepare(
            name,
            work / name,
            annotations=files / f"{name}_anno.json",
            published=files,
            splits=files / "umt_splits.json",
        )
        store, random = avfeat.open_store(work / name), np.random.default_rng(0)
        for shift in ("noise", "silence"):
            writer.claim(target := work / f"{name}-{shift}", store.specs, {}, False)
            with writer.Writer(target, store.specs) as shards:
                for video in store.values():
                    if shift == "noise":  # as strong as each feature's own spread; the features cannot be negative
                        features = {
                            n: (x + random.normal(0, x.std(), x.shape)).clip(0) for n, x in video.features.items()
                        }
                        shards.add(replace(video, features=features))
                    else:
                        features = video.features | {"panns": 0 * video.features["panns"]}
                        shards.add(
                            replace(video, features=features, entry=structs.replace(video.entry, has_audio=False))
                        )
            write_dataset(target, store.dataset)


def result_path(work: Path, training: Training, test: Test) -> Path:
    return work / "results" / f"{key_of(training, test)}.json"


def run(work: Path, training: Training, tests: list[Test]) -> None:
    if not (tests := [test for test in tests if not result_path(work, training, test).exists()]):
        return
    folder, started, store = work / "runs" / key_of(training), time.monotonic(), work / training.dataset
    if training.videos:
        store = _fewer(Store(store), training, folder.with_suffix(".store"))
    if not training.model.startswith("ridge"):
        avfeat.train(
            store, folder, model=training.model, split=training.split, seed=training.seed, settings=training.settings
        )
    for test in tests:
        target = work / (
            OTHER[training.dataset]
            if test.shift == "transfer"
            else "-".join(filter(None, [training.dataset, test.shift]))
        )
        if training.model.startswith("ridge"):
            scores, reverted = ridge(Store(store), Store(target), training, test), 0
        else:
            subset = None if target.name == "tvsum" and test.shift == "transfer" else "test"
            lines = avfeat.score(
                target, folder / ".." / f"{folder.name}.jsonl", run=folder, subset=subset, adapt=test.adapt
            ).videos
            scores, reverted = (
                {line.video: line.scores for line in lines},
                sum(line.adaptation == "reverted" for line in lines),
            )
        result_path(work, training, test).parent.mkdir(exist_ok=True)
        result_path(work, training, test).write_text(json.dumps({"scores": scores, "reverted": reverted}))
    shutil.rmtree(folder, ignore_errors=True)
    print(f"{time.monotonic() - started:4.0f} s {training}", flush=True)


def _fewer(store: Store, training: Training, path: Path) -> Path:
    """The same store, with fewer training videos in its split."""
    split = store.dataset.split(training.split)
    chosen = sorted(np.random.default_rng(training.seed).choice(split.train, training.videos, replace=False).tolist())
    shutil.copytree(
        store.path, path, copy_function=lambda source, target: Path(target).hardlink_to(source), dirs_exist_ok=True
    )
    write_dataset(path, structs.replace(store.dataset, splits={training.split: structs.replace(split, train=chosen)}))
    return path


def ridge(store: Store, target: Store, training: Training, test: Test) -> dict[str, list[float]]:
    """The probes. `ridge` fits clip labels, from features centred on their video and four cosines of position;
    `ridge-tags` fits each topic's tag from videos' mean features. Both smooth their scores over a clip."""
    labels, split, weak = store.dataset.videos, store.dataset.split(training.split), training.model == "ridge-tags"

    def design(source: Store, video: str) -> np.ndarray:
        roots = [np.sqrt(rows) for _, rows in sorted(source[video].features.items())]
        x = np.hstack([rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9) for rows in roots])
        place = np.cos(np.pi * (np.arange(len(x))[:, None] + 0.5) / len(x) * np.arange(1, 5))
        return x if weak else np.hstack([x - x.mean(0), 0.1 * place]).astype(np.float32)

    if weak:
        means = np.stack([design(store, video).mean(0) for video in split.train])
        solve = (means := means - means.mean(0)).T @ np.linalg.inv(means @ means.T + 3 * np.eye(len(means)))
        weights = {
            t: solve @ [labels[video].topic == t for video in split.train]
            for t in {row.topic for row in labels.values()}
        }
    else:  # Each video weighs the same.
        x = np.vstack([design(store, video) / np.float32(labels[video].clips ** 0.5) for video in split.train])
        y = np.concatenate(
            [(labels[v].target - np.mean(labels[v].target)) / labels[v].clips ** 0.5 for v in split.train]
        )
        shared = np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), x.T @ y)
    videos = (
        split.test
        if test.shift != "transfer"
        else list(target)
        if target.path.name == "tvsum"
        else target.dataset.split().test
    )
    return {
        v: gaussian_filter1d(
            design(target, v) @ (weights[labels[v].topic] if weak else shared), 0.7, mode="nearest"
        ).tolist()
        for v in videos
    }
