"""Cropping before scaling gives the pixels of cropping after it."""

import av
import numpy as np
import pytest

from avfeat.cards import Resize
from avfeat.media.cropping import strip_for
from avfeat.media.picture import Orientation, Scaler


def textured(width, height, **facts):
    blocks = np.random.default_rng(width).integers(256, size=(height // 5 + 1, width // 5 + 1, 3), dtype=np.uint8)
    pixels = np.ascontiguousarray(blocks.repeat(5, 0).repeat(5, 1)[:height, :width])
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p")
    for name, value in facts.items():
        setattr(frame, name, value)
    return frame


@pytest.mark.parametrize("side", [112, 224])
@pytest.mark.parametrize(
    "facts", [{}, {"colorspace": 1, "color_range": 2, "chroma_location": 1}], ids=["plain", "tagged"]
)
@pytest.mark.parametrize(
    "size", [(1280, 720), (1920, 1080), (1920, 800), (854, 480), (640, 480), (720, 1280), (160, 90)]
)
def test_the_middle_is_that_of_the_whole_scaled_frame(size, facts, side):
    frame = textured(*size, **facts)
    width, height = (length * side // min(size) for length in size)
    whole = frame.reformat(width, height, "rgb24", interpolation="BICUBIC", src_color_range=frame.color_range)
    left, top = (width - side) // 2, (height - side) // 2
    expected = whole.to_ndarray()[top : top + side, left : left + side].astype(int)
    errors = np.abs(Scaler(None, Orientation()).square(frame, Resize(side, side, crop_first=True)) - expected)
    assert errors.mean() < 0.25 and errors.max() <= 5


def test_a_usual_frame_loses_over_a_third_of_its_width():
    strip = strip_for(textured(1280, 720), 398, range(87, 311))
    assert (strip.source, strip.scaled) == (range(238, 1042), range(74, 324))
