"""From a decoded frame to the pixels that a viewer would see: upright, in display aspect, SDR."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media import hdr

Scale = Callable[[av.VideoFrame, int, int], np.ndarray]
_MOST_ASPECT = 64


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
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return pixels[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]


class Scaler:
    """Scales one stream's frames, each from its own size."""

    def __init__(self, pixel_aspect: Fraction | None, orientation: Orientation) -> None:
        self.pixel_aspect, self.orientation = pixel_aspect or Fraction(1), orientation
        self._reformatters: dict[tuple[int, int], VideoReformatter] = {}

    def display_size(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        size = frame.width * self.pixel_aspect, Fraction(frame.height)
        if max(size) > _MOST_ASPECT * min(size):
            raise VideoError(f"its frames ({frame.width}x{frame.height}) are past the limit of {_MOST_ASPECT} to 1")
        return size[::-1] if self.orientation.transpose else size

    def square(self, frame: av.VideoFrame, resize: Resize, scale: Scale | None = None) -> np.ndarray:
        """(crop, crop, 3) uint8: the centre of the scaled frame."""
        width, height = resize.scaled_size(*self.display_size(frame))
        left, top = resize.crop_corner(width, height)
        scaled = scale(frame, width, height) if scale else self.rgb(frame, width, height, resize.filter)
        return np.ascontiguousarray(scaled[top : top + resize.crop, left : left + resize.crop])

    def rgb(self, frame: av.VideoFrame, width: int, height: int, filter: str = "bicubic") -> np.ndarray:
        """(height, width, 3) uint8, by FFmpeg's scaler with the frame's own matrix and range."""
        size = (height, width) if self.orientation.transpose else (width, height)
        wide = frame.color_trc in hdr.TRANSFERS
        # At odd widths FFmpeg's planar RGB is the same as its packed RGB, and takes half the time.
        layout = "rgb48le" if wide else "gbrp" if size[0] % 2 and not frame.format.is_rgb else "rgb24"
        if size not in self._reformatters:
            self._reformatters[size] = VideoReformatter()
        pixels = (
            self._reformatters[size]
            .reformat(
                frame,
                *size,
                layout,
                interpolation=filter.upper(),
                src_color_range=frame.color_range,
                threads=1,
            )
            .to_ndarray()
        )
        return self.orientation.apply(hdr.to_sdr(pixels, frame.color_trc) if wide else pixels)
