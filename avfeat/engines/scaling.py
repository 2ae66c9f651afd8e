"""Scaling frames where they are decoded, in torch, to very nearly the pixels of FFmpeg's scaler.

Scaling one axis is a product with a matrix of filter weights, so a stack of frames takes two products. Keeping only the
matrix's rows that lie in the crop, and the columns that those rows use, spares all the work outside the crop.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avfeat.cards import Resize
from avfeat.media.picture import Orientation

# The shares of red and of blue in luma, by FFmpeg's code for the matrix (ITU-T H.273). Unspecified means BT.601.
_BT601 = 0.299, 0.114
LUMA_SHARES = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601, 9: (0.2627, 0.0593)}
# How far the middle of four pixels lies from their chroma sample, across and down, by FFmpeg's code for its location.
_CHROMA_SHIFTS = {1: (0.25, 0), 3: (0.25, 0.25), 4: (0, 0.25), 5: (0.25, -0.25), 6: (0, -0.25)}
FILTERS = "bicubic", "bilinear"
_SHARPNESS = 0.6  # C of the Mitchell-Netravali cubic, with B = 0: FFmpeg's bicubic


@dataclass(frozen=True)
class Layout:
    """How a frame is stored: a plane of luma, and one of blue and red differences at half its width and height."""

    width: int
    height: int
    colorspace: int
    full_range: bool
    deep: bool  # 10 bits at the top of 16, rather than 8
    chroma_location: int


class Scaling:
    """From frames of one layout to upright RGB squares, on `device`. `size` is a scaled frame's, before its crop."""

    def __init__(self, layout: Layout, size: tuple[int, int], resize: Resize, orientation: Orientation, device: str):
        self.layout, self._transpose = layout, orientation.transpose
        left, top = resize.crop_corner(*size)
        width, height = size
        columns = np.arange(width)[:: -1 if orientation.mirror else 1][left : left + resize.crop]
        rows = np.arange(height)[:: -1 if orientation.flip else 1][top : top + resize.crop]
        if orientation.transpose:
            (width, columns), (height, rows) = (height, rows), (width, columns)
        self._luma = _Plane(
            _weights(layout.height, height, resize.filter)[rows],
            _weights(layout.width, width, resize.filter)[columns],
            device,
        )
        share = 1 if width % 2 else 2  # At even widths, FFmpeg gives two neighbouring pixels the same chroma.
        across, down = _CHROMA_SHIFTS.get(layout.chroma_location, (0, 0))
        self._chroma = _Plane(
            _weights(layout.height // 2, height, resize.filter, down)[rows],
            _weights(layout.width // 2, width // share, resize.filter, across)[columns // share],
            device,
        )
        self._colours = _Colours(layout, device)
        self._to_rgb = self._colours.exactly if width % 2 else self._colours.by_table

    def keep(self, luma: Tensor, chroma: Tensor) -> tuple[Tensor, Tensor]:
        """Copies of what is needed from (height, width) and (height / 2, width / 2, 2), so the decoder can go on."""
        return luma[self._luma.window].clone(), chroma[self._chroma.window].clone()

    def __call__(self, kept: list[tuple[Tensor, Tensor]]) -> Tensor:
        """(frames, crop, crop, 3) uint8."""
        luma = torch.stack([planes[0] for planes in kept])[:, None]
        chroma = torch.stack([planes[1] for planes in kept]).permute(0, 3, 1, 2)
        yuv = torch.cat([self._luma.scale(luma), self._chroma.scale(chroma)], dim=1).permute(0, 2, 3, 1)
        rgb = self._to_rgb(yuv / 256 if self.layout.deep else yuv).round().clamp(0, 255).to(torch.uint8)
        return rgb.transpose(1, 2).contiguous() if self._transpose else rgb


class _Plane:
    def __init__(self, vertical: np.ndarray, horizontal: np.ndarray, device: str) -> None:
        """Each matrix is (outputs, inputs)."""
        rows, columns = (np.flatnonzero(matrix.any(axis=0)) for matrix in (vertical, horizontal))
        self.window = slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)
        self._vertical = torch.tensor(vertical[:, self.window[0]], dtype=torch.float32, device=device)
        self._horizontal = torch.tensor(horizontal[:, self.window[1]].T, dtype=torch.float32, device=device)

    def scale(self, planes: Tensor) -> Tensor:
        return self._vertical @ (planes.float() @ self._horizontal)


def _weights(inputs: int, outputs: int, filter: str, shift: float = 0.0) -> np.ndarray:
    """(outputs, inputs). In shrinking, the filter widens to cover every input. Past the edge, the edge repeats."""
    step = inputs / outputs
    widening = max(step, 1)
    centres = (np.arange(outputs)[:, None] + 0.5) * step - 0.5 + shift
    reach = int(np.ceil(2 * widening))
    positions = np.floor(centres).astype(int) + np.arange(-reach, reach + 1)  # (outputs, taps)
    d, c = np.abs(positions - centres) / widening, _SHARPNESS
    if filter == "bilinear":
        taps = np.maximum(1 - d, 0)
    else:
        taps = np.select([d < 1, d < 2], [(2 - c) * d**3 + (c - 3) * d**2 + 1, -c * (d - 1) * (d - 2) ** 2])
    matrix = np.zeros((outputs, inputs))
    np.add.at(matrix, (np.arange(outputs)[:, None], positions.clip(0, inputs - 1)), taps)
    return matrix / matrix.sum(axis=1, keepdims=True)


class _Colours:
    """From YUV to RGB, both in 8-bit levels. FFmpeg has two ways, and CLIP notices even their difference of a level."""

    def __init__(self, layout: Layout, device: str) -> None:
        red, blue = LUMA_SHARES[layout.colorspace]
        green = 1 - red - blue
        of_blue = 2 * (1 - blue) * np.array([0, -blue / green, 1])
        of_red = 2 * (1 - red) * np.array([1, -red / green, 0])
        steps = np.stack([of_blue, of_red])  # (2, 3): a level of each chroma plane, in levels of luma
        self._gain, self._black, self._table_black = 1.0, 0.0, 0.0
        if not layout.full_range:
            steps *= 219 / 224
            self._gain, self._black = 255 / 219, 16.0
            self._table_black = 400 / self._gain - 326  # 17.5, where FFmpeg's table has black
        self._steps = torch.tensor(steps, dtype=torch.float32, device=device)

    def exactly(self, yuv: Tensor) -> Tensor:
        """As at odd widths."""
        return self._gain * (yuv[..., :1] + (yuv[..., 1:] - 128) @ self._steps - self._black)

    def by_table(self, yuv: Tensor) -> Tensor:
        """As at even widths, where each chroma plane moves luma by a whole number of levels."""
        yuv = yuv.round().clamp(0, 255)
        moves = (yuv[..., 1:, None] * self._steps).floor() - (128 * self._steps).floor()
        return self._gain * (yuv[..., :1] + moves.sum(dim=-2) - self._table_black)
