"""Fitting any frame into a reel's: upright, in BT.709, between black bars or cropped to fill."""

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from avfeat.media.cropping import plane_pixels
from avfeat.media.picture import (
    BT709,
    FULL_RANGE,
    LIMITED_RANGE,
    UNSPECIFIED,
    Orientation,
    Scaler,
    needs_own_conversion,
)

_BLACK = (16, 128, 128)
_SUBSAMPLING = (1, 2, 2)


class Fitter:
    def __init__(self, size: tuple[int, int], crop: bool = False) -> None:
        self.size, self.crop = size, crop
        self._reformatter = VideoReformatter()

    def fit(self, frame: av.VideoFrame, scaler: Scaler) -> av.VideoFrame:
        shown, turn = scaler.display_size(frame), scaler.orientation
        if shown == self.size == (frame.width, frame.height) and turn == Orientation() and _is_plain(frame):
            return frame
        factors = [side / own for side, own in zip(self.size, shown, strict=True)]
        factor = max(factors) if self.crop else min(factors)
        width, height = (max(2 * round(side * factor / 2), 2) for side in shown)
        matrix = None
        if needs_own_conversion(frame):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(scaler.rgb(frame, width, height)), "rgb24")
            turn = Orientation()
        elif frame.colorspace == UNSPECIFIED and not frame.format.is_rgb:  # as players guess it
            matrix = Colorspace.ITU709 if _is_large(frame) else Colorspace.ITU601
        scaled = self._reformatter.reformat(
            frame,
            *((height, width) if turn.transpose else (width, height)),
            format="yuv420p",
            src_colorspace=matrix,
            dst_colorspace=Colorspace.ITU709,
            interpolation="BICUBIC",
            src_color_range=frame.color_range,
            dst_color_range=LIMITED_RANGE,
            threads=1,
        )
        if (width, height) == self.size and turn == Orientation():
            return scaled
        return self._centred(scaled, turn, (width, height))

    def _centred(self, frame: av.VideoFrame, turn: Orientation, size: tuple[int, int]) -> av.VideoFrame:
        canvas = av.VideoFrame(*self.size, "yuv420p")
        shared = min(size[0], self.size[0]), min(size[1], self.size[1])
        for source, target, black, step in zip(frame.planes, canvas.planes, _BLACK, _SUBSAMPLING, strict=True):
            plane_pixels(target)[:] = black
            plane_pixels(target)[_middle(self.size, shared, step)] = turn.apply(plane_pixels(source))[
                _middle(size, shared, step)
            ]
        return canvas


def _middle(whole: tuple[int, int], part: tuple[int, int], step: int) -> tuple[slice, slice]:
    """The rows and columns of a centred part, in a plane with one sample per `step` pixels."""
    left, top = ((outer - inner) // 4 * 2 for outer, inner in zip(whole, part, strict=True))
    return slice(top // step, (top + part[1]) // step), slice(left // step, (left + part[0]) // step)


def _is_large(frame: av.VideoFrame) -> bool:
    return max(frame.width, frame.height) >= 1280


def _is_plain(frame: av.VideoFrame) -> bool:
    """Are its pixels already as the encoder takes them?"""
    matrix = BT709 if frame.colorspace == UNSPECIFIED and _is_large(frame) else frame.colorspace
    sdr = frame.color_range != FULL_RANGE and not needs_own_conversion(frame)
    return frame.format.name == "yuv420p" and matrix == BT709 and sdr
