"""A file that takes another's path, size and modification time, as a dashcam's or `cp -p`'s may."""

import json
import os

import numpy as np
import pytest

import avfeat
from avfeat.store import sources
from tests.helpers import cli, write_video

DARK, BRIGHT = 50, 200


def record(path, level):
    """Every recording has the same size and modification time."""
    grey = np.full((32, 32, 3), level, np.uint8)
    write_video(path, 4, 2, draw=lambda _: grey, codec="rawvideo")
    os.utime(path, (1e9, 1e9))
    return path


def level_of(video):
    return pytest.approx(video.features["colours"].mean() * 255, abs=4)


@pytest.fixture
def colours(toys):
    return toys.split(",")[0]


def test_no_store_or_cache_serves_the_old_features(tmp_path, colours):
    file = record(tmp_path / "card/a.nut", DARK)
    with avfeat.Extractor(colours) as extractor:
        assert level_of(extractor(file)) == DARK
        extractor.extract(file, tmp_path / "s")
        size = file.stat().st_size
        assert record(file, BRIGHT).stat().st_size == size
        assert [problem.kind for problem in avfeat.info(tmp_path / "s", verify=True).problems] == ["stale"]
        assert level_of(extractor(file)) == BRIGHT
        assert extractor.extract(file, tmp_path / "s").replaced == ["a.nut"]
    assert level_of(avfeat.open_store(tmp_path / "s")["a.nut"]) == BRIGHT


def test_sync_follows_a_rename_over_another_file_and_a_chmod_costs_one_hash(tmp_path, colours, monkeypatch):
    folder, store = tmp_path / "card", tmp_path / "s"
    first, second = record(folder / "a.nut", DARK), record(folder / "b.nut", BRIGHT)
    avfeat.extract(folder, store, features=colours)
    second.replace(first)
    assert avfeat.sync(store, folder, features=colours, yes=True).extraction.reused == ["a.nut"]
    assert level_of(avfeat.open_store(store)["a.nut"]) == BRIGHT
    first.chmod(0o600)
    assert avfeat.extract(folder, store, features=colours).skipped == ["a.nut"]
    monkeypatch.setattr(sources, "_digest", None)
    assert avfeat.extract(folder, store, features=colours).skipped == ["a.nut"]


def test_a_reel_refuses_it_from_scores_and_from_a_cut_list(tmp_path, colours):
    file = record(tmp_path / "a.nut", DARK)
    scores, cuts = tmp_path / "scores.jsonl", tmp_path / "cuts.csv"
    avfeat.score(file, scores, like=f"{file}@1", features=colours, min_score=0)
    assert json.loads(scores.read_text())["fingerprint"]["size"] == file.stat().st_size
    assert cli("reel", scores, "--fill", "-o", cuts).exit_code == 0
    record(file, BRIGHT)
    for source in (scores, cuts):
        result = cli("reel", source, "-o", tmp_path / "reel.mp4")
        assert (result.exit_code != 0, "has changed" in result.output) == (True, True), result.output
