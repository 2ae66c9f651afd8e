"""From a decoded frame to the pixels that a viewer would see: upright, in display aspect, SDR."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media import hdr
from avfeat.media.cropping import columns_of, strip_for

Scale = Callable[[av.VideoFrame, int, int], np.ndarray]
_MOST_ASPECT = 64
# Colour matrices and ranges, by FFmpeg's codes (ITU-T H.273)
BT709, UNSPECIFIED, BT2020 = 1, 2, 9
_SCALER_MATRICES, _YCGCO, _CHROMA_DERIVED = (0, 1, 2, 4, 5, 6, 7, 9), (8,), (12, 13)
LIMITED_RANGE, FULL_RANGE = 1, 2


@dataclass(frozen=True)
class Orientation:
    transpose: bool = False
    mirror: bool = False  # left to right, after any transposing
    flip: bool = False  # top to bottom

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        data: Any = frame.side_data.get("DISPLAYMATRIX")
        if data is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()  # (x, y) is shown at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            return cls(transpose=True, mirror=c < 0, flip=b < 0)
        return cls(mirror=a < 0, flip=d < 0)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return pixels[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]


class FrameCorrector:
    """Applies to each decoded frame what its stream says about it and FFmpeg's decoder leaves undone."""

    def __init__(self, stream: Any) -> None:
        context = stream.codec_context
        # A clean aperture: how much to take off the top, bottom, left and right.
        self._crop = struct.unpack("<4I", context.coded_side_data.get("frame_cropping", bytes(16))[:16])
        self._stream_aspect = stream.sample_aspect_ratio
        self._container_sets_aspect = context.sample_aspect_ratio != stream.sample_aspect_ratio
        self._aspect: Fraction | None = None

    def apply(self, frame: av.VideoFrame, context: Any) -> None:
        top, bottom, left, right = self._crop
        if any(self._crop) and top + bottom < frame.height and left + right < frame.width:
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self._crop
            frame.apply_cropping(unaligned=True)
        if frame.colorspace not in _SCALER_MATRICES and frame.colorspace not in _YCGCO:
            frame.colorspace = _nearest_matrix(frame)
        # Broadcasts change their aspect at a keyframe. PyAV's frames have no field for it, so it travels in `opaque`.
        if frame.key_frame and not self._container_sets_aspect:
            aspect = context.sample_aspect_ratio
            changed = aspect and aspect != self._stream_aspect
            self._aspect = Fraction(aspect.numerator, aspect.denominator) if changed else None
        if self._aspect:
            frame.opaque = self._aspect


def _nearest_matrix(frame: av.VideoFrame) -> int:
    """FFmpeg's scaler refuses constant-luminance, chroma-derived and ICtCp matrices. BT.2020's or BT.709's is close."""
    if frame.colorspace in _CHROMA_DERIVED:
        return BT2020 if frame.color_primaries == BT2020 else BT709
    return BT2020 if frame.colorspace > BT2020 else UNSPECIFIED


def needs_own_conversion(frame: av.VideoFrame) -> bool:
    """Whether only `Scaler.rgb`, and not FFmpeg's scaler alone, gives this frame's colours."""
    return frame.color_trc in hdr.TRANSFERS or frame.colorspace in _YCGCO


class Scaler:
    """Scales one stream's frames, each from its own size."""

    def __init__(self, pixel_aspect: Fraction | None, orientation: Orientation) -> None:
        self.pixel_aspect, self.orientation = pixel_aspect or Fraction(1), orientation
        self._reformatters: dict[tuple[int, int], VideoReformatter] = {}
        self._scaled_sizes: dict[object, tuple[int, int]] = {}

    def display_size(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        pixel_aspect = frame.opaque if isinstance(frame.opaque, Fraction) else self.pixel_aspect
        size = frame.width * pixel_aspect, Fraction(frame.height)
        if max(size) > _MOST_ASPECT * min(size):
            raise VideoError(f"its frames ({frame.width}x{frame.height}) are past the limit of {_MOST_ASPECT} to 1")
        return size[::-1] if self.orientation.transpose else size

    def square(self, frame: av.VideoFrame, resize: Resize, scale: Scale | None = None) -> np.ndarray:
        """(crop, crop, 3) uint8: the centre of the scaled frame."""
        key = frame.width, frame.height, frame.opaque if isinstance(frame.opaque, Fraction) else None, resize
        if key not in self._scaled_sizes:
            self._scaled_sizes[key] = resize.scaled_size(*self.display_size(frame))
        width, height = self._scaled_sizes[key]
        left, top = resize.crop_corner(width, height)
        is_upright = not (self.orientation.transpose or self.orientation.mirror or frame.interlaced_frame)
        may_crop_first = resize.crop_first and is_upright and not scale
        if may_crop_first and (strip := strip_for(frame, width, range(left, left + resize.crop))):
            frame, width, left = columns_of(frame, strip.source), len(strip.scaled), left - strip.scaled.start
        scaled = scale(frame, width, height) if scale else self.rgb(frame, width, height, resize.filter)
        return np.ascontiguousarray(scaled[top : top + resize.crop, left : left + resize.crop])

    def rgb(self, frame: av.VideoFrame, width: int, height: int, filter: str = "bicubic") -> np.ndarray:
        """(height, width, 3) uint8, by FFmpeg's scaler with the frame's own matrix and range."""
        size = (height, width) if self.orientation.transpose else (width, height)
        if size not in self._reformatters:
            self._reformatters[size] = VideoReformatter()
        scale = partial(
            self._reformatters[size].reformat,
            frame,
            *size,
            interpolation=filter.upper(),
            src_color_range=frame.color_range,
            threads=1,
        )
        if frame.colorspace in _YCGCO and not frame.format.is_rgb:
            # With the same matrix on both sides, the scaler leaves the three planes' meaning alone.
            planes = scale(
                format="yuv444p", src_colorspace="ITU709", dst_colorspace="ITU709", dst_color_range=FULL_RANGE
            )
            pixels = _ycgco_to_rgb(planes.to_ndarray())
        elif frame.color_trc in hdr.TRANSFERS:
            pixels = hdr.to_sdr(scale(format="rgb48le").to_ndarray(), frame.color_trc)
        elif size[0] % 2 and not frame.format.is_rgb:
            # At odd widths FFmpeg's planar RGB is the same as its packed RGB, and takes half the time.
            pixels = scale(format="gbrp").to_ndarray()
        else:
            pixels = scale(format="rgb24").to_ndarray()
        return self.orientation.apply(pixels)


def _ycgco_to_rgb(planes: np.ndarray) -> np.ndarray:
    luma, green, orange = planes.astype(np.int16) - np.array([0, 128, 128], np.int16)[:, None, None]
    return np.stack([luma - green + orange, luma + green, luma - green - orange], -1).clip(0, 255).astype(np.uint8)
