"""Runs that meet: on one id, over conflicting settings, or on a store that cannot be written."""

import errno
import os
import shutil

import pytest

import avfeat
from avfeat.store import writer
from tests.helpers import assert_same_store, cli, write_video
from tests.store.faults import before_write

pytestmark = pytest.mark.usefixtures("warm")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("write", range(3))
def test_of_two_runs_that_store_one_id_only_the_winner_reports_it_done(tmp_path, footage, toys, write, overwrite):
    files = [write_video(tmp_path / camera / "C1.mp4", seconds) for camera, seconds in (("camA", 1), ("camB", 3))]
    avfeat.extract(footage / "a/0.mp4", store := tmp_path / "s", features=toys)
    results = []

    def extract(file):
        results.append(avfeat.extract(file.parent, store, features=toys, overwrite=overwrite))

    with before_write(write, lambda: extract(files[1])):
        extract(files[0])
    winner, loser = results
    assert (winner.done, loser.done, avfeat.open_store(store)["C1.mp4"].seconds) == (["C1.mp4"], [], 3)
    assert str(files[1]) in loser.failed[0].cause


def test_a_writer_whose_features_were_dropped_meanwhile_reports_it(tmp_path, footage, toys, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_VIDEOS", 1)
    store, dropped = tmp_path / "s", []

    def drop():
        other = avfeat.extract(footage / "b/1.mp4", store, features=toys, clip_seconds=1, drop_conflicting=True)
        dropped.append(other.dropped.videos)

    with before_write(9, drop), pytest.raises(avfeat.AvfeatError, match="Another run dropped the colours, loudness"):
        avfeat.extract(footage / "a", store, features=toys)
    assert (dropped[0] > 0, list(avfeat.open_store(store))) == (True, ["1.mp4"])


def test_overwriting_under_new_settings_keeps_the_old_features_if_a_video_fails(tmp_path, footage, toys, clean_store):
    videos = shutil.copytree(footage, tmp_path / "videos")
    avfeat.extract(videos, store := tmp_path / "s", features=toys)
    (videos / "a/0.mp4").write_text("not a video")
    with pytest.raises(avfeat.AvfeatError, match=r"keeps its old features.* of 1 video "):
        avfeat.extract(videos, store, features=toys, clip_seconds=1, overwrite=True)
    avfeat.compact(store)
    assert_same_store(avfeat.open_store(store), clean_store)
    shutil.copy(footage / "a/0.mp4", videos / "a/0.mp4")
    assert avfeat.extract(videos, store, features=toys, clip_seconds=1, overwrite=True).done == ["a/0.mp4"]
    assert [entry.clips for entry in avfeat.open_store(store).entries()] == [3, 5, 7, 4, 6, 8]


def test_a_feature_is_not_added_to_a_video_that_was_removed_meanwhile(tmp_path, footage, toys):
    avfeat.extract(footage / "a", store := tmp_path / "s", features=toys.split(",")[0])
    with before_write(0, lambda: avfeat.remove(store, "0.mp4", yes=True)):
        result = avfeat.extract(footage / "a", store, features=toys)
    assert ([failure.id for failure in result.failed], list(avfeat.open_store(store))) == (
        ["0.mp4"],
        ["2.mp4", "4.mp4"],
    )


def test_a_deleted_shard_is_extracted_again(tmp_path, footage, toys, clean_store):
    avfeat.extract(footage, store := tmp_path / "s", features=toys)
    next((store / "shards").iterdir()).unlink()
    assert "the file is gone" in cli("info", store).stdout
    assert len(avfeat.extract(footage, store, features=toys).done) == 6
    assert_same_store(avfeat.open_store(store), clean_store)
    assert avfeat.info(store).unreadable_shards == {}


def test_extraction_settles_a_shard_that_a_rebuilt_index_could_not_read(tmp_path, footage, toys, clean_store):
    avfeat.extract(footage, store := tmp_path / "s", features=toys)
    next((store / "shards").iterdir()).write_bytes(b"")
    shutil.rmtree(store / "index")
    assert len(avfeat.extract(footage, store, features=toys).done) == 6
    assert (avfeat.compact(store).shards, avfeat.info(store).unreadable_shards) == (1, {})
    assert_same_store(avfeat.open_store(store), clean_store)


def test_a_read_only_store_is_verified_and_says_that_it_cannot_be_changed(tmp_path, clean_store, monkeypatch):
    store = shutil.copytree(clean_store.path, tmp_path / "s")
    shard = next((store / "shards").iterdir())
    shard.write_bytes(shard.read_bytes().replace(clean_store["a/0.mp4"].features["colours"].tobytes()[:48], bytes(48)))

    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("pathlib.Path.write_bytes", read_only)  # Permissions do not stop root, which CI often is.
    assert "a/0.mp4" in [problem.video for problem in avfeat.info(store, verify=True).problems]
    for words in (["remove", store, "a/0.mp4", "--yes"], ["compact", store]):
        result = cli("store", *words)
        assert (result.exit_code, f"Cannot write {store}" in result.stderr, "Errno" in result.stderr) == (
            1,
            True,
            False,
        )
    assert list(avfeat.open_store(store)) == list(clean_store)


def test_info_forgets_the_failure_of_a_deleted_file_but_not_of_a_mistyped_one(tmp_path, footage, toys):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.txt").write_text(f"empty.mp4\ntypo.mp4\n{shutil.copy(footage / 'a/0.mp4', tmp_path)}\n")
    avfeat.extract(tmp_path / "list.txt", store := tmp_path / "s", features=toys)
    assert [failure.id for failure in avfeat.info(store).failures] == ["empty.mp4", "typo.mp4"]
    (tmp_path / "empty.mp4").unlink()
    assert [failure.id for failure in avfeat.info(store).failures] == ["typo.mp4"]
