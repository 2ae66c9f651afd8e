import json

import pandas
import pytest

import avfeat
from tests.datasets import published
from tests.helpers import cli


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    made = {}
    for name in ("tvsum", "youtube", "qvhighlights"):
        root = tmp_path_factory.mktemp(name)
        made[name] = avfeat.open_store(avfeat.prepare(name, root / "store", **getattr(published, name)(root)).path)
    return made


def write(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def line(store, video, scores, **extra):
    return {"video": video, "times": store[video].times.tolist(), "scores": scores, **extra}


def test_two_files_are_compared_video_by_video_and_give_tables(tmp_path, stores):
    store = stores["youtube"]
    test = store.dataset.split().test
    right = write(tmp_path / "right.jsonl", [line(store, video, [0, 1, 0]) for video in test])
    second = write(tmp_path / "second.jsonl", [line(store, video, [1, 0.5, 0]) for video in test])
    (figure,) = json.loads(cli("evaluate", right, second, "--store", store.path, "--json").stdout)["figures"]
    assert (figure["estimate"]["value"], figure["difference"]["value"]) == (100, 75)
    assert figure["topics"] == {"dog": 100, "skiing": 100}
    assert figure["chance"] == pytest.approx(100 * (1 + 1 / 4 + 1 / 6) / 3, abs=1.5)
    result = avfeat.evaluate([right, second], store=store.path)
    table, by_video = pandas.DataFrame(result.records()), pandas.DataFrame(result.video_records())
    assert table.set_index("protocol").loc["YouTube mAP", ["value", "second", "difference_low"]].tolist() == [
        100,
        25,
        75,
    ]
    assert by_video.groupby("topic")["second"].mean().to_dict() == {"dog": 25, "skiing": 25}


def test_bad_scores_are_refused_with_their_cause(tmp_path, stores):
    store = stores["youtube"]
    test = store.dataset.split().test
    for videos, scores, extra, message in (
        (test[:1], [1, 2, 3], {}, f"no scores for {test[1]}"),
        (test, [1, float("nan"), 3], {}, "NaN"),
        (test, [1, 2], {"times": [[0, 1], [1, 2]]}, "2 scores, but its labels have 3"),
        (test, [1, 2, 3], {"trained_on": True}, "trained on test videos"),
        (test * 2, [1, 2, 3], {}, "more than one line"),
    ):
        bad = write(tmp_path / "bad.jsonl", [line(store, video, scores) | extra for video in videos])
        result = cli("evaluate", bad, "--store", store.path)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_files_of_another_dataset_are_named_as_such(tmp_path, stores):
    scores = write(tmp_path / "s.jsonl", [line(stores["youtube"], "y0", [1, 2, 3])])
    assert "it is of another dataset" in cli("evaluate", scores, "--store", stores["tvsum"].path).stderr
    root = stores["youtube"].path.parent
    wrong = cli(
        "prepare", "tvsum", "--annotations", root / "youtube_anno.json", "--published", root, "-o", tmp_path / "s"
    )
    assert "annotations of youtube, not of tvsum" in wrong.stderr
    root = stores["qvhighlights"].path.parent  # Charades' reader could parse these, and would halve every time.
    with pytest.raises(avfeat.AvfeatError, match="annotations of qvhighlights, not of charades"):
        avfeat.prepare("charades", tmp_path / "s", annotations=root / "highlight_val_release.jsonl", published=root)


def test_lighthouses_tvsum_annotations_are_tvsums(tmp_path):
    row = {
        "qid": "a",
        "query": "a title",
        "duration": 4,
        "vid": "a",
        "relevant_clip_ids": None,
        "relevant_windows": None,
    }
    labels = write(tmp_path / "tvsum_val_release.jsonl", [row | {"label": [[1], [2], [3], [5]], "domain": "VT"}])
    scores = write(
        tmp_path / "s.jsonl", [{"video": "a", "times": [[0, 2], [2, 4], [4, 6], [6, 8]], "scores": [1, 2, 3, 4]}]
    )
    result = avfeat.evaluate(scores, annotations=labels)
    assert (result.dataset, [each.estimate.value for each in result.figures]) == (
        "tvsum",
        pytest.approx([100, 100, 1, 1]),
    )


@pytest.mark.parametrize("everything_scored", [False, True])
def test_joined_folds_are_a_cross_validation(tmp_path, stores, everything_scored):
    store, lines = stores["youtube"], []
    for fold in range(5):
        split = store.dataset.split(f"fold{fold}")
        common = {"split": f"fold{fold}", "subset": "" if everything_scored else "test"}
        lines += [line(store, video, [1, 0.5, 0] if fold else [0, 1, 0], **common) for video in split.test]
        if everything_scored:
            lines += [line(store, video, [0, 1, 0], trained_on=True, **common) for video in split.train]
    scores = write(tmp_path / "all.jsonl", lines)
    for labels in ({"store": store.path}, {"annotations": store.path.parent / "youtube_anno.json"}):
        result = avfeat.evaluate(scores, **labels)
        assert (result.videos, result.figures[0].estimate.value) == (10, pytest.approx((100 + 4 * 25) / 5))
    assert avfeat.evaluate(scores, store=store.path, split="fold3").figures[0].estimate.value == 25


def test_a_file_of_windows_alone_is_judged_beside_the_blind_baseline(tmp_path, stores):
    store = stores["qvhighlights"]
    rows = map(json.loads, (store.path.parent / "highlight_val_release.jsonl").read_text().splitlines())
    right, short = [], []
    for row in rows:
        windows = row["relevant_windows"]
        right.append({"qid": row["qid"], "vid": row["vid"], "pred_relevant_windows": [[a, b, 1] for a, b in windows]})
        short.append(right[-1] | {"pred_relevant_windows": [[a, a + 0.62 * (b - a), 1] for a, b in windows]})
    files = [write(tmp_path / "short.jsonl", short), write(tmp_path / "right.jsonl", right)]
    found = {each.protocol: each for each in avfeat.evaluate(files, store=store.path).figures}
    assert [found[name].estimate.value for name in ("R1@0.5", "R1@0.7", "Moment mAP")] == pytest.approx([100, 0, 30])
    assert (found["R1@0.7"].difference.value, "QVHighlights mAP, Good" in found) == (-100, False)
    assert 0 < found["R1@0.5"].blind.value == pytest.approx(100 - found["R1@0.5"].over_blind.value)
    assert "Blind" in cli("evaluate", files[0], "--store", store.path).stdout
