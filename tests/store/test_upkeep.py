import itertools
import os
import shutil
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec import structs

import avfeat
from avfeat.cli import main
from avfeat.store import writer
from avfeat.store.labels import Dataset, Labels, Query, Split, write_dataset
from tests.helpers import assert_same_store, cli, scene, video, write_store, write_video
from tests.store.faults import Killed, before_write, kill, traces

pytestmark = pytest.mark.usefixtures("warm")


@pytest.fixture
def archive(tmp_path, footage, toys):
    """A copy of the footage, with its store beside it."""
    shutil.copytree(footage, tmp_path / "archive")
    avfeat.extract(tmp_path / "archive", tmp_path / "store", features=toys)
    return tmp_path / "archive"


def sync(archive, toys, *inputs):
    return avfeat.sync(archive.parent / "store", inputs or archive, features=toys, yes=True)


def ids(archive):
    return list(avfeat.open_store(archive.parent / "store"))


def test_sync_asks_first_and_then_equals_a_fresh_extraction(tmp_path, archive, toys, monkeypatch):
    (archive / "a/0.mp4").unlink()
    (archive / "a/2.mp4").rename(archive / "b/renamed.mp4")
    write_video(archive / "b/1.mp4", 1, draw=lambda n: scene())
    command, before = ["store", "sync", str(tmp_path / "store"), str(archive), "--features", toys], ids(archive)
    for answer in ("n\n", ""):
        refused = CliRunner().invoke(main, command, input=answer)
        assert (refused.exit_code, ids(archive)) == (1, before)
        assert all(text in refused.stderr for text in ("a/0.mp4", "a/2.mp4 (now b/renamed.mp4)", "2 videos", "--yes"))
    agreed = CliRunner().invoke(main, command, input="y\n")
    assert (agreed.exit_code, "1 recognised" in agreed.stdout, "2 removed" in agreed.stdout) == (0, True, True)
    monkeypatch.setenv("AVFEAT_CACHE_GB", "0")
    fresh = avfeat.extract(archive, tmp_path / "fresh", features=toys).path
    assert_same_store(avfeat.open_store(tmp_path / "store"), avfeat.open_store(fresh))


def test_sync_follows_a_folder_that_moved_and_changed(tmp_path, archive, toys):
    moved = archive.rename(tmp_path / "moved")
    (moved / "a/0.mp4").unlink()
    write_video(moved / "b/1.mp4", 1)
    result = sync(archive, toys, moved)
    assert (result.removed, result.extraction.replaced, result.extraction.failed) == (["a/0.mp4"], ["b/1.mp4"], [])
    assert all(entry.source.path == str(moved / entry.id) for entry in avfeat.open_store(result.path).entries())


def test_another_card_with_the_same_names_is_not_taken_for_a_moved_folder(tmp_path, archive, toys):
    other, before = archive.rename(tmp_path / "other card"), avfeat.open_store(tmp_path / "store")
    (other / "a/0.mp4").unlink()
    for file in other.rglob("*.mp4"):
        file.write_bytes(file.read_bytes().replace(b"Lavf", b"Camb"))
    result = sync(archive, toys, other)
    assert (result.removed, result.elsewhere, len(result.extraction.failed)) == ([], ["a/0.mp4"], 5)
    assert list(avfeat.open_store(result.path).entries()) == list(before.entries())


def test_a_renamed_video_keeps_its_old_id_if_the_new_one_is_taken(tmp_path, archive, toys):
    avfeat.extract(write_video(tmp_path / "card" / "taken.mp4", 1), tmp_path / "store", features=toys)
    (archive / "a/0.mp4").rename(archive / "taken.mp4")
    (archive / "a/2.mp4").unlink()
    (tmp_path / "link").symlink_to(archive)
    result = sync(archive, toys, tmp_path / "link")
    assert (result.removed, [failure.id for failure in result.extraction.failed]) == (["a/2.mp4"], ["taken.mp4"])


def test_syncing_part_of_an_archive_leaves_the_rest_and_keeps_the_ids(archive, toys):
    for file in (archive / "b").iterdir():
        file.unlink()
    (archive / "a/0.mp4").rename(archive / "a/9.mp4")
    result = sync(archive, toys, archive / "a")
    assert (result.removed, result.extraction.done, len(result.elsewhere)) == (["a/0.mp4"], ["a/9.mp4"], 3)
    assert len(sync(archive, toys).removed) == 3


