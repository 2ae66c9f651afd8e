import json
import shutil

import numpy as np
import pytest
from PIL import Image

import avfeat
from avfeat.cards import read_pipeline
from avfeat.learning import trainer
from avfeat.learning.methods.meta import MetaSettings
from avfeat.learning.models import find_model
from avfeat.learning.settings import resolve
from tests.helpers import cli, planted_store, video, write_store
from tests.learning.tiny import SMALL, method

QUICK = {
    "jav": {"joint_epochs": 3, "meta_epochs": 1, "least_steps": 0, "rate": 0.01, "input_dropout": 0.1},
    "lowrank": {"epochs": 5, "rate": 0.005, "neighbours": 1, "input_dropout": 0.1},
    "blend": {},
}
QUICK["umt"] = QUICK["jav"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted") / "store", 40, silent=[3])


def train(store, run, model="jav", settings=(), **options):
    return avfeat.train(store, run, model=model, settings=SMALL[model] | QUICK[model] | dict(settings), **options)


def held_out_figure(tmp_path, store, labels, run, **options):
    avfeat.score(store, tmp_path / "scores.jsonl", run=run, subset="test", **options)
    figure = avfeat.evaluate(tmp_path / "scores.jsonl", annotations=labels).figures[0]
    assert figure.chance < 35
    return figure.estimate.value


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("model", list(QUICK))
def test_every_model_finds_the_planted_highlights(tmp_path, planted, model, device):
    result = train(planted[0], tmp_path / "run", model, labels=planted[1], split="fold0", device=device)
    assert held_out_figure(tmp_path, *planted, result.path, device=device) > 75
    assert [json.loads(line) for line in (result.path / "log.jsonl").read_text().splitlines()] == result.log
    assert Image.open(result.path / "curves.png").width > 500
    videos = result.record.videos
    assert (len(videos.test), len({*videos.train, *videos.val, *videos.test})) == (8, 40)


@pytest.mark.parametrize("model", ["jav", "lowrank"])
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, planted, monkeypatch, model):
    options = {"labels": planted[1], "settings": {"meta_epochs": 2} if model == "jav" else {"epochs": 2}}
    whole = (train(planted[0], tmp_path / "whole", model, **options).path / "weights.safetensors").read_bytes()
    save = trainer.Trainer._save

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(trainer.Trainer, "_save", save_and_die)
    for _ in range(5 if model == "jav" else 4):
        with pytest.raises(KeyboardInterrupt, match="checkpoint is kept"):
            train(planted[0], tmp_path / "broken", model, **options)
    with pytest.raises(avfeat.AvfeatError, match="not finished"):
        avfeat.score(planted[0], tmp_path / "s.jsonl", run=tmp_path / "broken")
    assert (train(planted[0], tmp_path / "broken", model, **options).path / "weights.safetensors").read_bytes() == whole
    monkeypatch.undo()
    with pytest.raises(avfeat.AvfeatError, match=r"seed.*--overwrite"):
        train(planted[0], tmp_path / "whole", model, seed=1, **options)
    other = train(planted[0], tmp_path / "whole", model, seed=1, overwrite=True, **options)
    assert (other.path / "weights.safetensors").read_bytes() != whole


@pytest.mark.parametrize(("model", "unseen"), [("jav", "test"), ("blend", "test"), ("lowrank", "train")])
def test_labels_that_training_must_not_see_change_nothing(tmp_path, planted, model, unseen):
    first = train(planted[0], tmp_path / "a", model, labels=planted[1], split="fold0")
    rows = [line.split(",") for line in planted[1].read_text().splitlines()]
    moved = [[row[0], "0", "2", row[3]] if row[0] in first.record.videos.subset(unseen) else row for row in rows]
    (tmp_path / "moved.csv").write_text("\n".join(map(",".join, moved)))
    second = train(planted[0], tmp_path / "b", model, labels=tmp_path / "moved.csv", split="fold0")
    assert (first.path / "weights.safetensors").read_bytes() == (second.path / "weights.safetensors").read_bytes()


def test_weak_training_takes_topics_from_folders_and_picks_a_detector(tmp_path, planted):
    run, store = train(planted[0], tmp_path / "run", "lowrank").path, avfeat.open_store(planted[0])
    loose = write_store(tmp_path / "loose", [video(name.replace("/", "-"), store[name].features) for name in store])

    def topics(where, **options):
        return [line.topic for line in avfeat.score(where, tmp_path / "s.jsonl", run=run, **options).videos]

    assert topics(planted[0]) == topics(loose) == ["cats"] * 20 + ["dogs"] * 20
    assert set(topics(planted[0], topic="dogs")) == {"dogs"}
    for options in ({"topic": "birds"}, {"adapt": "tent"}):
        with pytest.raises(avfeat.AvfeatError):
            topics(loose, **options)


