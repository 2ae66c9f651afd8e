"""What `extract` does to a store that already holds videos, and what it says."""

import json
import os
import shutil
import wave

import numpy as np
import pytest

import avfeat
from avfeat.errors import VideoError
from avfeat.extraction import storing, worker
from avfeat.media.reader import Reader
from tests.helpers import MIDPOINT, assert_same_store, cli, number_of, run, sample, tone, write_toys, write_video


@pytest.fixture
def stored(tmp_path, footage, toys):
    """Videos of the test's own, and their store."""
    videos = shutil.copytree(footage, tmp_path / "videos")
    return videos, avfeat.extract(videos, tmp_path / "s", features=toys).path


def test_overwrite_touches_only_the_named_videos_and_dropping_needs_a_success(tmp_path, stored, toys, clean_store):
    videos, store = stored
    (bad := tmp_path / "bad.mp4").write_text("not a video")
    other = "-o", store, "--features", toys, "--clip-seconds", 1
    refused = cli("extract", videos / "a/0.mp4", *other, "--overwrite")
    assert (refused.exit_code, "--drop-conflicting" in refused.stderr) == (1, True)
    dry = cli("extract", videos / "a/0.mp4", *other, "--drop-conflicting", "--dry-run")
    assert "Would drop the colours, loudness features of 6 videos" in dry.stdout
    assert cli("extract", bad, *other, "--drop-conflicting").exit_code == 3
    assert_same_store(avfeat.open_store(store), clean_store)
    dropped = cli("extract", videos / "a/0.mp4", *other, "--drop-conflicting")
    assert "Dropped the colours, loudness features of 6 videos" in dropped.stdout
    assert {name: len(video.times) for name, video in avfeat.open_store(store).items()} == {"0.mp4": 3}


@pytest.mark.parametrize("options", [{}, {"clip_seconds": 1}])
def test_an_interrupted_overwrite_resumes(stored, toys, clean_store, monkeypatch, options):
    videos, store = stored
    record = storing._record

    def stop_after_two(outcome, writer, plan, result):
        record(outcome, writer, plan, result)
        if len(result.done) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
        patch.setattr(storing, "_record", stop_after_two)
        avfeat.extract(videos, store, features=toys, overwrite=True, **options)
    assert "Finished videos are kept (2)" in stopped.value.__notes__[0]
    assert_same_store(avfeat.open_store(store), clean_store)
    resumed = avfeat.extract(videos, store, features=toys, overwrite=True, **options)
    assert (len(resumed.done), len(resumed.skipped)) == (4, 2)


def test_ctrl_c_before_any_work_claims_nothing(tmp_path, footage, toys, monkeypatch):
    def interrupted(self, jobs):
        raise KeyboardInterrupt

    monkeypatch.setattr(worker.Worker, "run", interrupted)
    result = cli("extract", footage, "-o", tmp_path / "s", "--features", toys)
    assert (result.exit_code, result.stderr.strip()) == (130, "Stopped.")


def test_the_summary_names_what_was_replaced_and_counts_what_was_passed_over(stored, toys):
    videos, store = stored
    write_video(videos / "a/0.mp4", 1)
    (videos / "raw.braw").touch()
    (videos / "archive").symlink_to("/absent/drive")
    command = "extract", videos, "-o", store, "--features", toys
    assert "1 would replace a different recording: a/0.mp4" in cli(*command, "--dry-run").stdout
    result = cli(*command)
    assert result.stdout.splitlines()[1:] == [
        "1 replaced a different recording: a/0.mp4",
        "Passed over other files: 1 .braw",
    ]
    assert (result.exit_code, "archive: it links to /absent/drive" in result.stderr) == (3, True)


def test_a_video_whose_id_another_run_takes_is_reported_as_failed(tmp_path, footage, toys):
    ours, theirs = (write_video(tmp_path / card / "C1.mp4", seconds) for card, seconds in (("A", 1), ("B", 3)))

    class Rival(avfeat.Observer):
        def progress(self, task, done, total, detail):
            if task == "Extracting" and not (tmp_path / "s").exists():
                with avfeat.observing(avfeat.Observer()):
                    assert avfeat.extract(theirs, tmp_path / "s", features=toys).done == ["C1.mp4"]

    with avfeat.observing(Rival()):
        result = avfeat.extract(ours, tmp_path / "s", features=toys)
    assert (result.done, [failure.stage for failure in result.failed]) == ([], ["store"])
    assert avfeat.open_store(tmp_path / "s")["C1.mp4"].source == str(theirs)


