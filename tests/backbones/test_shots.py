"""Shots in footage whose boundaries are known, because the tests put them there."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.shots import RESIZE, ShotBuilder, find_shots
from avfeat.media.chunks import Frames
from tests.helpers import write_video

FPS = 25


def shot(seed, frames=50, speed=0.1, side=24):
    """A pan across a landscape of coloured blobs, at `speed` twenty-fourths of the frame per frame."""
    random = np.random.default_rng(seed)
    blobs = Image.fromarray((random.uniform(20, 130, 3) + random.uniform(0, 120, (6, 120, 3))).astype(np.uint8))
    lefts = [number * speed / 4 for number in range(frames)]
    return np.array([blobs.resize((side, side), box=(left, 0, left + 6, 6)) for left in lefts], np.float32)


def blend(one, other, frames):
    weights = np.linspace(0, 1, frames + 2)[1:-1, None, None, None]
    return np.concatenate([one[:-frames], one[-frames:] * (1 - weights) + other[:frames] * weights, other[frames:]])


def boundaries(frames, fps=FPS):
    shots = find_shots(np.arange(len(frames)) / fps, frames.clip(0, 255).astype(np.uint8), len(frames) / fps)
    assert [each.start for each in shots[1:]] == [each.end for each in shots[:-1]]
    assert (shots[0].start, shots[0].label, shots[-1].end) == (0, "start", len(frames) / fps)
    return [(round(each.start * fps), each.label) for each in shots[1:]]


@settings(max_examples=15)
@given(st.lists(st.integers(4, 60), min_size=1, max_size=6), st.integers(0, 999))
def test_cuts_are_exact_to_the_frame(lengths, seed):
    frames = np.concatenate([shot(seed + number, length) for number, length in enumerate(lengths)])
    assert boundaries(frames) == [(frame, "cut") for frame in np.cumsum(lengths)[:-1]]


@pytest.mark.parametrize(("length", "fps"), [(6, 25), (25, 25), (50, 25), (60, 60)])
def test_a_dissolve_is_one_boundary_in_its_middle(length, fps):
    ((frame, label),) = boundaries(blend(shot(1, 150, 0.02), shot(2, 150, 0.02), length), fps)
    assert (frame, label) == (pytest.approx(150 - length / 2, abs=2), "dissolve")


def test_fades():
    black = np.zeros((24, 24, 24, 3), np.float32)
    ((frame, label),) = boundaries(blend(blend(shot(1), black, 12), shot(2), 12))
    assert (frame, label) == (pytest.approx(50, abs=2), "fade")
    assert boundaries(blend(blend(black[:14], shot(1, 80), 12), black[:14], 12)) == []  # at the video's ends
    apart = boundaries(blend(blend(shot(1), np.concatenate([black] * 3), 12), shot(2), 12))
    assert [label for _, label in apart] == ["fade", "fade"]


@pytest.mark.parametrize("kind", ["fast pan", "flash", "exposure", "repeated frames", "noise", "one frame"])
def test_one_shot_stays_whole(kind):
    frames = shot(3, 100, speed=2.5 if kind in ("fast pan", "repeated frames") else 0.1)
    if kind == "flash":
        frames[40:43] = 255
    elif kind == "exposure":
        frames[50:] *= 0.5
    elif kind == "repeated frames":
        frames = frames[::2].repeat(4, axis=0)
    elif kind == "noise":
        frames = np.random.default_rng(0).normal(12, 3, frames.shape)
    assert boundaries(frames[:1] if kind == "one frame" else frames) == []


def test_plain_colours_and_stills_are_shots():
    colours = np.array([[0, 0, 0], [255, 255, 255], [200, 0, 0]], np.float32)[:, None, None] * np.ones((24, 24, 1))
    frames = np.concatenate([colours.repeat(20, axis=0), *(shot(seed, 20, speed=0) for seed in (1, 2))])
    assert boundaries(frames) == [(frame, "cut") for frame in (20, 40, 60, 80)]


def test_a_long_video_is_judged_in_blocks_without_seams():
    parts = [np.concatenate([part := shot(seed, 64, 0.02), part[::-1]] * 8) for seed in range(5)]  # 1,024 frames each
    frames = blend(np.concatenate(parts[:4]), parts[4], 20).astype(np.uint8)
    builder, times = ShotBuilder(), np.arange(len(frames)) / FPS
    for start in range(0, len(frames), 333):
        builder.feed(Frames(times[start : start + 333], frames[start : start + 333]))
        assert len(builder.times) < 2700
    shots = builder.finish(len(frames) / FPS)
    assert shots.times[:, 0] * FPS == pytest.approx([0, 1024, 2048, 3072, 4086], abs=1.01)
    assert np.array(shots.facts["transitions"]) * FPS == pytest.approx(np.array([[4076, 4096]]), abs=3)


def test_extract(tmp_path):
    frames = np.concatenate([shot(1, 37, side=64), shot(2, 38, side=64)]).astype(np.uint8)
    path = write_video(tmp_path / "two.mp4", 3, FPS, draw=lambda number: frames[number], audio=None)
    video = avfeat.open_store(avfeat.extract(path, tmp_path / "store", features="shots").path)["two.mp4"]
    assert video.tracks["shots"].times == pytest.approx(np.array([[0, 1.48], [1.48, 3]]))
    assert backbone_card("shots").input.resize == RESIZE
