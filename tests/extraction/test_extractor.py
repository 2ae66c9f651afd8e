"""The extractor in memory, and tracks that one file and one card add."""

import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest

import avfeat
from avfeat.errors import Cancelled, VideoError
from avfeat.extraction import decoders, networks, scheduler
from tests.helpers import tone, write_video

FLASHES = str(Path(__file__).parents[1] / "toys" / "flashes.toml")
SLOW_TRACK = """
import time
import numpy as np
from avfeat.store import Rows

class Loudness:
    def __init__(self): self.chunks = []
    def start(self): return Loudness()
    def feed(self, chunk):
        time.sleep(1.5 if not self.chunks else 0)
        self.chunks.append((chunk.start, chunk.start + len(chunk.samples) / chunk.rate, abs(chunk.samples).max()))
    def finish(self, seconds):
        table = np.array(self.chunks).reshape(-1, 3)
        return Rows(table[:, :2], table[:, 2:].astype("f"))

def load(card, weights, hardware): return Loudness()
"""


def flat(level):
    return np.full((48, 64, 3), level, np.uint8)


def decoder_processes():
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return {child.pid for child in alive if "avfeat.extraction.decoding" in child.cmdline()}


def test_a_video_in_memory_equals_the_stored_one_and_networks_load_once(footage, toys, clean_store, monkeypatch):
    loads, load = [], networks.load_engines
    monkeypatch.setattr(networks, "load_engines", lambda *given, **more: loads.append(1) or load(*given, **more))
    before = decoder_processes()
    with avfeat.Extractor(features=toys, cache=False) as extractor:
        videos = {"a/0.mp4": extractor(footage / "a/0.mp4")}
        with pytest.raises(VideoError, match=r"gone\.mp4: cannot open"):
            extractor(footage / "gone.mp4")
        videos |= {f"b/{video.id}": video for video in extractor.videos(footage / "b")}
    assert (len(videos), len(loads), decoder_processes()) == (4, 1, before)
    for name, video in videos.items():
        assert video.entry.source == clean_store[name].entry.source
        for feature, rows in clean_store[name].features.items():
            np.testing.assert_allclose(video.features[feature], rows, atol=1e-5)


def test_copies_of_one_file_do_not_share_their_arrays(tmp_path, toys):
    shutil.copy(write_video(tmp_path / "a.mp4", 2), tmp_path / "b.mp4")
    sums = []
    with avfeat.Extractor(features=toys, cache=False) as extractor:
        for video in extractor.videos(tmp_path):
            sums.append(video.features["colours"].sum())
            video.features["colours"] *= 0
    assert sums[0] == sums[1] != 0


def test_a_store_takes_one_features_name_and_refuses_a_mistyped_one(clean_store):
    assert [list(video.features) for video in clean_store.scan("colours")] == [["colours"]] * len(clean_store)
    assert list(clean_store.read("a/0.mp4", "colours").features) == ["colours"]
    with pytest.raises(avfeat.AvfeatError, match="Unknown feature 'colors'"):
        list(clean_store.scan(["colors"]))


def test_the_whole_video_embedding_weighs_directions_by_time(clean_store):
    video = clean_store["a/0.mp4"]  # clips of 2 s and about 1 s
    first, second = (row / np.linalg.norm(row) for row in video.features["colours"])
    mean = 2 * first + (video.seconds - 2) * second
    np.testing.assert_allclose(video.embedding("colours"), mean / np.linalg.norm(mean), atol=1e-6)
    with pytest.raises(avfeat.AvfeatError, match="It has: colours, loudness"):
        video.embedding("clip")


def test_an_extractor_works_again_after_a_cancelled_call(footage, toys, clean_store, monkeypatch):
    class Impatient(avfeat.Observer):
        asked_to_stop = False

        def progress(self, task, done, total, detail):
            self.asked_to_stop = task == "Extracting"

        def cancelled(self):
            return self.asked_to_stop

    monkeypatch.setattr(scheduler, "_TICK_SECONDS", 0.001)
    with avfeat.Extractor(features=toys, cache=False) as extractor:
        with pytest.raises(Cancelled), avfeat.observing(Impatient()):
            list(extractor.videos(footage))
        rows = extractor(footage / "b/1.mp4").features["colours"]
    np.testing.assert_allclose(rows, clean_store["b/1.mp4"].features["colours"], atol=1e-5)


def test_a_toy_event_track_sees_every_frame_and_fails_one_video_alone(tmp_path, toys):
    write_video(tmp_path / "a.mp4", 10, draw=lambda n: flat(255 if 25 <= n < 30 or n >= 200 else 20))
    write_video(tmp_path / "dark.mp4", 1, draw=lambda n: flat(20))
    write_video(tmp_path / "red.mp4", 10, draw=lambda n: flat((255, 0, 0)))
    with avfeat.Extractor(features=f"{toys},{FLASHES}") as extractor:
        for _ in ("computed", "cached"):
            videos = {video.id: video for video in extractor.videos(tmp_path)}
            flashes = videos["a.mp4"].tracks["flashes"]
            np.testing.assert_allclose(flashes.times, [[1, 1.2], [8, 10]])
            assert (flashes[0].text, flashes.facts) == ("flash", {"frames": 250})
            assert list(videos["a.mp4"].features) == ["colours", "loudness"]
            assert len(videos["dark.mp4"].tracks["flashes"]) == 0
            assert [(failure.id, failure.cause) for failure in extractor.failed] == [("red.mp4", "it has a red frame")]


def test_a_slow_track_holds_the_decoder_back_without_tripping_the_watchdog(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW_TRACK)
    (card := tmp_path / "slow.toml").write_text(
        'name = "slow"\nbuilder = "slow.py"\noutput = "rows"\nwidth = 1\n[input]\nrule = "sound"\nrate = 16000\n'
    )
    sound = [(0, tone(65, 16000, during=(35, 36)))]
    path = write_video(tmp_path / "a.mov", 65, 1, audio="pcm_s16le", rate=16000, sound=sound)
    with avfeat.Extractor(features=str(card), cache=False) as extractor:
        assert len(extractor(write_video(tmp_path / "mute.mp4", 1)).tracks["slow"]) == 0
        monkeypatch.setattr(scheduler, "_WAITING_BYTES_PER_CORE", 1)
        monkeypatch.setattr(decoders, "HANG_SECONDS", 0.7)
        rows = extractor(path).tracks["slow"]
    assert rows.times.ravel()[[0, -1]].tolist() == [0, 65]
    np.testing.assert_allclose(rows.times[1:, 0], rows.times[:-1, 1])
    assert [start <= 35.5 < end for start, end in rows.times] == (rows.vectors[:, 0] > 0.2).tolist()


def test_a_card_with_the_wrong_width_is_refused(tmp_path, footage, toys):
    card = Path(toys.split(",")[0])
    (wrong := card.with_name("wrong.toml")).write_text(card.read_text().replace("width = 12", "width = 99"))
    with pytest.raises(avfeat.AvfeatError, match="width = 99, but its vectors are 12 wide"):
        avfeat.extract(footage, tmp_path / "s", features=str(wrong))
    assert not (tmp_path / "s").exists()