def test_json_lines_and_a_narrow_encoding(tmp_path, toys):
    write_video(tmp_path / "videos" / "день.mp4", 1)
    (tmp_path / "videos" / "bad.mp4").touch()
    command = "extract", tmp_path / "videos", "-o", tmp_path / "s", "--features", toys
    result = cli(*command, "--json")
    (summary,) = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, summary["event"], summary["done"], summary["failed"]) == (3, "summary", 1, 1)
    assert summary["failures"][0]["cause"] == "the file is empty"
    assert {"progress", "finished"} <= {json.loads(line)["event"] for line in result.stderr.splitlines()}
    error = cli(*command, "--json", "--shard", "x")
    assert (error.exit_code, json.loads(error.stderr.splitlines()[-1])["event"]) == (2, "error")
    write_video(tmp_path / "videos" / "день.mp4", 2)
    narrow = run(*command, "--dry-run", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (narrow.returncode, "\\u0434" in narrow.stdout) == (0, True)


def test_a_file_with_only_sound_gives_sound_features(tmp_path, toys):
    with wave.open(str(tmp_path / "podcast.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((tone(4, 8000, during=(2, 4)) * 32767).astype("<i2").tobytes())
    avfeat.extract(tmp_path, tmp_path / "s", features=toys.split(",")[1])
    loudness = avfeat.open_store(tmp_path / "s")["podcast.wav"].features["loudness"][:, 0]
    np.testing.assert_allclose(loudness, [0.01, 0.01 + 0.3 * 2 / np.pi], atol=1e-3)
    (failure,) = avfeat.extract(tmp_path / "podcast.wav", tmp_path / "t", features=toys).failed
    assert failure.cause == "it has no picture"


@pytest.mark.parametrize(
    ("name", "seconds", "clip_seconds", "frames"),
    [
        ("a.mp4", 5, 600, [62]),  # 2.5 s
        ("a.mp4", 5, 2, [24, 74, 112]),  # 1, 3 and 4.5 s
        ("a.mkv", 4.6, 2, [24, 74, 107]),
        ("a.ts", 4.6, 2, [24, 74, 107]),
        ("a.h264", 4.6, 2, [24, 74, 107]),  # no header states its length
        ("a.mp4", 5.6, 2, [24, 74, 124]),  # The last clip's own middle exists.
    ],
)
def test_a_short_last_clip_takes_the_middle_of_what_exists(tmp_path, name, seconds, clip_seconds, frames):
    _, rows = sample(write_video(tmp_path / name, seconds), MIDPOINT, clip_seconds=clip_seconds)
    assert [number_of(row[0]) for row in rows] == frames


def test_too_many_clips_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    path = write_video(tmp_path / "long.mkv", times=[0, 1, 21_600])
    monkeypatch.setattr(Reader, "read", None)
    with pytest.raises(VideoError, match="more than 200,000 clips"):
        sample(path, MIDPOINT, clip_seconds=0.1)


def test_commands_without_a_store_count_other_files_and_never_overwrite_a_card(tmp_path, footage):
    folder, card = tmp_path / "videos", write_toys(tmp_path / "toys").split(",")[0]
    shutil.copytree(footage / "a", folder)
    for name in ("raw.braw", "labels.csv"):
        (folder / name).touch()
    result = cli("score", folder, "--like", "0.mp4@1", "--features", card, "-o", card)
    assert (result.exit_code, "would replace an input" in result.output) == (1, True)
    assert "Passed over other files: 1 .braw\n" in result.output
    with avfeat.Extractor(card) as extractor:
        assert extractor.extract(folder / "0.mp4", tmp_path / "s").passed_over == {}
        assert extractor.extract(folder, tmp_path / "s").passed_over == {".braw": 1, ".csv": 1}


@pytest.mark.parametrize(
    ("name", "text"), [("m.csv", "id,path\nown,0.mp4"), ("m.jsonl", '{"id":"own","path":"0.mp4"}')]
)
def test_a_reel_takes_a_manifest_and_never_overwrites_it(tmp_path, footage, toys, name, text):
    shutil.copy(footage / "a/0.mp4", tmp_path)
    (manifest := tmp_path / name).write_text(text)
    options = {"like": "own@1", "features": toys, "min_score": 0, "fill": True}
    assert {cut.video for cut in avfeat.reel(manifest, tmp_path / "cuts.csv", **options).cuts} == {"own"}
    with pytest.raises(avfeat.AvfeatError):
        avfeat.reel(manifest, manifest, **options)
    assert manifest.read_text() == text
