"""A reader whose pictures are decoded by NVDEC and never leave the GPU.

It is the usual reader with other pixels, so times, skipping and sound are the same. It takes only ordinary video, and
raises `Unsuited` for the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import av
import numpy as np
import torch
from torch import Tensor

from avfeat.cards import Resize
from avfeat.engines.scaling import FILTERS, LUMA_SHARES, Layout, Scaling
from avfeat.errors import VideoError
from avfeat.media.nvdec_reader import acceleration
from avfeat.media.picture import FULL_RANGE, Scaler, needs_own_conversion
from avfeat.media.reader import Reader

_EXACT_CODECS = "h264", "hevc", "vp8", "vp9", "av1"  # Their standards fix every decoded pixel.
# The two-plane form that NVDEC gives, of each format that it is asked for.
_TWO_PLANES = {"nv12": "nv12", "yuv420p": "nv12", "yuvj420p": "nv12", "p010le": "p010le", "yuv420p10le": "p010le"}
_scaling = lru_cache(maxsize=32)(Scaling)


class Unsuited(VideoError):
    """The video needs the CPU's decoders."""


@dataclass(frozen=True)
class KeptFrame:
    """Stands for a frame's scaled pixels. `np.stack` scales a list of them at once, and gives a tensor."""

    scaling: Scaling
    planes: tuple[Tensor, Tensor]

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.stack:
            return NotImplemented
        runs = groupby(args[0], key=lambda frame: frame.scaling)  # A video may change its size.
        pixels = torch.cat([scaling([frame.planes for frame in frames]) for scaling, frames in runs])
        if pixels.is_cuda:
            torch.cuda.current_stream(pixels.device).synchronize()  # Networks read it from streams of their own.
        return pixels


class GpuScaler(Scaler):
    def __init__(self, usual: Scaler, device: str) -> None:
        super().__init__(usual.pixel_aspect, usual.orientation)
        self._device = device
        self._scalings: dict[object, Scaling] = {}

    def square(self, frame: av.VideoFrame, resize: Resize, scale: Any = None) -> Any:
        stored = (frame.sw_format or frame.format).name
        key = stored, frame.width, frame.height, frame.colorspace, frame.color_range, frame.opaque, resize
        if key not in self._scalings:
            size = resize.scaled_size(*self.display_size(frame))
            if resize.filter not in FILTERS:
                raise Unsuited(f"it is scaled by {resize.filter}")
            self._scalings[key] = _scaling(_layout(frame, stored), size, resize, self.orientation, self._device)
        if self._device == "cpu":
            frame = frame.reformat(format=_TWO_PLANES[stored], dst_color_range=frame.color_range, threads=1)
        # FFmpeg and this thread both use CUDA's default stream, so the copy follows the decoding.
        luma, chroma = (torch.from_dlpack(plane.__dlpack__()) for plane in frame.planes)
        return KeptFrame(self._scalings[key], self._scalings[key].keep(luma, chroma))


class GpuReader(Reader):
    """On the device `cpu`, FFmpeg's software decoders take NVDEC's place, so that the rest runs without a GPU."""

    def __init__(self, device: str, *args: Any, **options: Any) -> None:
        self._device = device
        super().__init__(*args, **options)

    def _container_options(self) -> dict[str, Any]:
        if self._device == "cpu":
            return {}
        return {"hwaccel": acceleration(int(self._device.removeprefix("cuda:")), stay_on_gpu=True)}

    def _begin_picture(self) -> None:
        super()._begin_picture()
        codec = self.video.stream.codec_context.codec.canonical_name
        if codec not in _EXACT_CODECS:
            raise Unsuited(f"its codec is {codec}")
        if self._device != "cpu" and self.first_frame.format.name != "cuda":
            raise Unsuited("this GPU cannot decode it")
        self.scaler = GpuScaler(self.scaler, self._device)


def _layout(frame: av.VideoFrame, stored: str) -> Layout:
    if stored not in _TWO_PLANES:
        raise Unsuited(f"its pixel format is {stored}")
    if needs_own_conversion(frame) or frame.colorspace not in LUMA_SHARES:
        raise Unsuited("it is HDR, or has an unusual colour matrix")
    if frame.interlaced_frame:
        raise Unsuited("it is interlaced")
    if frame.width % 2 or frame.height % 2 or frame.crop_left or frame.crop_top:
        raise Unsuited("its frames have an odd size, or are cropped")
    return Layout(
        width=frame.width,
        height=frame.height,
        colorspace=frame.colorspace,
        full_range=frame.color_range == FULL_RANGE,
        deep=_TWO_PLANES[stored] == "p010le",
        chroma_location=frame.chroma_location,
    )
