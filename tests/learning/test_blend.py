"""The default detector: its equations written naively, and what users need of it."""

import numpy as np
import pytest
import torch

import avfeat
from avfeat.learning.methods import stacking
from avfeat.learning.run import load_run
from avfeat.networks.look_alikes import toward_look_alikes
from tests.helpers import planted_store, video, write_store
from tests.learning.tiny import batch, network, one


def halfway_to_look_alikes(rows, values):
    size = len(rows)
    if size < 3:
        return values
    unit, others = rows / np.linalg.norm(rows, axis=1, keepdims=True), ~np.eye(size, dtype=bool)
    cosines = (unit @ unit.T)[others].reshape(size, -1)
    likeness = np.exp((cosines - cosines.max()) / max(cosines.std(), 1e-3))
    return (values + [np.average(values[others[i]], weights=likeness[i], axis=0) for i in range(size)]) / 2


def test_other_networks_adapt_by_moving_the_features_toward_their_look_alikes():
    clips = batch([9, 2, 6])
    moved = toward_look_alikes(clips, 0.5)
    for row in range(3):
        for before, after in zip(one(clips, row)[:2], one(moved, row)[:2], strict=True):
            x = before[0].numpy()
            np.testing.assert_allclose(after[0], halfway_to_look_alikes(x - x.mean(0), x), atol=1e-8)


@pytest.mark.parametrize("adapt", [False, True])
def test_scores_follow_the_equations_whatever_shares_the_batch(adapt):
    net, clips = network("blend"), batch([9, 1, 2, 6], silent=[3])
    for name, value in {"variances": [2, 3], "smoothing": 0.2, "longest": 7, "level": 0.3, "bias": -1}.items():
        net.get_buffer(name).copy_(torch.tensor(value, dtype=torch.double))
    together = net(clips, adapt).detach().numpy()
    for row in range(4):
        own = one(clips, row)
        size, expected = own.mask.shape[1], -1.0
        place = 0.2 * np.cos(np.pi * own.position[0].numpy()[:, None] * [1, 2, 3, 4])
        streams = (own.picture[0].numpy(), place, 2), (own.sound[0].numpy() * (row != 3), place[:, :0], 3)
        for (x, extra, typical), head, across in zip(streams, net.heads, net.across, strict=True):
            rows = np.hstack([(x - x.mean(0)) / np.sqrt(x.var(0).sum() + 0.03 * typical), extra - extra.mean(0)])
            order, absolute = rows @ (weights := head.detach().numpy()), x @ across.detach().numpy()
            if adapt and rows.any():
                order, absolute = halfway_to_look_alikes(rows, order), halfway_to_look_alikes(rows, absolute)
            blur = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / (0.2 * min(size, 7))) ** 2)
            mean = np.hstack([x.mean(0) / typical**0.5, extra.mean(0)])
            expected = expected + blur @ order / blur.sum(1) + absolute + 0.3 * mean @ weights
        np.testing.assert_allclose(together[row, :size], expected, atol=1e-8)


def test_unstacked_heads_are_ridge_regressions_in_which_each_video_weighs_one(tmp_path):
    path, labels = planted_store(tmp_path / "store", 8)
    settings = {"stack": False, "cosines": 0, "rescale": False, "centre": "none"}
    run = load_run(avfeat.train(path, tmp_path / "run", labels=labels, settings=settings).path)
    store, spans = avfeat.open_store(path), [line.split(",") for line in labels.read_text().splitlines()[1:]]
    pictures = [run.inputs.example(store[name]).picture.numpy() for name, *_ in spans]
    scale = (1.03 * np.mean([x.var(0).sum() for x in pictures])) ** -0.5
    targets = [np.isin(np.arange(len(x)) - int(span[1]) // 2, [0, 1]) for x, span in zip(pictures, spans, strict=True)]
    x = np.vstack([*(scale * (x - x.mean(0)) / len(x) ** 0.5 for x in pictures), 0.4**0.5 * np.eye(16)])
    y = np.concatenate([*((y - y.mean()) / (y.std() + 0.1) / len(y) ** 0.5 for y in targets), np.zeros(16)])
    expected, found = np.linalg.lstsq(x, y)[0], run.detectors[""].network.heads[0].detach().numpy()
    np.testing.assert_allclose(found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-4)


def marked(tmp_path, labelled, marks_in, clips=20, width=64):
    """Videos with a lone highlight every 20 clips; then an unlabelled one that has them too, and one that has none."""
    random, videos, lines = np.random.default_rng(0), [], ["video,start,end"]
    mark = random.normal(size=width)
    for name in [*map(str, range(labelled)), "with", "without"]:
        features = {kind: random.normal(size=(clips, width)).astype("f") for kind in ("picture", "sound")}
        places = range(7 if name == "with" else random.integers(20), clips, 20)
        features[marks_in][places] += 1.5 * mark * (name != "without")
        videos.append(video(name, features))
        lines += [f"{name},{2 * place},{2 * place + 2}" for place in places if name.isdigit()]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return write_store(tmp_path / "store", videos), tmp_path / "labels.csv"


@pytest.mark.parametrize(
    ("labelled", "marks_in", "clips"), [(5, "picture", 20), (5, "sound", 20), (1, "picture", 20), (1, "sound", 1300)]
)
def test_a_few_videos_teach_brief_highlights_that_outrank_a_dull_video(tmp_path, labelled, marks_in, clips):
    store, labels = marked(tmp_path, labelled, marks_in, clips)
    run = avfeat.train(store, tmp_path / "run", labels=labels).path
    lines = {line.video: line for line in avfeat.score(store, tmp_path / "s.jsonl", run=run).videos}
    scores, wanted = np.array(lines["with"].scores), np.arange(clips) % 20 == 7
    assert scores[wanted].min() > max(*scores[~wanted], *lines["without"].scores)
    assert (lines["with"].adaptation, len(lines["with"].unadapted)) == ("look-alikes", clips)


def test_the_stream_that_tells_nothing_loses_its_weight(tmp_path):
    store, labels = marked(tmp_path, 30, "sound")
    picture, sound = load_run(avfeat.train(store, tmp_path / "run", labels=labels).path).detectors[""].network.heads
    assert picture.norm() < 0.25 * sound.norm()


def test_the_held_out_error_shows_no_skill_where_there_is_none(tmp_path):
    store, labels = marked(tmp_path, 10, "picture", width=400)
    skilled = avfeat.train(store, tmp_path / "a", labels=labels).log[0]["losses"]["held-out error"]
    chance = avfeat.train(store, tmp_path / "b", labels=labels, features="sound").log[0]["losses"]["held-out error"]
    assert skilled < 0.5 < 0.9 < chance  # though 400 weights fit 200 clips exactly


def test_refusals_name_the_way_out(tmp_path, monkeypatch):
    store, labels = planted_store(tmp_path / "store", 4)
    run = avfeat.train(store, tmp_path / "run", labels=labels).path
    with pytest.raises(avfeat.AvfeatError, match="look-alikes"):
        avfeat.score(store, tmp_path / "s.jsonl", run=run, adapt="tent")
    monkeypatch.setattr(stacking, "MOST_WIDTH", 8)
    with pytest.raises(avfeat.AvfeatError, match="--features"):
        avfeat.train(store, tmp_path / "wide", labels=labels)
