from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import avfeat
from avfeat.backbones.quality import Quality
from avfeat.search.highlights import HighlightScorer
from avfeat.search.volume import in_scene
from avfeat.store import Event, Events, Rows
from tests.helpers import tone, video, write_video

TILES = np.random.default_rng(0).integers(30, 256, (12, 80, 3), np.uint8).repeat(20, 0).repeat(20, 1)


def panning(frame):
    return TILES[:, 3 * frame : 3 * frame + 320]


def title(frame):
    picture = Image.new("RGB", (320, 240), "navy")
    ImageDraw.Draw(picture).text((100, 100 - frame % 20), "Part Two", "white", font_size=28)
    return np.asarray(picture)


SCENES = {
    "good": panning,
    "blank": lambda frame: np.full((240, 320, 3), (20, 200, 90), np.uint8),
    "dark": lambda frame: panning(frame) // 10,
    "blurred": lambda frame: np.asarray(Image.fromarray(panning(frame)).filter(ImageFilter.GaussianBlur(6))),
    "frozen": lambda frame: panning(0),
    "title": title,
    "good again": panning,
}


def test_unusable_footage_is_no_highlight(tmp_path, toys):
    draw = list(SCENES.values())
    path = write_video(tmp_path / "v.mp4", 4 * len(draw), 5, draw=lambda frame: draw[frame // 20](frame))
    (line,) = avfeat.score(path, tmp_path / "s.jsonl", features=toys).videos
    scores = dict(zip(SCENES, np.reshape(line.scores, (-1, 2)), strict=True))
    best = {name: own.max() for name, own in scores.items()}
    assert min(best.pop("good"), best.pop("good again")) > 0.5 and max(best.values()) < 0.1, scores


@pytest.mark.parametrize(("seconds", "times"), [(0.4, [[0, 0.4]]), (4.6, [[0, 2], [2, 4.6]])])
def test_quality_measures_a_known_picture(tmp_path, seconds, times):
    halves = np.full((224, 224, 3), 51, np.uint8)
    halves[:, 168:] = 204
    path = write_video(tmp_path / "v.mp4", seconds, 5, draw=lambda frame: halves)
    track = avfeat.Extractor(features="quality")(path).tracks["quality"]
    np.testing.assert_allclose(track.times, times)
    expected = Quality(brightness=0.8, contrast=0.6 * 0.1875**0.5, flatness=0.75, sharpness=0, motion=0, change=0)
    np.testing.assert_allclose(track.vectors, [expected] * len(times), atol=0.01)


def test_volume_is_each_seconds_rms(tmp_path):
    sound = tone(12.5, during=(3, 11), level=0.1) + 0.02
    loud = write_video(tmp_path / "loud.mkv", 12.5, 4, audio="pcm_s16le", sound=[(0, sound)])
    with avfeat.Extractor(features="volume") as extractor:
        track = extractor(loud).tracks["volume"]
        assert len(extractor(write_video(tmp_path / "mute.mp4", 1)).tracks["volume"]) == 0
    np.testing.assert_allclose(track.times[[0, -1]], [[0, 1], [12, 12.5]], atol=0.01)
    np.testing.assert_allclose(track.vectors[3:11, 0], 20 * np.log10(0.1 / 2**0.5), atol=0.1)
    assert track.vectors[[1, 12], 0].max() < -60


def test_dead_air_in_a_talk_is_no_highlight(tmp_path, toys):
    speech = tone(30, during=(0, 6)) + tone(30, during=(20, 30)) + tone(30, level=0.003)
    path = write_video(tmp_path / "v.mkv", 30, 5, draw=lambda n: panning(n % 10), audio="flac", sound=[(0, speech)])
    reel = avfeat.reel(path, tmp_path / "cuts.csv", features=toys, seconds=30)
    assert reel.cuts and all(cut.end < 7 or cut.start > 19 for cut in reel.cuts), reel.cuts


def test_a_clips_volume_is_judged_within_its_own_scene():
    decibels = np.array([-20, -20, -50, -20, -20, -60, -60, -60, -48, -60, -60], "f").repeat(2)
    volume = Rows(np.arange(22.0)[:, None] + [0, 1], decibels[:, None])
    times, scenes = np.arange(11.0)[:, None] * 2 + [0, 2], np.eye(2)[[0] * 5 + [1] * 6]
    found = in_scene(volume, times, np.array([1, 1, 4, 1, 1, 3, 3, 3, 3, 3, 3.0]), scenes, alike=0.8)
    assert found.decibels.tolist() == [0, 0, -30, 0, 0, 0, 0, 0, 12, 0, 0]
    assert found.motion.tolist() == [1, 1, 4, *[1] * 8]


def test_strong_activations_and_a_cheering_crowd_make_highlights():
    rows = np.ones((40, 4), "f")
    rows[8:11] = 3
    made = video("a", {"motion": rows})
    scorer = HighlightScorer(None, picture_features=["motion"], sound_features=[])
    assert scorer.score(made).scores.argmax() == 9
    cheered = replace(made, own_tracks={"sounds": Events([Event(60, 63, label="Cheering", score=0.8)])})
    best = scorer.score(cheered).moments[0]
    assert (best.start, best.end) == (58, 66) or (best.start, best.end) == (56, 64)
