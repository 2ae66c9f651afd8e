import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import avfeat
from avfeat.learning.moments import ridge
from avfeat.learning.moments.inputs import tiles_of
from avfeat.learning.moments.scorer import best_guesses
from avfeat.networks.moments import SpanNetwork, all_spans
from tests.datasets import published
from tests.helpers import cli, video, write_store

QUICK = {"members": 1, "epochs": 3}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root = tmp_path_factory.mktemp("qvhighlights")
    store = avfeat.prepare("qvhighlights", root / "store", **published.qvhighlights(root, counts=(40, 12, 3))).path
    return store, avfeat.train(store, root / "run", model="moments", settings=QUICK).path


def recall_by_kind(scores, store):
    """R1@0.5 of the queries that are seen, which have odd ids, and of those that are only heard."""
    rows = [row for row in avfeat.evaluate(scores, store=store).video_records() if row["protocol"] == "R1@0.5"]
    return [np.mean([row["value"] for row in rows if row["qid"] % 2 == odd]) for odd in (1, 0)]


def test_zero_shot_finds_what_is_seen_and_training_also_what_is_heard(tmp_path, planted):
    store, run = planted
    plain = avfeat.score(store, tmp_path / "plain.jsonl", subset="val").path
    trained = avfeat.score(store, tmp_path / "trained.jsonl", subset="val", run=run)
    seen, heard = recall_by_kind(plain, store)
    assert (seen >= 75, heard <= 60) == (True, True), (seen, heard)
    assert min(recall_by_kind(trained.path, store)) >= 90
    figures = {each.protocol: each.estimate.value for each in avfeat.evaluate(trained.path, store=store).figures}
    assert (figures["Moment mAP"] > 70, figures["QVHighlights mAP, Good"] > 90) == (True, True), figures
    assert [line.qid for line in trained.videos] == list(range(81, 105))


def test_one_command_writes_the_test_servers_zip(tmp_path, planted):
    store, run = planted
    assert cli("score", store, "--run", run, "-o", tmp_path / "submission.zip").exit_code == 0
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        assert archive.namelist() == ["hl_val_submission.jsonl", "hl_test_submission.jsonl"]
        archive.extractall(tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "hl_test_submission.jsonl").read_text().splitlines()]
    assert [row["qid"] for row in rows] == list(range(105, 111))
    assert rows[0].keys() == {"qid", "query", "vid", "pred_relevant_windows", "pred_saliency_scores"}
    assert (np.shape(rows[0]["pred_relevant_windows"]), len(rows[0]["pred_saliency_scores"])) == ((10, 3), 20)
    result = avfeat.evaluate(
        tmp_path / "hl_val_submission.jsonl", annotations=store.parent / "highlight_val_release.jsonl"
    )
    assert len(result.figures) >= 12
    leaky = avfeat.train(store, tmp_path / "fold", model="moments", split="fold0", settings=QUICK | {"epochs": 1}).path
    assert "which the server judges" in cli("score", store, "--run", leaky, "-o", tmp_path / "leak.zip").stderr


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, planted, monkeypatch):
    class Stop(avfeat.Observer):
        stop = False

        def progress(self, task, done, total, detail):
            self.stop |= "spans epoch 1" in detail

        def cancelled(self):
            return self.stop

    monkeypatch.setattr("avfeat.learning.trainer.CHECKPOINT_SECONDS", 0)
    with avfeat.observing(Stop()), pytest.raises(avfeat.AvfeatError, match="cancelled"):
        avfeat.train(planted[0], tmp_path / "run", model="moments", settings=QUICK)
    run = avfeat.train(planted[0], tmp_path / "run", model="moments", settings=QUICK).path
    assert (run / "weights.safetensors").read_bytes() == (planted[1] / "weights.safetensors").read_bytes()


