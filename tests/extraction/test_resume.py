import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import avfeat
from tests.helpers import SAMPLES, assert_same_store, cli, sample, scene, write_video


@pytest.fixture
def videos(tmp_path, footage):
    return shutil.copytree(footage, tmp_path / "videos")


def test_rows_reach_the_right_video_through_mixed_batches(clean_store, footage):
    for name, video in clean_store.items():
        decoded, sound = sample(footage / name, SAMPLES)
        np.testing.assert_allclose(video.features["loudness"][:, 0], np.abs(sound).mean(1) + 0.01, atol=1e-5)
        assert video.features["colours"].shape == (len(decoded.times), 12)
        assert video.has_audio == (name != "b/5.mp4")


def test_a_second_run_skips_and_a_new_feature_is_computed_alone(tmp_path, videos, toys, clean_store):
    assert len(avfeat.extract(videos, tmp_path / "s", features=toys.split(",")[0]).done) == 6
    added = avfeat.extract(videos, tmp_path / "s", features=toys)
    assert "loudness" in added.spent
    assert "colours" not in added.spent
    again = avfeat.extract(videos, tmp_path / "s", features=toys)
    assert (again.done, len(again.skipped)) == ([], 6)
    assert_same_store(avfeat.open_store(tmp_path / "s"), clean_store)


def test_a_changed_file_is_redone_and_moving_loses_nothing(tmp_path, videos, toys):
    avfeat.extract(videos, tmp_path / "s", features=toys)
    write_video(videos / "a/0.mp4", 9, draw=lambda n: scene())
    os.utime(videos / "a/2.mp4")
    assert [(p.video, p.kind) for p in avfeat.info(tmp_path / "s", verify=True).problems] == [("a/0.mp4", "stale")]
    assert avfeat.extract(videos, tmp_path / "s", features=toys).done == ["a/0.mp4"]
    moved, store = videos.rename(tmp_path / "elsewhere"), (tmp_path / "s").rename(tmp_path / "t")
    assert len(avfeat.extract(moved, store, features=toys).skipped) == 6
    video = avfeat.open_store(store)["a/0.mp4"]
    assert (video.source, len(video.features["colours"])) == (str(moved / "a/0.mp4"), 5)


def test_another_file_never_takes_a_stored_id(tmp_path, toys):
    first, second = (write_video(tmp_path / card / "x.mp4", seconds) for card, seconds in (("one", 2), ("two", 4)))
    avfeat.extract(first, tmp_path / "s", features=toys)
    result = cli("extract", second, "-o", tmp_path / "s", "--features", toys)
    assert result.exit_code == 3
    assert "--overwrite" in result.stderr
    assert avfeat.open_store(tmp_path / "s")["x.mp4"].seconds == 2
    avfeat.extract(second, tmp_path / "s", features=toys, overwrite=True)
    assert avfeat.open_store(tmp_path / "s")["x.mp4"].seconds == 4


def test_conflicting_settings_stop_and_a_bad_checkpoint_changes_nothing(tmp_path, videos, toys, clean_store):
    avfeat.extract(videos, store := tmp_path / "s", features=toys)
    save_file({"gain": np.full(1, 2, "f")}, double := tmp_path / "double.safetensors")
    save_file({"other": np.ones(1, "f")}, wrong := tmp_path / "wrong.safetensors")
    for options in ({"clip_seconds": 1}, {"weights": {"colours": double}}):
        with pytest.raises(avfeat.AvfeatError, match="--overwrite"):
            avfeat.extract(videos, store, features=toys, **options)
    with pytest.raises(avfeat.AvfeatError, match="not a checkpoint"):
        avfeat.extract(videos, store, features=toys, weights={"colours": wrong}, overwrite=True)
    assert_same_store(avfeat.open_store(store), clean_store)
    avfeat.extract(videos, store, features=toys, weights={"colours": double}, overwrite=True)
    after = avfeat.open_store(store)["a/0.mp4"].features["colours"]
    np.testing.assert_allclose(after, 2 * clean_store["a/0.mp4"].features["colours"], rtol=1e-3)


def test_bad_files_fail_alone_and_are_remembered(tmp_path, videos, toys):
    (videos / "empty.mp4").touch()
    (videos / "dangling.mp4").symlink_to("nowhere")
    write_video(videos / "é 日本 100%d http:x.mp4", 1)
    command = "extract", videos, "-o", tmp_path / "s", "--features", toys
    first = cli(*command)
    assert (first.exit_code, first.stdout.split(":")[0]) == (3, "7 done, 0 skipped, 2 failed")
    failures = json.loads(cli("info", tmp_path / "s", "--json").stdout)["failures"]
    assert [(f["id"], f["stage"]) for f in failures] == [("dangling.mp4", "plan"), ("empty.mp4", "decode")]
    assert "--retry-failed" in cli(*command).stderr
    assert "--retry-failed" not in cli(*command, "--retry-failed").stderr
    shutil.copy(videos / "a/0.mp4", videos / "empty.mp4")
    assert cli(*command).stdout.startswith("1 done, 7 skipped, 1 failed")
    assert [failure.id for failure in avfeat.info(tmp_path / "s").failures] == ["dangling.mp4"]


def test_damage_is_found_by_verify_and_redone(tmp_path, videos, toys, clean_store):
    for part in ("0/2", "1/2"):
        avfeat.extract(videos, store := tmp_path / "s", features=toys, shard=part)
    name = avfeat.open_store(store).places("a/0.mp4")["colours"].shard
    data = (store / "shards" / name).read_bytes()
    row = avfeat.open_store(store)["a/0.mp4"].features["colours"][0].tobytes()
    (store / "shards" / name).write_bytes(data.replace(row, bytes(len(row))))
    with pytest.raises(avfeat.AvfeatError, match="--verify"):
        avfeat.open_store(store)["a/0.mp4"]
    assert cli("info", store, "--verify").exit_code == 3
    assert 0 < len(avfeat.extract(videos, store, features=toys).done) < 6
    assert_same_store(avfeat.open_store(store), clean_store)
    assert cli("info", store, "--verify").exit_code == 0


def test_a_dry_run_estimates_and_writes_nothing(tmp_path, footage, toys, clean_store):
    result = avfeat.extract(footage, tmp_path / "s", features=toys, dry_run=True)
    assert (len(result.done), result.video_seconds) == (6, pytest.approx(33, abs=0.5))
    assert result.expected_bytes == pytest.approx(18 * (14 * 4 + 17), rel=0.2)
    assert not (tmp_path / "s").exists()
    assert len(avfeat.extract(footage, clean_store.path, features=toys, dry_run=True).skipped) == 6


def test_a_folder_of_other_files_is_not_made_a_store(videos, toys):
    with pytest.raises(avfeat.AvfeatError, match="not an avfeat store"):
        avfeat.extract(videos, videos, features=toys)
