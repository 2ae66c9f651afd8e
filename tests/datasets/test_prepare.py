import json
import shutil

import numpy as np
import pytest

import avfeat
from avfeat.datasets.registry import read_annotations
from avfeat.datasets.splits import folds, hold_out
from tests.datasets import native
from tests.helpers import cli
from tests.toys import peaks


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, toys):
    made = {}
    for name in ("tvsum", "youtube", "qvhighlights"):
        annotations, videos = getattr(native, name)(root := tmp_path_factory.mktemp(name))
        made[name] = (
            avfeat.prepare(name, root / "store", annotations=annotations, videos=videos, features=toys),
            annotations,
            videos,
        )
    return made


def test_tvsum_labels_are_those_of_each_clips_middle_frame(tmp_path, prepared):
    store, tsv = (
        avfeat.open_store(prepared["tvsum"][0].path),
        read_annotations("tvsum", native.tvsum(tmp_path, "tsv")[0]),
    )
    for video, (topic, _, seconds) in native.TVSUM.items():
        labels, shots = store.dataset.videos[video], native.tvsum_ratings(video)[0][:, : seconds // 2]
        assert (labels.topic, labels.ratings, tsv.labels[video].ratings) == (topic, shots.tolist(), shots.tolist())
        assert labels.target == pytest.approx((shots.sum(0) - 20) / 80)
        assert store[video].times.tolist() == [[2 * n, 2 * n + 2] for n in range(seconds // 2)]


def test_youtube_is_extracted_on_its_overlapping_ranges_at_each_videos_rate(prepared, toys):
    result, annotations, videos = prepared["youtube"]
    store = avfeat.open_store(result.path)
    assert (result.missing, list(result.failed)) == (["dog-gone", "skiing-gone"], ["dog-short", "skiing-short"])
    assert "lasts 6.0 s, but its labels describe 18.0 s" in result.failed["dog-short"]
    assert (store.dataset.default_split, store.dataset.split().test) == ("native", ["dog2", "skiing2"])
    assert (store.dataset.videos["dog1"].target, store.dataset.videos["dog1"].votes) == ([0, 1, 0], [0, 3.5, 0.4])
    for video, fps in (("dog1", 10), ("skiing1", 30)):
        times = np.array(native.YOUTUBE_CLIPS) / fps
        np.testing.assert_allclose(store[video].times, times, atol=1e-4)
        np.testing.assert_allclose(store[video].features["colours"][:, 0] * 25.5, times @ [5 / 8, 3 / 8], atol=0.3)
    again = cli(
        "prepare", "youtube", "--annotations", annotations, "--videos", videos, "-o", result.path, "--features", toys
    )
    assert (again.exit_code, avfeat.open_store(result.path).shards) == (3, store.shards)
    assert "4 ready, 2 missing, 2 failed" in again.stdout


def test_a_run_on_youtube_scores_other_videos_on_ranges_like_its_own(tmp_path, prepared, toys):
    result, _, videos = prepared["youtube"]
    run = avfeat.train(result.path, tmp_path / "run").path
    (line,) = avfeat.score(videos / "dog2.mp4", tmp_path / "s.jsonl", run=run, features=toys).videos
    np.testing.assert_allclose(line.times, [[0, 10], [5, 15], [10, 18]])


def test_qvhighlights_from_videos_to_a_submission_and_its_figures(tmp_path, prepared):
    result, annotations, _ = prepared["qvhighlights"]
    assert result.dataset.videos["b_0.0_7.0"].target == [0.75, 0, 0.75]
    run = avfeat.train(result.path, tmp_path / "run").path
    found = []
    for form in ("qvhighlights", "avfeat"):
        avfeat.score(result.path, scores := tmp_path / f"{form}.jsonl", run=run, subset="val", format=form)
        found += [
            avfeat.evaluate(scores, store=result.path),
            avfeat.evaluate(scores, annotations=annotations / "highlight_val_release.jsonl"),
        ]
    assert all(each.figures == found[0].figures for each in found)
    rows = [json.loads(line) for line in (tmp_path / "qvhighlights.jsonl").read_text().splitlines()]
    assert [(row.keys(), row["qid"]) for row in rows] == [
        ({"qid", "query", "vid", "pred_saliency_scores"}, qid) for qid in (2, 3)
    ]


@pytest.mark.parametrize(
    "folders", [("slowfast_features", "clip_features", "pann_features"), ("slowfast", "clip", "pann")]
)
def test_published_rows_are_aligned_by_a_little_and_refused_by_more(tmp_path, prepared, folders):
    for folder, rows in zip(
        folders, [{"a": 4, "b": 9, "c": 3}, {"a": 3, "b": 3, "c": 3}, {"a": 2, "b": 3, "c": 3}], strict=True
    ):
        (tmp_path / folder).mkdir()
        for vid, count in rows.items():
            array, path = np.arange(count * 2, dtype=np.float16).reshape(count, 2), tmp_path / folder / f"{vid}_0.0_7.0"
            np.save(f"{path}.npy", array) if "pann" in folder else np.savez(f"{path}.npz", features=array)
    for _ in range(2):
        result = avfeat.prepare(
            "qvhighlights", tmp_path / "s", annotations=prepared["qvhighlights"][1], published=tmp_path
        )
    store = avfeat.open_store(tmp_path / "s")
    assert (result.aligned, list(result.failed), len(store.shards)) == (["a_0.0_7.0"], ["b_0.0_7.0"], 1)
    assert {name: rows[:, 0].tolist() for name, rows in store["a_0.0_7.0"].features.items()} == {
        "slowfast": [0, 2, 4],
        "clip": [0, 2, 4],
        "panns": [0, 2, 2],
    }


def test_a_given_split_tests_on_val_without_a_test_list_and_outlasts_the_next_prepare(tmp_path, prepared, toys):
    result, annotations, videos = prepared["tvsum"]
    store, file = shutil.copytree(result.path, tmp_path / "store"), tmp_path / "splits.json"
    command = (
        "prepare",
        "tvsum",
        "--annotations",
        annotations,
        "--videos",
        videos,
        "-o",
        store,
        "--features",
        toys,
        "--splits",
        file,
    )
    file.write_text(json.dumps({"VT": {"train": ["v0_-x", "absent"], "val": ["v1_-x"]}}))
    assert "val list is the test set" in cli(*command).stderr
    assert avfeat.StoreDataset(store, subset="test").videos == ["v1_-x"]
    assert "Default split given: 1 train" in cli(*command[:-2]).stdout
    assert avfeat.StoreDataset(store, subset="test").videos == ["v1_-x"]
    file.write_text(json.dumps({"VT": {"train": ["v0_-x"], "test": ["v0_-x"]}}))
    assert "more than one subset" in cli(*command).stderr


def test_folds_test_each_video_once_and_validation_leaves_each_topic_a_video():
    topics = {f"{topic}{n}": topic for topic, count in (("a", 5), ("b", 10), ("c", 1)) for n in range(count)}
    splits = folds(topics).values()
    assert sorted(video for split in splits for video in split.test) == sorted(topics)
    assert all(
        [topics[v] for v in split.test].count("b") == 2 and not set(split.train) & set(split.test) for split in splits
    )
    fit, held = hold_out(topics, 0.5, 0)
    assert ("c0" in fit, len(held) in (7, 8), sorted(fit + held)) == (True, True, sorted(topics))


def test_charades_takes_its_clips_from_the_videos_and_cuts_windows_to_them(tmp_path, prepared, toys):
    videos = prepared["qvhighlights"][2]
    (tmp_path / "charades_sta_train.txt").write_text("a_0.0_7.0 5.5 9.1##one runs on.\r\na_0.0_7.0 8 9##too late.\n\n")
    (tmp_path / "charades_sta_test.txt").write_text("b_0.0_7.0 0.0 3.4##a person sits.\ngone 0 1##no video.")
    command = ("prepare", "charades", "--annotations", tmp_path, "--videos", videos, "--features", toys)
    result = cli(*command, "-o", tmp_path / "s")
    assert "2 ready, 1 missing" in result.stdout
    assert "not trained on, and always miss: a_0.0_7.0_1." in result.stderr
    store = avfeat.open_store(tmp_path / "s")
    assert store["a_0.0_7.0"].times.tolist() == [[n, n + 1] for n in range(7)]
    windows = [query.windows for query in store.dataset.videos["a_0.0_7.0"].queries]
    np.testing.assert_allclose(windows, [[[5.5, 7]], [[7, 7]]], atol=0.05)
    assert (store.dataset.split().train, store.dataset.split().test) == (["a_0.0_7.0"], ["b_0.0_7.0"])
    (tmp_path / "charades_sta_test.txt").write_text("b 0 1##fine\nb 0 one##not fine")
    assert "line 2: expected `ID START END##sentence`" in cli(*command, "-o", tmp_path / "s").stderr


def test_a_dataset_of_your_own_is_one_file(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "clip").mkdir()
    for number in range(10):
        rows = random.normal(size=(8, 6))
        rows[number % 8, 0] += 9
        np.savez(tmp_path / "clip" / f"v{number}.npz", features=rows)
    (tmp_path / "best.peaks").write_text("\n".join(f"v{number} 8 {number % 8}" for number in range(10)))
    avfeat.register_dataset(peaks.DATASET)
    store = avfeat.prepare("peaks", tmp_path / "s", annotations=tmp_path / "best.peaks", published=tmp_path).path
    assert avfeat.open_store(store)["v0"].times[-1].tolist() == [3.5, 4]
    run = avfeat.train(store, tmp_path / "run", split="fold1").path
    scores = avfeat.score(store, tmp_path / "s.jsonl", run=run, subset="test").path
    for result in (avfeat.evaluate(scores, store=store), avfeat.evaluate(scores, annotations=tmp_path / "best.peaks")):
        (figure,) = result.figures
        assert (result.split, result.videos, figure.protocol, figure.estimate.value) == ("fold1", 2, "Peak found", 100)
    assert avfeat.export(store, tmp_path / "out", layout="lighthouse").videos == 10