def test_a_manifest_stands_for_the_whole_store(tmp_path, archive, toys):
    (tmp_path / "list.csv").write_text("id,path\nfirst,archive/a/0.mp4\na/2.mp4,archive/a/2.mp4\n")
    assert sync(archive, toys, tmp_path / "list.csv").extraction.reused == ["first"]
    assert ids(archive) == ["a/2.mp4", "first"]


def test_an_absent_drive_is_not_a_deletion(tmp_path, archive, toys, monkeypatch):
    before, away = ids(archive), (archive / "b").rename(tmp_path / "away")
    (archive / "b").symlink_to(tmp_path / "nowhere")
    assert len(sync(archive, toys).out_of_reach) == 3
    (archive / "b").unlink()
    (archive / "b").mkdir()
    assert len(sync(archive, toys, archive / "a", archive / "b").out_of_reach) == 3  # a named folder with nothing in it
    assert len(sync(archive, toys).out_of_reach) == 3  # an empty folder that is not the one that held the videos
    with pytest.raises(avfeat.AvfeatError, match="does not exist"):
        sync(archive, toys, archive / "a", tmp_path / "nowhere")
    away.replace(archive / "b")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: path == (archive / "b").resolve())
        avfeat.extract(archive, tmp_path / "store", features=toys, overwrite=True)
    shutil.rmtree(archive / "b")
    assert (len(sync(archive, toys).out_of_reach), ids(archive)) == (3, before)


def test_a_removed_video_is_hidden_at_once_and_compaction_erases_every_trace(tmp_path, archive, toys, cache):
    store, file = tmp_path / "store", write_video(archive / "a/secret.mp4", 3)
    with avfeat.Extractor(toys) as extractor:
        secret = extractor(file)  # which leaves a copy in the cache
    avfeat.extract(archive, store, features=toys)
    labels = {name: Labels(topic="t") for name in ids(archive)}
    write_dataset(store, Dataset("labels", labels, {"given": Split(train=list(labels))}))
    needles = b"secret", secret.features["colours"][0].tobytes(), secret.entry.source.sha256[:16].encode()
    assert all(traces(folder, needles[1]) for folder in (store, cache / "features"))
    assert cli("store", "remove", store, "a/secret.mp4", "a/typo.mp4", "--yes").exit_code == 1
    assert cli("store", "remove", store, file).exit_code == 1
    assert "a/secret.mp4" in ids(archive)
    assert cli("store", "remove", store, file, "--yes").exit_code == 0
    assert "a/secret.mp4" not in (*ids(archive), *avfeat.open_store(store).dataset.videos)
    shutil.rmtree(store / "index")
    assert "a/secret.mp4" not in ids(archive)
    assert cli("store", "compact", store).exit_code == 0
    assert (traces(store, *needles), traces(cache / "features", *needles), len(ids(archive))) == ([], [], 6)


def test_compaction_erases_the_cached_features_of_a_removed_files_later_version(tmp_path, archive, toys, cache):
    file = write_video(archive / "a/0.mp4", 3, draw=lambda n: scene())
    with avfeat.Extractor(toys) as extractor:
        later = extractor(file).features["colours"][0].tobytes()
    assert traces(cache / "features", later)
    avfeat.remove(tmp_path / "store", file, yes=True)
    avfeat.compact(tmp_path / "store")
    assert traces(cache / "features", later) == []


def test_a_failures_name_leaves_with_its_file_or_its_row(tmp_path, archive, toys):
    store, manifest = tmp_path / "store", tmp_path / "list.csv"
    for name in ("secret.mp4", os.fsdecode(b"priv\xe9.mp4")):
        (archive / name).write_bytes(b"no video")
    assert len(sync(archive, toys).extraction.failed) == 2
    (archive / name).unlink()
    avfeat.remove(store, archive / "secret.mp4", yes=True)
    avfeat.compact(store)
    assert traces(store, b"secret", b"priv") == []
    manifest.write_text("id,path\nfirst,archive/a/0.mp4\nsecret,mistyped.mp4\n")
    assert len(sync(archive, toys, manifest).extraction.failed) == 1
    manifest.write_text("id,path\nfirst,archive/a/0.mp4\n")
    sync(archive, toys, manifest)
    assert traces(store, b"secret") == []