def test_a_network_a_topic_and_every_adaptation(tmp_path, planted):
    run = train(
        planted[0], tmp_path / "run", labels=planted[1], split="fold0", settings={"per_topic": True, "joint_epochs": 6}
    )
    assert {line["topic"] for line in run.log} == {"cats", "dogs"}
    weights = (run.path / "weights.safetensors").read_bytes()
    for adaptation in ("none", "hallucination", "tent", "eata", "pseudo-label", "look-alikes"):
        assert held_out_figure(tmp_path, *planted, run.path, adapt=adaptation) > 75
    lines = {line.video: line for line in avfeat.score(planted[0], tmp_path / "all.jsonl", run=run.path).videos}
    assert (lines["dogs/03.mp4"].adaptation, lines["dogs/01.mp4"].adaptation, len(lines)) == (
        "no sound",
        "hallucination",
        40,
    )
    assert (run.path / "weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize("modality", ["picture", "sound"])
@pytest.mark.parametrize("model", ["jav", "blend"])
def test_one_modality_is_enough(tmp_path, modality, model):
    store, labels = planted_store(tmp_path / "store", 40, [modality])
    assert (
        held_out_figure(
            tmp_path, store, labels, train(store, tmp_path / "run", model, labels=labels, split="fold0").path
        )
        > 75
    )


def test_scoring_refuses_other_specs_and_never_overwrites_its_inputs(tmp_path, planted):
    run = train(planted[0], tmp_path / "run", "blend", labels=planted[1]).path
    other = write_store(
        tmp_path / "other", [video("x", {"picture": np.ones((3, 9), "f"), "sound": np.ones((3, 16), "f")})]
    )
    with pytest.raises(avfeat.AvfeatError, match="width 16, not 9"):
        avfeat.score(other, tmp_path / "s.jsonl", run=run)
    for target in (run / "run.json", planted[0] / "store.json"):
        with pytest.raises(avfeat.AvfeatError, match="replace an input"):
            avfeat.score(planted[0], target, run=run)


@pytest.mark.parametrize(
    ("labels", "arguments", "status", "message"),
    [
        ("video,start,end\ncats/00.mp4,,", [], 1, "No training clip is a highlight"),
        ("video,topic\ncats/00.mp4,cats\ncats/02.mp4,cats", ["--model", "lowrank"], 1, "two or more"),
        ("video,topic\ncats/00.mp4,cats", [], 1, "--model lowrank"),
        (None, [], 1, "--labels"),
        ("video,start,end\ncats/00.mp4,0,2", ["--set", "windw=9"], 2, "window"),
        ("video,start,end\ncats/00.mp4,0,2", ["--model", "jav", "--set", "batch=0"], 2, "batch"),
        ("video,start,end\ncats/00.mp4,0,2", ["--model", "umt", "--set", "heads=7"], 2, "multiple of heads"),
    ],
)
def test_what_cannot_be_trained_gets_a_clear_error(tmp_path, planted, labels, arguments, status, message):
    (tmp_path / "labels.csv").write_text(labels or "")
    result = cli(
        "train", planted[0], "-o", tmp_path / "run", *arguments, *["--labels", tmp_path / "labels.csv"] * bool(labels)
    )
    assert (result.exit_code, message in result.stderr, (tmp_path / "run").exists()) == (status, True, False)


def test_a_users_folder_is_never_taken_for_a_run(tmp_path, planted):
    shutil.copy(planted[1], tmp_path / "log.jsonl")
    with pytest.raises(avfeat.AvfeatError, match="not an avfeat run"):
        train(planted[0], tmp_path, labels=planted[1], overwrite=True)


def test_the_papers_schedule_comes_from_the_datasets_pipeline():
    found = {
        (model, name): resolve(find_model(model).card, MetaSettings, read_pipeline(name), {"schedule": "paper"})[0]
        for model in ("jav", "umt")
        for name in ("tvsum", "youtube", "qvhighlights")
    }
    assert [(s.joint_epochs, s.meta_epochs) for s in found.values()] == [
        (100, 20),
        (30, 10),
        (15, 15),
        (200, 200),
        (100, 100),
        (50, 50),
    ]
    assert {(s.rate, s.meta_rate, s.inner_rate, s.inner_steps, s.permanent) for s in found.values()} == {
        (5e-5, 5e-5, 0.1, 3, "shared")
    }


def test_numbers_in_settings_are_read_as_people_type_them():
    typed = method(rate=".5", batch=" 8", least_steps="1_000", second_order="false", keep="last", meta_rate="1e-3")
    exact = method(rate=0.5, batch=8, least_steps=1000, second_order=False, keep="last", meta_rate=0.001)
    assert typed.settings == exact.settings


def test_a_video_that_lacks_a_feature_is_left_out_by_name(tmp_path, planted):
    store = shutil.copytree(planted[0], tmp_path / "store")
    write_store(store, [video("half.mp4", {"picture": np.ones((4, 16), "f")})])
    (tmp_path / "labels.csv").write_text(planted[1].read_text() + "\nhalf.mp4,0,2,dogs")
    result = cli("train", store, "-o", tmp_path / "run", "--labels", tmp_path / "labels.csv")
    assert (result.exit_code, "Not trained on: half.mp4" in result.stderr) == (0, True)
    assert "40 videos fitted" in result.stdout
    scoring = avfeat.score(store, tmp_path / "s.jsonl", run=tmp_path / "run")
    assert (len(scoring.videos), [failure.id for failure in scoring.failed]) == (40, ["half.mp4"])
