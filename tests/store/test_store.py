import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from msgspec import structs

import avfeat
from avfeat.store import Event, Events, Rows, writer
from tests.helpers import planted_store, spec, video, write_store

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


@pytest.mark.parametrize("pattern", ["*.root", "*.segment"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_the_index_and_manifest_are_rebuilt_from_the_shards(store, pattern, harm):
    specs = avfeat.open_store(store).specs
    (store / "store.json").unlink()
    for path in (store / "index").glob(pattern):
        harm(path)
    assert (list(avfeat.open_store(store)), avfeat.open_store(store).specs) == ([f"é/{n}.mp4" for n in range(3)], specs)
    write_store(store, [video("é/3.mp4", {"clip:A/b": rows(3)})])
    assert [found.features["clip:A/b"][0, 0] for found in avfeat.open_store(store).values()] == [0, 1, 2, 3]


def test_a_truncated_shard_is_reported_with_and_without_the_index(store):
    shard = min((store / "shards").iterdir())
    shard.write_bytes(shard.read_bytes()[:-100])
    assert list(avfeat.info(store).unreadable_shards) == [shard.name]
    with pytest.raises(avfeat.AvfeatError, match=shard.name):
        avfeat.open_store(store)["é/0.mp4"]
    assert avfeat.open_store(store)["é/1.mp4"].features["clip:A/b"][0, 0] == 1
    shutil.rmtree(store / "index")
    assert list(avfeat.info(store).unreadable_shards) == [shard.name]
    assert list(avfeat.open_store(store, skip_damaged=True)) == ["é/1.mp4", "é/2.mp4"]
    for _ in range(2):  # Saving the rebuilt index, as `remove` does, must not make the damage look settled.
        for command in (avfeat.open_store, avfeat.compact):
            with pytest.raises(avfeat.AvfeatError, match=shard.name):
                command(store)
        avfeat.remove(store, next(iter(avfeat.open_store(store, skip_damaged=True))), yes=True)


def test_tracks_and_precision_are_stored(tmp_path):
    specs = {
        "a": spec("a", 4),
        "beats": structs.replace(spec("beats", 2), kind="rows"),
        "words": structs.replace(spec("words", 0, "sound"), kind="events"),
    }
    words = [Events([Event(0.5, np.float32(1), "día", "end", 0.25)], {"language": "es"}), Events()]
    beats = [Rows(np.zeros((0, 2)), np.zeros((0, 2), "f")), Rows(np.array([[0.1, 0.7]]), np.array([[3, 4]], "f"))]
    writer.claim(tmp_path, specs, {})
    with writer.Writer(tmp_path, specs) as shards:
        for n in range(2):
            made = video(str(n), {"a": rows(n)})
            shards.add(replace(made, precision={"a": ("fp32", "bf16")[n]}))
            shards.add(replace(made, features={}, own_tracks={"words": words[n], "beats": beats[n]}))
    opened = avfeat.open_store(tmp_path)
    assert [found.tracks["words"] for found in opened.values()] == words
    assert [found.tracks["beats"].vectors.tolist() for found in opened.scan(["beats"])] == [[], [[3, 4]]]
    assert opened["1"].tracks["beats"].times.tolist() == [[0.1, 0.7]]
    assert [(list(found.features), found.precision) for found in opened.values()] == [
        (["a"], {"a": "fp32"}),
        (["a"], {"a": "bf16"}),
    ]


def test_a_new_file_drops_the_features_of_the_older_one(tmp_path):
    write_store(tmp_path, [video("x", {"a": rows(1), "b": rows(1)}, content="old")])
    revision = avfeat.open_store(tmp_path).revision + 1
    write_store(tmp_path, [video("x", {"a": rows(2, 5)}, revision=revision, content="new")])
    assert {name: found.tolist() for name, found in avfeat.open_store(tmp_path)["x"].features.items()} == {
        "a": rows(2, 5).tolist()
    }


def test_verify_sets_non_finite_entries_aside(tmp_path):
    write_store(tmp_path, [video("good", {"a": rows(1)}), video("bad", {"a": rows(np.nan)})])
    assert [(p.video, p.kind) for p in avfeat.info(tmp_path, verify=True).problems] == [("bad", "non-finite")]
    assert list(avfeat.open_store(tmp_path)) == ["good"]


def test_a_newer_format_is_refused_by_name(store):
    shutil.rmtree(store / "index")
    with h5py.File(min((store / "shards").iterdir()), "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(avfeat.AvfeatError, match="format version 3"):
        avfeat.open_store(store)
    (store / "store.json").write_text('{"format_version": 4, "specs": 0}')
    with pytest.raises(avfeat.AvfeatError, match="format version 4"):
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