def test_a_users_queries_teach_it_to_find_moments_in_much_longer_videos(tmp_path):
    """The features owe nothing to any text tower, so all that it finds it has learned."""
    random, lines, videos = np.random.default_rng(0), ["video,start,end,query"], []
    marks = dict(zip(["a serve", "a dive"], random.normal(size=(2, 16)) * 1.5, strict=True))
    for number in range(8):
        rows, text, first = random.normal(size=(30, 16)).astype("f"), list(marks)[number % 2], 3 * number
        rows[first : first + 4] += marks[text]
        videos.append(video(f"{number}.mp4", {"picture": rows}))
        lines.append(f"{number}.mp4,{2 * first},{2 * first + 8},{text}")
    rows = random.normal(size=(1500, 16)).astype("f")
    for first, text in ((254, "a serve"), (700, "a dive"), (1290, "a serve")):
        rows[first : first + 4] += marks[text]
    store = write_store(tmp_path / "s", videos)
    (tmp_path / "l.csv").write_text("\n".join(lines))
    run = avfeat.train(store, tmp_path / "run", model="moments", labels=tmp_path / "l.csv", settings=QUICK).path
    long = write_store(tmp_path / "long", [video("long.mp4", {"picture": rows})])
    (line,) = avfeat.score(long, tmp_path / "s.jsonl", run=run, prompt="a serve").videos
    found = sorted((moment.start, moment.end) for moment in line.moments[:2])
    np.testing.assert_allclose(found, [(508, 516), (2580, 2588)], atol=2)
    assert all(moment.score < line.moments[1].score - 0.1 for moment in line.moments[2:])
    assert "Pass --prompt" in cli("score", long, "--run", run, "-o", tmp_path / "s.jsonl").stderr
    (tmp_path / "l.csv").write_text("video,start,end\n0.mp4,0,8")
    refused = cli("train", store, "--model", "moments", "--labels", tmp_path / "l.csv", "-o", tmp_path / "other")
    assert "video,start,end,query" in refused.stderr


def test_store_dataset_gives_each_query_with_its_text_features(planted):
    items = avfeat.StoreDataset(planted[0], subset="val", queries=True)
    row = json.loads((planted[0].parent / "highlight_val_release.jsonl").read_text().splitlines()[1])
    batch, text = (
        items.collate([items[0], items[1]]),
        np.load(planted[0].parent / f"clip_text_features/qid{row['qid']}.npz"),
    )
    assert (len(items), batch["query"][1], batch["windows"][1].tolist()) == (24, row["query"], row["relevant_windows"])
    assert batch["target"][1].nonzero()[:, 0].tolist() == row["relevant_clip_ids"]
    np.testing.assert_allclose(batch["tokens"][1][batch["token_mask"][1]], text["last_hidden_state"], rtol=1e-6)
    assert avfeat.StoreDataset(planted[0], subset="test", queries=True)[0]["target"].isnan().all()


def test_ridge_predicts_each_fold_as_scikit_learn_does_without_it(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", (3.0, 1e6))
    inputs, folds = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 3
    targets = inputs @ torch.linspace(-1, 1, 1000).view(5, 200)
    fit, model = ridge.ridge(inputs, targets, folds), Ridge(3.0, fit_intercept=False)
    np.testing.assert_allclose(fit.weights.T, model.fit(inputs, targets).coef_, atol=1e-4)
    expected = model.fit(inputs[folds != 1], targets[folds != 1]).predict(inputs[folds == 1].numpy())
    np.testing.assert_allclose(fit.held_out[folds == 1], expected, atol=1e-4)


def test_padding_changes_no_spans_logit():
    torch.manual_seed(0)
    network, curves, hints = SpanNetwork(8, 4, 0.0), torch.randn(1, 12, 12), torch.randn(1, 4)
    torch.nn.init.normal_(network.correction.weight)
    alone = network(curves[:, :7], hints, torch.ones(1, 7, dtype=torch.bool), all_spans(7), torch.ones(()))[0]
    padded = network(curves, hints, torch.arange(12)[None] < 7, all_spans(12), torch.ones(()))[0]
    torch.testing.assert_close(padded[:, all_spans(12)[:, 1] <= 7], alone)


def test_the_first_guess_hedges_between_likely_spans_and_the_second_looks_elsewhere():
    spans, chances = np.array([[0, 10], [2, 12], [1, 11], [20, 30]]), np.array([0.3, 0.3, 0.05, 0.35])
    assert [(each.first, each.end) for each in best_guesses(spans, chances, overlap=0.7)[:2]] == [(1, 11), (20, 30)]


@given(st.integers(1, 200), st.integers(4, 40))
def test_tiles_answer_for_every_clip_once(clips, size):
    tiles = tiles_of(clips, size)
    assert [tile.core_first for tile in tiles] + [clips] == [0] + [tile.core_end for tile in tiles]
    assert all(0 <= tile.first <= tile.core_first < tile.core_end <= tile.end <= clips for tile in tiles)


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
def test_it_trains_and_scores_on_a_gpu(tmp_path, stand_in, device):
    store = avfeat.prepare("qvhighlights", tmp_path / "s", **published.qvhighlights(tmp_path, counts=(4, 1, 1))).path
    settings = {"members": 1, "epochs": 1, "least_steps": 0}
    run = avfeat.train(store, tmp_path / "run", model="moments", settings=settings, device=device).path
    there, here = (
        avfeat.score(store, tmp_path / f"{number}.jsonl", run=run, subset="val", device=each).videos[0]
        for number, each in enumerate((device, "cpu"))
    )
    assert len(stand_in.used) == 1
    np.testing.assert_allclose(there.scores, here.scores, atol=1e-3)
