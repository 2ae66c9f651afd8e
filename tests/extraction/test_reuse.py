"""Features are found again by content: in the store itself, in the cache and in other stores."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs
from safetensors.numpy import save_file

import avfeat
from avfeat.api import videos as opening
from avfeat.api.videos import open_videos
from avfeat.errors import AvfeatError
from avfeat.extraction import cache as caching
from avfeat.extraction import networks, reuse, worker
from avfeat.extraction.recipe import Recipe
from avfeat.store import writer
from tests.helpers import assert_same_store, distinct_copies, tone, write_toys, write_video

FLASHES = str(Path(__file__).parents[1] / "toys" / "flashes.toml")
BOTH = ["colours", "loudness"]


@pytest.fixture
def videos(tmp_path, footage):
    return shutil.copytree(footage, tmp_path / "videos")


@pytest.fixture
def computed(monkeypatch):
    """Each file's name and the features that were computed for it."""
    log, run = [], worker.Worker.run

    def logged(self, jobs):
        log.extend((job.path.name, *job.features) for job in jobs)
        return run(self, jobs)

    monkeypatch.setattr(worker.Worker, "run", logged)
    return log


def read(inputs, toys, names=BOTH):
    return {video.id: video for video in sorted(open_videos(inputs, toys).read(names), key=lambda video: video.id)}


def test_extract_computes_only_what_the_cache_lacks(tmp_path, videos, toys, clean_store, computed):
    read(videos / "a", toys, ["colours"])
    computed.clear()
    avfeat.extract(videos.rename(tmp_path / "moved"), tmp_path / "s", features=toys)
    assert sorted(computed) == [(f"{n}.mp4", *(BOTH if n % 2 else ["loudness"])) for n in range(6)]
    assert_same_store(avfeat.open_store(tmp_path / "s"), clean_store)


def test_a_stores_features_are_found_without_being_copied(tmp_path, videos, toys, clean_store, computed, cache):
    avfeat.extract(videos, tmp_path / "s", features=toys)
    computed.clear()
    assert_same_store(read(videos, toys), clean_store)
    assert len(avfeat.extract(videos, tmp_path / "t", features=toys).reused) == 6
    assert (computed, (cache / "features").exists()) == ([], False)
    avfeat.extract(videos / "a/0.mp4", tmp_path / "u", features=toys, clip_seconds=1)
    avfeat.extract(videos / "a/0.mp4", tmp_path / "v", features=toys, overwrite=True)
    assert computed == [("0.mp4", *BOTH)] * 2


def test_features_of_a_builder_that_has_been_edited_are_not_reused(tmp_path, footage):
    def frames(video):
        return video.tracks["flashes"].facts["frames"]

    card, builder = (Path(shutil.copy(Path(FLASHES).with_suffix(kind), tmp_path)) for kind in (".toml", ".py"))
    old, new, features = footage / "a/0.mp4", footage / "a/2.mp4", str(card)
    assert frames(read(old, features, ["flashes"])["0.mp4"]) == 30
    avfeat.extract(old, tmp_path / "s", features=features)
    builder.write_text(f"# A comment changes nothing.\n{builder.read_text()}")
    assert avfeat.extract(old, tmp_path / "s", features=features).skipped == ["0.mp4"]
    builder.write_text(builder.read_text().replace("self.frames += 1", "self.frames += 10"))
    with pytest.raises(AvfeatError, match=r"flashes\.py has been edited.*--overwrite"):
        avfeat.extract(new, tmp_path / "s", features=features)
    avfeat.extract(new, tmp_path / "s", features=features, overwrite=True)  # The store now holds both versions.
    assert avfeat.extract(new, tmp_path / "s", features=features).skipped == ["2.mp4"]
    avfeat.extract(old, tmp_path / "t", features=features)
    assert frames(avfeat.open_store(tmp_path / "t")["0.mp4"]) == 300


