import json
import shutil

import numpy as np
import pytest

import avfeat
from avfeat.datasets.registry import read_annotations
from avfeat.datasets.splits import folds, hold_out
from tests.datasets import native
from tests.helpers import cli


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


def write_scores(path, store, videos, scores, **extra):
    lines = [
        {"video": v, "times": store[v].times.tolist(), "scores": scores(store.dataset.videos[v]), **extra}
        for v in videos
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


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
    ("name", "layout", "file", "advice"),
    [
        ("tvsum", "umt", "video_features/v0_-x_opt.npy", "model.video_enc.dims to 12"),
        ("youtube", "umt", "audio_features/dog1.npy", "model.audio_enc.dims to 2"),
        ("youtube", "lighthouse", "clip/dog1.npz", "v_feat_dim to 14"),
        ("qvhighlights", "moment-detr", "colours_features/a_0.0_7.0.npz", "v_feat_dim to 12"),
    ],
)
def test_export_then_import_returns_the_same_arrays(tmp_path, prepared, name, layout, file, advice):
    result, annotations, _ = prepared[name]
    out = tmp_path / "out"
    assert advice in cli("export", result.path, "--layout", layout, "-o", out).stdout
    assert (out / file).exists()
    annotations = out / f"{name}_anno.json" if layout == "umt" else annotations
    avfeat.prepare(name, tmp_path / "back", annotations=annotations, published=out)
    first, back = avfeat.open_store(result.path), avfeat.open_store(tmp_path / "back")
    assert all(spec.imported and spec.modality == first.specs[feature].modality for feature, spec in back.specs.items())
    for video, labels in first.dataset.videos.items():
        assert back.dataset.videos[video].target == labels.target
        for feature, rows in back[video].features.items():
            precision = np.float16 if layout != "umt" and feature == "colours" else np.float32
            np.testing.assert_array_equal(rows, first[video].features[feature].astype(precision))
    if name == "qvhighlights":
        import open_clip
        import torch

        from avfeat.backbones.catalog import backbone_card
        from avfeat.backbones.weights import cached_path

        text, tokens = np.load(out / "clip_text_features/qid2.npz"), open_clip.tokenize(["a dog a dog"])
        model, states = open_clip.create_model("ViT-B-32-quickgelu", str(cached_path(backbone_card("clip")))).eval(), []
        model.ln_final.register_forward_hook(lambda module, inputs, output: states.append(output))
        with torch.no_grad():
            np.testing.assert_allclose(text["pooler_output"], model.encode_text(tokens)[0], atol=1e-4)
        np.testing.assert_allclose(text["last_hidden_state"], states[0][0, :6], atol=1e-3)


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


def test_a_given_split_without_a_test_list_tests_on_val(tmp_path, prepared, toys):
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


def test_evaluate_compares_two_files_and_refuses_bad_ones(tmp_path, prepared):
    store = avfeat.open_store(prepared["youtube"][0].path)
    test = store.dataset.split().test
    right = write_scores(tmp_path / "right.jsonl", store, test, lambda labels: labels.target)
    second = write_scores(tmp_path / "second.jsonl", store, test, lambda labels: [1, 0.5, 0])
    (figure,) = json.loads(cli("evaluate", right, second, "--store", store.path, "--json").stdout)["figures"]
    assert (figure["estimate"]["value"], figure["difference"]["value"], figure["topics"]) == (
        100,
        75,
        {"dog": 100, "skiing": 100},
    )
    assert figure["chance"] == pytest.approx(100 * (1 + 1 / 4 + 1 / 6) / 3, abs=1.5)
    for videos, scores, extra, message in (
        (test[:1], [1, 2, 3], {}, "no scores for skiing2"),
        (test, [1, float("nan"), 3], {}, "NaN"),
        (test, [1, 2], {"times": [[0, 1], [1, 2]]}, "2 scores, but its labels have 3"),
        (test, [1, 2, 3], {"trained_on": True}, "trained on test videos"),
        (test * 2, [1, 2, 3], {}, "more than one line"),
    ):
        result = cli(
            "evaluate",
            write_scores(tmp_path / "bad.jsonl", store, videos, lambda _, s=scores: s, **extra),
            "--store",
            store.path,
        )
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
