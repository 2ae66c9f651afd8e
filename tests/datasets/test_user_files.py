"""Users' labels against users' videos, and where results may be written."""

import errno
import json
from pathlib import Path

import pytest

import avfeat
from avfeat.datasets.labels import folder_topics
from avfeat.files import read_text
from tests.helpers import cli, planted_store


@pytest.mark.parametrize("name", ["№5.mp4", "день 1.mp4", "à.mp4", "Ω.mov", "犬.mp4", "Ã©.mp4", "é", "كلب.mp4"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_short_files_keep_their_names(tmp_path, name, encoding):
    for text in (name, f"video,start,end\n{name},0,2\n"):
        (tmp_path / "short").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "short") == text


def judge(tmp_path, sources, labels, subset=""):
    """Each scored video's first clip is its best. Returns the mAP of each."""
    common = {"times": [[0, 2], [2, 4], [4, 6]], "scores": [1, 0.5, 0], "subset": subset}
    lines = [json.dumps({"video": video, "source": str(source)} | common) for video, source in sources.items()]
    (tmp_path / "s.jsonl").write_text("\n".join(lines))
    (tmp_path / "l.csv").write_text(f"video,start,end\n{labels}")
    result = avfeat.evaluate(tmp_path / "s.jsonl", annotations=tmp_path / "l.csv")
    return result.videos, result.figures[0].estimate.value


def test_a_path_that_contradicts_the_videos_own_never_matches(tmp_path):
    sources = {"C1.mp4": "/x/camA/C1.mp4"}
    for name in ("/x/camA/C1.mp4", "camA/C1.mp4", r"D:\x\CAMA\c1"):
        assert judge(tmp_path, sources, f"{name},0,2") == (1, 100)
    with pytest.raises(avfeat.AvfeatError, match=r"C1.mp4 is another file \(/x/camA/C1.mp4\)"):
        judge(tmp_path, sources, "/x/camB/C1.mp4,0,2")


@pytest.mark.parametrize(("scored", "unscored"), [("x.mp4", "day2/x.mp4"), ("day2/x.mp4", "x.mp4")])
@pytest.mark.parametrize("files_exist", [True, False])
def test_labels_of_an_unscored_namesake_stay_with_it(tmp_path, scored, unscored, files_exist):
    (tmp_path / "footage" / "day2").mkdir(parents=True)
    for name in (scored, unscored) if files_exist else ():
        (tmp_path / "footage" / name).touch()
    labels = f"{scored},0,2\n{unscored},4,6"
    assert judge(tmp_path, {scored: tmp_path / "footage" / scored}, labels, subset="test") == (1, 100)


def test_a_space_that_is_part_of_a_name_counts(tmp_path):
    sources = {" lead.mp4": "/x/ lead.mp4", "lead.mp4": "/x/lead.mp4"}
    assert judge(tmp_path, sources, " lead.mp4,0,2\nlead.mp4,2,4") == (2, (100 + 25) / 2)


def test_topics_in_another_case_are_one(tmp_path):
    store, labels = planted_store(tmp_path / "s", videos=4)
    labels.write_text(labels.read_text().replace(",dogs", ",DOGS", 1))
    run = avfeat.train(store, tmp_path / "run", labels=labels)
    assert run.record.topics == ["DOGS", "cats"]
    assert avfeat.score(store, tmp_path / "s.jsonl", run=run.path, topic="dogs").videos[0].topic == "DOGS"
    assert {labels.topic for labels in folder_topics(["dogs/a.mp4", "DOGS/b.mp4"]).videos.values()} == {"dogs"}


def test_scores_may_be_written_into_their_run_again_and_again(tmp_path):
    store, labels = planted_store(tmp_path / "s", videos=4)
    run = avfeat.train(store, tmp_path / "run", labels=labels).path
    for target in (run / "scores.jsonl", run / "scores.jsonl", store / "scores.jsonl", store / "scores.jsonl"):
        assert len(avfeat.score(store, target, run=run).videos) == 4
    for target in (run / "log.jsonl", store / "dataset.json", store / "shards" / "new.h5"):
        assert "would replace an input" in cli("score", store, "--run", run, "-o", target).stderr


@pytest.mark.parametrize("command", [("export", "--layout", "moment-detr"), ("train", "--labels", "s.csv")])
def test_a_read_only_folder_gets_a_remedy(tmp_path, monkeypatch, command):
    def read_only(path, *arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.chdir(tmp_path)
    store, _ = planted_store(tmp_path / "s", videos=4)
    monkeypatch.setattr(Path, "mkdir", read_only)
    result = cli(command[0], store, *command[1:], "-o", "out")
    assert (result.exit_code, "Errno" in result.stderr) == (1, False)
    assert "Read-only file system. Fix that and run again." in result.stderr