def test_fp32_takes_no_half_precision_features(tmp_path, footage, toys, computed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(networks.Networks, "precision", lambda self: {"colours": "bf16", "loudness": "fp32"})
        read(footage / "a/0.mp4", toys)
    computed.clear()
    for precision in ("auto", "fp32", "fp32", "auto"):
        avfeat.extract(footage / "a/0.mp4", tmp_path / "s", features=toys, precision=precision)
    assert computed == [("0.mp4", "colours")]
    assert avfeat.open_store(tmp_path / "s")["0.mp4"].precision == dict.fromkeys(BOTH, "fp32")


def test_renamed_and_duplicated_files_are_computed_once(tmp_path, videos, toys, clean_store, computed, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE_GB", "0")
    shutil.copy(videos / "b/1.mp4", videos / "copy.mp4")
    assert len(avfeat.extract(videos, tmp_path / "s", features=toys).done) == 7
    (videos / "a/0.mp4").rename(videos / "renamed.mp4")
    shutil.copy(videos / "b/3.mp4", videos / "later copy.mp4")
    (videos / "a/2.mp4").rename(videos / "swap")
    (videos / "a/4.mp4").rename(videos / "a/2.mp4")
    (videos / "swap").rename(videos / "a/4.mp4")
    assert len(avfeat.extract(videos, tmp_path / "s", features=toys).reused) == 4
    assert len(computed) == 6
    store = avfeat.open_store(tmp_path / "s")
    pairs = {"renamed.mp4": "a/0.mp4", "later copy.mp4": "b/3.mp4", "copy.mp4": "b/1.mp4", "a/2.mp4": "a/4.mp4"}
    for name, original in pairs.items():
        assert store[name].source == str(videos / name)
        np.testing.assert_allclose(store[name].features["colours"], clean_store[original].features["colours"], 1e-5)


def test_a_file_that_only_shares_a_size_is_not_read_ahead_of_its_decoder(tmp_path, footage, toys, monkeypatch):
    (folder := tmp_path / "videos").mkdir()
    data, size = (footage / "a/0.mp4").read_bytes(), 200_000
    monkeypatch.setattr(reuse, "fingerprint", None)
    for names in ("ab", "c"):
        for name in names:
            (folder / f"{name}.mp4").write_bytes(data + size.to_bytes(4) + b"free" + name.encode() * (size - 8))
        result = avfeat.extract(folder, tmp_path / "s", features=toys)
        assert (len(result.done), result.reused) == (len(names), [])


def test_a_damaged_cache_is_computed_again_and_erasing_leaves_nothing(videos, toys, clean_store, computed, cache):
    first = read(videos, toys)
    source = first["a/0.mp4"].entry.source
    for file in (cache / "features" / str(source.size)).glob("*/*.track"):
        file.write_bytes(file.read_bytes()[:-30] + bytes(30))
    computed.clear()
    assert_same_store(read(videos, toys), clean_store)
    assert computed == [("0.mp4", *BOTH)]
    caching.Eraser()([video.entry.source for video in first.values()])
    assert list((cache / "features").iterdir()) == []


def test_the_cache_drops_the_least_recently_used_and_stale_graphs(
    tmp_path, footage, toys, computed, monkeypatch, cache
):
    files = sorted(distinct_copies(footage / "a", tmp_path / "many", 4).iterdir())
    read(files, toys)
    old = time.time() - 40 * 86400
    (cache / "graphs" / "stale.blob").touch()
    for file in (*(cache / "features").glob("*/*/*"), cache / "graphs" / "stale.blob"):
        os.utime(file, (old, old))
    graphs = set((cache / "graphs").iterdir())
    read(files[3:6], toys)
    monkeypatch.setenv("AVFEAT_CACHE_GB", "0.00003")  # room for three of these videos
    caching.FeatureCache({}).trim()
    assert graphs - set((cache / "graphs").iterdir()) == {cache / "graphs" / "stale.blob"}
    monkeypatch.delenv("AVFEAT_CACHE_GB")
    computed.clear()
    read(files, toys)
    assert {name for name, *_ in computed} == {file.name for file in files[:3] + files[6:]}


def test_a_cache_that_cannot_be_written_costs_only_a_note(tmp_path, footage, toys, clean_store, cache, capsys):
    (cache / "features").write_text("a file in the folder's place stops root too")
    try:
        assert_same_store(read(footage, toys), clean_store)
    finally:
        (cache / "features").unlink()
    assert capsys.readouterr().err.count("Cannot write to the cache") == 1


def test_a_store_that_lacks_a_track_gets_it_from_the_cache_or_says_what_to_run(tmp_path, videos, toys, monkeypatch):
    store = avfeat.extract(videos, tmp_path / "s", features=toys).path
    (videos / "b/1.mp4").unlink()
    opened = open_videos(store, FLASHES)  # The stored features need no card.
    found = list(opened.read(["colours", "flashes"]))
    assert [list(video.tracks) for video in found] == [["colours", "flashes"]] * 5
    assert [(failure.id, "missing" in failure.cause) for failure in opened.failed] == [("b/1.mp4", True)]
    assert list(avfeat.open_store(store).specs) == BOTH
    monkeypatch.setattr(opening, "MOST_SECONDS_TO_COMPLETE", 10)
    with pytest.raises(AvfeatError, match=r"Run `avfeat extract .* --features flashes`"):
        list(opened.read(["flashes"]))
    assert len(list(opened.read(["flashes"], ["a/0.mp4"]))) == 1


def test_an_example_and_a_sync_need_the_stores_own_weights(tmp_path, footage, toys):
    colours, store, example = toys.split(",")[0], tmp_path / "s", f"{footage / 'b/1.mp4'}@1"
    save_file({"gain": np.full(1, -1, "f")}, weights := tmp_path / "other.safetensors")
    avfeat.extract(footage / "a", store, features=colours, weights={"colours": weights})
    with pytest.raises(AvfeatError, match=r"other weights.*--weights colours=PATH"):
        avfeat.find(store, like=example, features=colours)
    with pytest.raises(AvfeatError, match=r"other weights.*--weights colours=PATH"):
        avfeat.sync(store, footage / "a", features=colours)
    assert avfeat.find(store, like=example, features=colours, weights={"colours": weights})


def test_weights_that_change_before_they_load_are_not_cached_as_the_old_ones(tmp_path, footage, cache):
    with avfeat.Extractor(write_toys(tmp_path)) as extractor:
        save_file({"gain": np.full(1, 2, "f")}, tmp_path / "toy.safetensors")
        with pytest.raises(AvfeatError, match="changed after this extractor was made"):
            extractor(footage / "a/0.mp4")
    assert not (cache / "features").exists()


def test_features_from_0_1_0_stay_in_their_store_and_marked_after_another_is_added(tmp_path, toys, monkeypatch):
    monkeypatch.setattr(Recipe, "own_builders", lambda self: {})  # as for built-in features
    stereo, old = np.concatenate([tone(2), -tone(2)]), tmp_path / "old"
    file = write_video(tmp_path / "in/a.mkv", 2, audio="pcm_s16le", layout="stereo", sound=[(0, stereo)])
    with avfeat.Extractor(toys.split(",")[1], cache=False) as extractor:
        video, specs = extractor(file), extractor.specs
    writer.claim(old, specs, {})
    with writer.Writer(old, specs) as shards:
        silent = {"loudness": np.zeros((1, 2), "f")}
        shards.add(replace(video, features=silent, entry=structs.replace(video.entry, format_version=1)))
    avfeat.extract(file, old, features=toys)
    assert read(file, toys)["a.mkv"].features["loudness"][0, 0] == pytest.approx(0.2, abs=0.02)
    avfeat.extract(shutil.copy(file, tmp_path / "copy.mkv"), old, features=toys)
    assert {problem.video for problem in avfeat.info(old, verify=True).problems} == {"a.mkv", "copy.mkv"}
