"""Stores of format version 1. The files under tests/version1 are never regenerated."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from msgspec import structs

import avfeat
from avfeat.store import writer
from tests.helpers import tone, write_video
from tests.store.faults import traces

STORE = Path(__file__).parents[1] / "version1" / "store"


def read_with_h5py(store):
    """As the documentation of version 1 shows."""
    found = {}
    for path in sorted((store / "shards").glob("[0-9]*.h5")):
        with h5py.File(path, "r") as shard:
            for row in shard["videos"]:
                rows = slice(row["first_row"], row["first_row"] + row["clips"])
                features = {name: data[rows].tolist() for name, data in shard["features"].items()}
                found.setdefault(row["id"].decode(), {}).update(features)
    return found


def read_with_avfeat(store):
    return {v.id: {name: rows.tolist() for name, rows in v.features.items()} for v in avfeat.open_store(store).scan()}


@pytest.mark.parametrize("index", [True, False])
def test_it_opens_whole_and_reading_changes_nothing(tmp_path, index):
    store = shutil.copytree(STORE, tmp_path / "s")
    if not index:
        (store / "index-1.msgpack").unlink()
    before = {path: path.stat().st_mtime_ns for path in [store, *store.rglob("*")]}
    assert read_with_avfeat(store) == read_with_h5py(STORE)
    assert avfeat.info(store, verify=True).problems == []
    assert {entry.format_version for entry in avfeat.open_store(store).entries()} == {1}
    assert {path: path.stat().st_mtime_ns for path in [store, *store.rglob("*")]} == before


def test_it_can_be_added_to_and_removed_from(tmp_path):
    store, expected = shutil.copytree(STORE, tmp_path / "s"), read_with_h5py(STORE)
    opened, first = avfeat.open_store(store), min(expected)
    writer.claim(store, opened.specs, {})
    with writer.Writer(store, opened.specs) as shards:
        shards.add(replace(opened[first], entry=structs.replace(opened.entry(first), id="new")))
    expected["new"] = expected[first]
    assert read_with_avfeat(store) == expected
    avfeat.remove(store, first, yes=True)
    avfeat.compact(store)
    del expected[first]
    assert (read_with_avfeat(store), read_with_h5py(store)) == (expected, expected)
    assert traces(store, first.encode()) == []


def test_verify_marks_sound_that_version_1_missed_and_extract_redoes_it(tmp_path, toys, warm, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE_GB", "0")
    for name, sign in (("inverted", -1), ("plain", 1)):
        stereo = np.concatenate([tone(2), sign * tone(2)])
        write_video(tmp_path / "videos" / f"{name}.mkv", 2, audio="pcm_s16le", layout="stereo", sound=[(0, stereo)])
    right = avfeat.open_store(avfeat.extract(tmp_path / "videos", tmp_path / "right", features=toys).path)
    writer.claim(store := tmp_path / "old", right.specs, {})
    with writer.Writer(store, right.specs) as shards:
        for video in right.values():
            silent = video.features | {"loudness": np.zeros((1, 2), "f")}
            shards.add(replace(video, features=silent, entry=structs.replace(video.entry, format_version=1)))
    problems = avfeat.info(store, verify=True).problems
    assert [(problem.video, problem.kind) for problem in problems] == [("inverted.mkv", "sound missed")]
    avfeat.compact(store)
    assert list(avfeat.open_store(store)["inverted.mkv"].features) == ["colours", "loudness"]
    assert avfeat.extract(tmp_path / "videos", store, features=toys).done == ["inverted.mkv"]
    assert avfeat.open_store(store)["inverted.mkv"].features["loudness"][0, 0] == pytest.approx(0.2, abs=0.02)
    assert avfeat.info(store, verify=True).problems == []
