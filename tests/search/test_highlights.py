from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import avfeat
from avfeat.backbones.quality import Quality
from avfeat.search.highlights import HighlightScorer
from avfeat.store import Event, Events
from tests.helpers import video, write_video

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


def test_strong_activations_and_a_cheering_crowd_make_highlights():
    rows = np.ones((40, 4), "f")
    rows[8:11] = 3
    made = video("a", {"motion": rows})
    scorer = HighlightScorer(None, picture_features=["motion"], sound_features=[], quality=False)
    assert scorer.score(made).scores.argmax() == 9
    cheered = replace(made, own_tracks={"sounds": Events([Event(60, 63, label="Cheering", score=0.8)])})
    best = scorer.score(cheered).moments[0]
    assert (best.start, best.end) == (58, 66) or (best.start, best.end) == (56, 64)
