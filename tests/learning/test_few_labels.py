"""The default detector on the labels that editors really give: a few, of any kind."""

import numpy as np
import pytest

import avfeat
from avfeat.learning.mixing import share_in_order
from tests.helpers import cli, video, write_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Videos of one subject each, every one in a setting of its own. Mixed ones show a dog in clips 4 to 7, and all
    end on a title card, which is what differs most within any video."""
    random, videos = np.random.default_rng(0), []
    dog, cat, car, card = random.normal(size=(4, 64))
    for number in range(6):
        for name, subject in {"dog": dog, "cat": cat, "car": car, "mixed": car}.items():
            rows = subject + 0.5 * random.normal(size=64) + 0.3 * random.normal(size=(12, 64))
            if name == "mixed":
                rows[4:8] += dog - car
            rows[-1] = card + random.normal(size=64)
            sound = random.normal(size=8) + random.normal(size=(12, 8))
            videos.append(video(f"{name}{number}", {"picture": rows.astype("f"), "sound": sound.astype("f")}))
    return write_store(tmp_path_factory.mktemp("subjects") / "store", videos)


def trained(store, folder, rows):
    (folder / "labels.csv").write_text("video,start,end,score\n" + "\n".join(rows.split()))
    return avfeat.train(store, folder / "run", labels=folder / "labels.csv")


@pytest.mark.parametrize(
    "rows",
    [
        "dog0,0,24,1 dog1,0,24,1 dog2,0,24,1 cat0,,, car0,,,",  # whole videos
        "dog0,,,1 cat0,,,0",
        "mixed0,8,16,1 mixed1,8,16,1",  # spans
        "dog0,2,6,1 dog1,10,12,1 dog2,0,4,1",  # spans of videos that show the same all through
        "dog0,2,6,1 cat0,2,6,0",  # one kept and one rejected
        "mixed0,8,12,1 mixed0,0,4,0",
        "dog0,,,1 mixed0,8,16,1 dog1,4,6,1 cat0,,,0 car0,4,8,0 car1,22,24,0",  # a mixture
    ],
)
def test_every_unseen_dog_outranks_everything_else(tmp_path, store, rows):
    run = trained(store, tmp_path, rows).path
    wanted, others = [], []
    for line in avfeat.score(store, tmp_path / "s.jsonl", run=run).videos:
        shows = np.zeros(12, bool)
        if line.video.startswith("dog"):
            shows[:11] = True
        if line.video.startswith("mixed"):
            shows[4:8] = True
        if not line.trained_on:
            wanted += np.array(line.scores)[shows].tolist()
            others += np.array(line.scores)[~shows].tolist()
    assert np.quantile(wanted, 0.05) > np.quantile(others, 0.95)
    assert np.median(wanted) > max(others)


def test_a_rejected_span_counts_for_more_than_an_unmarked_one(tmp_path, store):
    def cats_over_cars(name, rows):
        (tmp_path / name).mkdir()
        run = trained(store, tmp_path / name, "dog0,0,8,1 " + rows).path
        scores = {line.video: line.scores for line in avfeat.score(store, tmp_path / "s.jsonl", run=run).videos}
        return np.log(np.mean(scores["cat5"]) / np.mean(scores["car5"]))

    assert cats_over_cars("a", "cat0,0,4,0 cat1,0,4,0") < cats_over_cars("b", "car0,0,4,0 car1,0,4,0") - 0.05


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("dog0,,,1 dog1,,,1 dog2,,,1 cat0,,,0 car0,,,0", "That is good"),
        ("dog0,,,1 cat0,,,1 car0,,,1 dog1,,,0 cat1,,,0 car1,,,0", "little better than guessing"),
        ("dog0,1,3,1 dog1,1,3,1 cat0,1,3,0 cat1,1,3,0", "That is good"),  # spans that fill no clip
        ("dog0,,,1 cat0,,,0", "too few labels to check"),
    ],
)
def test_train_says_how_well_it_did(tmp_path, store, rows, words):
    assert words in trained(store, tmp_path, rows).verdict
    assert words in cli("train", store, "-o", tmp_path / "run", "--labels", tmp_path / "labels.csv").stdout


@pytest.mark.parametrize(
    ("rows", "remedy"), [("cat0,0,4,0 car0,,,0", "a moment that you want"), ("dog0,,,1 dog1,,,1", "a score of 0")]
)
def test_labels_that_can_teach_nothing_say_what_to_add(tmp_path, store, rows, remedy):
    with pytest.raises(avfeat.AvfeatError, match=remedy):
        trained(store, tmp_path, rows)
    assert not (tmp_path / "run").exists()


def test_labels_that_the_features_cannot_tell_apart_are_refused(tmp_path):
    still = write_store(tmp_path / "store", [video(name, {"picture": np.ones((5, 4), "f")}) for name in "ab"])
    with pytest.raises(avfeat.AvfeatError, match="the same"):
        trained(still, tmp_path, "a,0,2,1 b,,,0")


def test_the_share_in_order_counts_every_pair():
    random = np.random.default_rng(0)
    logits, highlight, weight = random.integers(5, size=30), random.random(30) < 0.3, random.random(30)
    wins = np.sign(logits[highlight][:, None] - logits[~highlight]) / 2 + 0.5
    expected = np.average(wins, weights=np.outer(weight[highlight], weight[~highlight]))
    assert share_in_order(logits, highlight, weight) == pytest.approx(expected)