def test_a_video_is_removed_however_its_accents_are_typed(tmp_path):
    write_store(tmp_path / "store", [video("cafe\u0301.mp4", {"a": np.ones((2, 4), "f")})])
    assert avfeat.remove(tmp_path / "store", "caf\xe9.mp4", yes=True).removed == ["cafe\u0301.mp4"]


def numbered_store(path, numbers):
    for number in numbers:
        write_store(path, [video(f"v{number}.", {"a": np.full((2, 4), number, "f")}, content=str(number))])
    return path


def values(path):
    return [found.features["a"][0, 0] for found in avfeat.open_store(path).values()]


def test_compaction_may_be_killed_or_overtaken_before_any_write(tmp_path):
    start = numbered_store(tmp_path / "start", range(4))
    avfeat.remove(start, "v1.", yes=True)
    for write in itertools.count():
        killed, overtaken = (shutil.copytree(start, tmp_path / f"{name}{write}") for name in "ko")
        with before_write(write, kill) as reached, suppress(Killed):
            avfeat.compact(killed)
        assert values(killed) == [0, 2, 3]
        assert (avfeat.compact(killed).shards, values(killed), traces(killed, b"v1.")) == (1, [0, 2, 3], [])
        if not reached:
            break

        def other_run(store=overtaken):
            avfeat.remove(numbered_store(store, [4]), "v2.", yes=True)
            avfeat.compact(store)

        with before_write(write, other_run):
            avfeat.compact(overtaken)
        assert (values(overtaken), traces(overtaken, b"v1.", b"v2.")) == ([0, 3, 4], [])
    assert write > 10


@pytest.mark.parametrize("write", range(3))
def test_a_writer_survives_a_compaction_before_any_write(tmp_path, write):
    numbered_store(tmp_path, range(2))
    with before_write(write, lambda: avfeat.compact(tmp_path)) as reached:
        numbered_store(tmp_path, [2])
    assert (reached, values(tmp_path)) == ([True], [0, 1, 2])


def test_merge_joins_labels_and_imported_text_features(tmp_path):
    for number, subset in enumerate(("train", "test")):
        store, query = numbered_store(tmp_path / subset, [number]), Query(number, "a dog")
        labels, split = {f"v{number}.": Labels(queries=[query])}, Split(**{subset: [f"v{number}."]})
        write_dataset(store, Dataset("qvhighlights", labels, {"native": split}))
        text = {"tokens": np.full((1, 2), number), "embeddings": np.ones((1, 2))}
        np.savez(store / "queries.npz", keys=[f"key {number}"], ends=[1], **text)
    merged = avfeat.open_store(avfeat.merge([tmp_path / "train", tmp_path / "test"], tmp_path / "out").path)
    assert merged.dataset.split() == Split(train=["v0."], test=["v1."])
    assert np.load(merged.path / "queries.npz")["tokens"].tolist() == [[0, 0], [1, 1]]


def test_merge_joins_stores_and_refuses_clashes_and_other_specs(tmp_path):
    one, other = numbered_store(tmp_path / "one", [0, 1]), numbered_store(tmp_path / "other", [1, 2])
    result = cli("store", "merge", one, other, "-o", tmp_path / "out")
    assert (result.stdout, values(tmp_path / "out")) == ("3 copied, 1 already there, 0 failed\n", [0, 1, 2])
    assert avfeat.merge([one, other], tmp_path / "out").copied == 0
    clash = write_store(tmp_path / "clash", [video("v0.", {"a": np.ones((2, 4), "f")}, content="another")])
    with pytest.raises(avfeat.AvfeatError, match=r"different videos under 1 id: v0\."):
        avfeat.merge([clash, other], tmp_path / "out")
    specs = {"a": structs.replace(avfeat.open_store(one).specs["a"], weights="1")}
    writer.claim(tmp_path / "retrained", specs, {})
    with pytest.raises(avfeat.AvfeatError, match="weights '1', not '0'"):
        avfeat.merge([one, tmp_path / "retrained"], tmp_path / "new")
    assert (values(tmp_path / "out"), (tmp_path / "new").exists()) == ([0, 1, 2], False)
