import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import avfeat
from tests.helpers import planted_store, video, write_store

VERSION_1 = Path(__file__).parents[1] / "version1"


def rows(value, clips=3):
    return np.full((clips, 4), value, "f")


@pytest.fixture
def store(tmp_path):
    for number in range(3):
        write_store(tmp_path / "s", [video(f"é/{number}.mp4", {"clip:A/b": rows(number)})])
    return tmp_path / "s"


def test_it_is_a_read_only_mapping(store):
    opened = pickle.loads(pickle.dumps(avfeat.open_store(store)))
    assert {name: found.features["clip:A/b"][0, 0] for name, found in opened.items()} == {
        f"é/{n}.mp4": n for n in range(3)
    }
    assert opened["é/1.mp4"].times.tolist() == [[0, 2], [2, 4], [4, 6]]
    assert opened.get("other") is None
    with pytest.raises(TypeError):
        opened["x"] = None


def test_the_index_and_manifest_are_rebuilt_from_the_shards(store):
    specs = avfeat.open_store(store).specs
    (store / "store.json").unlink()
    (store / "index-1.msgpack").write_bytes((store / "index-1.msgpack").read_bytes().replace(b"1.mp4", b"7.mp4"))
    assert (list(avfeat.open_store(store)), avfeat.open_store(store).specs) == ([f"é/{n}.mp4" for n in range(3)], specs)


def test_a_damaged_shard_hides_no_other(store):
    (store / "index-1.msgpack").unlink()
    min((store / "shards").iterdir()).write_bytes(b"\x89HDF\r\n")
    assert list(avfeat.open_store(store)) == ["é/1.mp4", "é/2.mp4"]
    assert len(avfeat.info(store).unreadable_shards) == 1


def test_the_highest_revision_wins_and_drops_features_of_the_older_file(tmp_path):
    write_store(tmp_path, [video("x", {"a": rows(2, 5)}, revision=2, content="new")])
    write_store(tmp_path, [video("x", {"a": rows(1), "b": rows(1)}, revision=1, content="old")])
    assert {name: found.tolist() for name, found in avfeat.open_store(tmp_path)["x"].features.items()} == {
        "a": rows(2, 5).tolist()
    }


def test_verify_sets_non_finite_entries_aside(tmp_path):
    write_store(tmp_path, [video("good", {"a": rows(1)}), video("bad", {"a": rows(np.nan)})])
    assert [(p.video, p.kind) for p in avfeat.info(tmp_path, verify=True).problems] == [("bad", "non-finite")]
    assert list(avfeat.open_store(tmp_path)) == ["good"]


def test_a_newer_format_is_refused_by_name(store):
    (store / "index-1.msgpack").unlink()
    with h5py.File(min((store / "shards").iterdir()), "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(avfeat.AvfeatError, match="format version 3"):
        avfeat.open_store(store)
    (store / "store.json").write_text('{"format_version": 2, "specs": 0}')
    with pytest.raises(avfeat.AvfeatError, match="format version 2"):
        avfeat.open_store(store)


@pytest.mark.parametrize("model", ["jav", "umt", "lowrank", "blend"])
def test_version_1_stores_and_runs_open_and_score_as_they_did(tmp_path, model):
    """The files under version1/ are never regenerated."""
    store = shutil.copytree(VERSION_1 / "store", tmp_path / "store")
    assert avfeat.info(store, verify=True).problems == []
    assert len(avfeat.open_store(store).dataset.split("fold0").test) == 2
    found = avfeat.score(store, tmp_path / "s.jsonl", run=VERSION_1 / model, device="cpu").videos
    expected = json.loads((VERSION_1 / "scores.json").read_text())[model]
    np.testing.assert_allclose(np.concatenate([line.scores for line in found]), expected, atol=1e-4)


def test_the_torch_dataset_is_safe_with_workers(tmp_path):
    dataset = avfeat.StoreDataset(planted_store(tmp_path / "s")[0], features="sound")
    first = dataset[0]  # read before the workers start
    batches = list(torch.utils.data.DataLoader(dataset, 4, num_workers=2, collate_fn=dataset.collate))
    assert [name for batch in batches for name in batch["video"]] == dataset.videos
    assert torch.equal(batches[0]["features"]["sound"][0][batches[0]["mask"][0]], first["features"]["sound"])
