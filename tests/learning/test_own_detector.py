"""A user's own detector: one file and one card, with no edit to avfeat."""

import json
import shutil
from pathlib import Path

import pytest

import avfeat
from tests.helpers import cli, planted_store
from tests.learning.tiny import GRU

QUICK = {"rate": 0.01, "least_steps": 0}


@pytest.fixture
def card(tmp_path):
    for name in ("gru.toml", "gru.py"):
        shutil.copy(Path(GRU).with_name(name), tmp_path)
    return tmp_path / "gru.toml"


@pytest.mark.parametrize(("method", "adapt"), [("meta", "hallucination"), ("supervised", "tent")])
def test_it_trains_adapts_and_evaluates(tmp_path, card, method, adapt):
    store, labels = planted_store(tmp_path / "store", 20)
    settings = QUICK | {"meta_epochs": 1}
    if method == "supervised":
        card.write_text('name = "plain"\nnetwork = "gru.py:Plain"\n[options]\nwidth = 8\n')
        settings = QUICK
    run = avfeat.train(store, tmp_path / "run", model=card, labels=labels, split="fold0", settings=settings).path
    lines = avfeat.score(store, tmp_path / "s.jsonl", run=run, model=card, subset="test", adapt=adapt).videos
    assert all(line.adaptation == adapt and line.scores != line.unadapted for line in lines)
    assert avfeat.evaluate(tmp_path / "s.jsonl", annotations=labels).figures[0].estimate.value > 75


def test_a_run_names_its_card_and_never_runs_it_unasked(tmp_path, card):
    store, labels = planted_store(tmp_path / "store", 4)
    settings = QUICK | {"joint_epochs": 1, "meta_epochs": 0}
    run = avfeat.train(store, tmp_path / "run", model=card, labels=labels, settings=settings).path
    code, witness = card.with_suffix(".py"), tmp_path / "ran"
    code.write_text(code.read_text() + f"open({str(witness)!r}, 'w').close()\n")
    arguments = ["score", store, "-o", tmp_path / "s.jsonl", "--run", run]
    refused = cli(*arguments)
    assert (refused.exit_code, "--model" in refused.stderr, str(card) in refused.stderr) == (1, True, True)
    record = (run / "run.json").read_text()
    (run / "run.json").write_text(json.dumps(json.loads(record) | {"model": str(card), "card": ""}))
    assert (cli(*arguments).exit_code, witness.exists()) == (2, False)
    (run / "run.json").write_text(record)
    assert cli(*arguments, "--model", "jav").exit_code == 2
    named = cli(*arguments, "--model", card)
    assert (named.exit_code, witness.exists(), "has changed" in named.stderr) == (0, True, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('network = "gru.py:Lstm"', "cannot load the network"),
        ('network = "absent.py:Gru"', "absent.py"),
        ('network = "gru.py:Gru"', "width"),
        ('network = "gru.py:Gru"\nmethod = "magic"', "supervised"),
        ('network = "gru.py:Plain"\nmethod = "meta"\n[options]\nwidth = 4', "Hallucinating"),
    ],
)
def test_a_wrong_card_gets_a_clear_error(tmp_path, card, text, message):
    store, labels = planted_store(tmp_path / "store", 4)
    card.write_text(f'name = "mine"\n{text}\n')
    with pytest.raises(avfeat.AvfeatError, match=message):
        avfeat.train(store, tmp_path / "run", model=card, labels=labels)
    assert not (tmp_path / "run").exists()


def test_a_run_on_a_users_own_features_says_how_to_pass_their_cards(tmp_path, footage, toys):
    avfeat.extract(footage / "a", tmp_path / "store", features=toys)
    (tmp_path / "labels.csv").write_text("video,start,end\n4.mp4,0,2")
    run = avfeat.train(tmp_path / "store", tmp_path / "run", labels=tmp_path / "labels.csv").path
    with pytest.raises(avfeat.AvfeatError, match=r"colours.*card.*--features"):
        avfeat.score(footage / "b", tmp_path / "s.jsonl", run=run)
    assert len(avfeat.score(footage / "b", tmp_path / "s.jsonl", run=run, features=toys).videos) == 3
    (run / "run.json").write_text((run / "run.json").read_text().replace('"colours": {', f'"{toys.split(",")[0]}": {{'))
    with pytest.raises(avfeat.AvfeatError, match="card of your own"):
        avfeat.score(footage / "b", tmp_path / "s.jsonl", run=run, features=toys)
