import csv
import shutil
import subprocess

import numpy as np
import pytest

import avfeat
from avfeat.api import experiment_jobs
from avfeat.datasets.labels import read_store_labels
from avfeat.store.labels import Dataset, Labels, write_dataset
from tests.helpers import AVFEAT, cli, planted_store, video, watched, write_store

JAV = "jav:width=8:joint_epochs=1:meta_epochs=0:least_steps=0"
TOPICS = {"cats": "=DS & 50%_|", "dogs": "VT"}


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr(experiment_jobs, "usable_cores", lambda: 1)


def prepared(path, dataset):
    """The planted videos, as the dataset named. One topic is hard to write in any of the formats."""
    store, labels = planted_store(path, 10)
    own = read_store_labels(labels, avfeat.open_store(store))
    videos = {
        name: Labels(TOPICS[row.topic], row.target, ratings=[[1 + 4 * int(value) for value in row.target]])
        for name, row in own.videos.items()
    }
    write_dataset(store, Dataset(dataset, videos, own.splits))
    return store


def test_the_tables_hold_what_separate_commands_give(tmp_path, one_core):
    store, folder = prepared(tmp_path / "tv", "tvsum"), tmp_path / "out"
    options = {"model": f"blend,{JAV}", "split": "fold0,fold1", "seeds": 2, "adapt": "none,tent"}
    table = avfeat.experiment(store, folder, **options).tables[0]
    blend, unadapted, tent = table.results
    assert [(each.row.model[:3], each.row.adaptation) for each in table.results] == [
        ("ble", "none"),
        ("jav", "none"),
        ("jav", "tent"),
    ]
    by_hand, settings = [], dict(pair.split("=") for pair in JAV.split(":")[1:])
    for seed in range(2):
        text = ""
        for split in ("fold0", "fold1"):
            run = avfeat.train(
                store, tmp_path / f"{split}{seed}", model="jav", split=split, seed=seed, settings=settings
            )
            text += avfeat.score(
                store, tmp_path / "s.jsonl", run=run.path, subset="test", adapt="none"
            ).path.read_text()
        (tmp_path / "joined.jsonl").write_text(text)
        by_hand.append(avfeat.evaluate(tmp_path / "joined.jsonl", store=store).figures[0])
    values = [figure.estimate.value for figure in by_hand]
    assert (unadapted.mean, unadapted.spread) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert unadapted.topics["VT"] == pytest.approx(np.mean([figure.topics["VT"] for figure in by_hand]))
    assert table.baseline == pytest.approx(by_hand[0].chance, abs=1)
    assert unadapted.difference.value == pytest.approx(unadapted.mean - blend.mean)
    assert tent.gain.value == pytest.approx(tent.mean - unadapted.mean)
    assert "| Model | Adaptation | VT | =DS \\& 50%\\_\\| | Mean |" in (folder / "results.md").read_text()
    assert r"VT & =DS \& 50\%\_\textbar{} & Mean" in (folder / "results.tex").read_text()
    with (folder / "results.csv").open(newline="") as file:
        records = list(csv.DictReader(file))
    assert (float(records[0]["value"]), records[2]["topic"]) == (blend.mean, "'=DS & 50%_|")
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "results.tex"], cwd=folder, check=True, capture_output=True)


def test_it_resumes_shares_runs_and_tests_on_another_dataset(tmp_path, one_core):
    store, other, folder = prepared(tmp_path / "tv", "tvsum"), prepared(tmp_path / "yt", "youtube"), tmp_path / "out"
    first = avfeat.experiment(store, folder, split="fold0")
    (weights,) = folder.glob("runs/*/weights.safetensors")
    written = weights.stat().st_mtime_ns
    next(folder.glob("runs/*/scores/*")).unlink()
    second = avfeat.experiment(store, folder, model="blend,blend:cosines=0", split="fold0", test_on=[other])
    assert (weights.stat().st_mtime_ns, len(list(folder.glob("runs/*")))) == (written, 2)
    assert second.tables[0].results[0] == first.tables[0].results[0]
    assert (second.tables[-1].title, second.tables[-1].videos) == ("tv, tested on yt", 10)


def test_an_altered_copy_of_the_store_is_scored_afresh(tmp_path, one_core):
    store = prepared(tmp_path / "tv", "tvsum")
    opened = avfeat.open_store(store)
    backward = [video(name, {key: rows[::-1] for key, rows in each.features.items()}) for name, each in opened.items()]
    write_dataset(write_store(tmp_path / "backward", backward), opened.dataset)
    tables = avfeat.experiment(store, tmp_path / "out", test_on=[tmp_path / "backward"]).tables
    own, altered = (table.results[0].mean for table in tables if table.protocol == tables[0].protocol)
    assert own > altered + 5


@pytest.mark.parametrize("where", [[], ["--ray", "local"]])
def test_workers_cross_validate_a_users_labels(tmp_path, where):
    store, labels = planted_store(tmp_path / "store", 10)
    command = [*AVFEAT, "experiment", store, "-o", tmp_path / "out", "--labels", labels, *where]
    result = subprocess.run(command, env=watched(tmp_path), capture_output=True, text=True, timeout=300)
    assert "on 10 videos (fold0, fold1, fold2, fold3, fold4; 1 seed)" in result.stdout, result.stderr
    with (tmp_path / "out" / "results.csv").open(newline="") as file:
        assert float(next(csv.DictReader(file))["value"]) > 75
    assert set((tmp_path / "log").read_text().split()) == {"started"}


def test_a_video_that_lacks_a_feature_does_not_count(tmp_path, one_core):
    store, labels = planted_store(tmp_path / "store", 10)
    write_store(store, [video("half.mp4", {"picture": np.ones((4, 16), "f")})])
    labels.write_text(labels.read_text() + "\nhalf.mp4,0,2,dogs")
    assert avfeat.experiment(store, tmp_path / "out", labels=labels).tables[0].videos == 10


def test_a_run_that_fails_does_not_stop_the_others(tmp_path, one_core):
    store = prepared(tmp_path / "tv", "tvsum")
    with pytest.raises(avfeat.AvfeatError, match=r"1 of 2 runs failed.*0 epochs"):
        avfeat.experiment(store, tmp_path / "out", model="jav:joint_epochs=0:meta_epochs=0,blend", split="fold0")
    assert len(list(tmp_path.glob("out/runs/blend*/scores/*"))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "blend,umt:heads=7"], "multiple of heads"),
        (["--set", "joint_epochs=2"], "joint_epochs"),
        (["--adapt", "tent"], "look-alikes"),
        (["--split", "fold9"], "fold4"),
        (["--seeds", "0"], "--seeds"),
    ],
)
def test_mistakes_are_refused_before_any_training(tmp_path, arguments, message):
    result = cli("experiment", prepared(tmp_path / "tv", "tvsum"), "-o", tmp_path / "out", *arguments)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
