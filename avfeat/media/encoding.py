"""Writing an MP4 that plays everywhere: H.264 in BT.709 with AAC stereo, its index first."""

from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from avfeat.media import hdr
from avfeat.media.picture import Orientation, Scaler

SAMPLE_RATE = 48_000
X264 = {"preset": "veryfast", "crf": "20"}
_BT709, _UNSPECIFIED, _LIMITED, _FULL = 1, 2, 1, 2  # FFmpeg's codes
_BLACK = (16, 128, 128)


class Encoder:
    def __init__(self, path: Path, size: tuple[int, int], rate: Fraction) -> None:
        self.size, self.rate, self._tick = size, rate, 1 / rate
        self._container = av.open(f"file:{path}", "w", "mp4", container_options={"movflags": "+faststart"})
        self._video: Any = self._container.add_stream("libx264", rate, X264)
        context = self._video.codec_context
        context.width, context.height, context.pix_fmt, context.thread_type = *size, "yuv420p", "FRAME"
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = _LIMITED
        self._audio: Any = self._container.add_stream("aac", SAMPLE_RATE, layout="stereo", bit_rate=160_000)
        self._reformatter = VideoReformatter()
        self.frames = self.samples = 0

    def fit(self, frame: av.VideoFrame, scaler: Scaler) -> av.VideoFrame:
        """The frame upright and as large as fits, between black bars."""
        as_stored = scaler.pixel_aspect == 1 and scaler.orientation == Orientation()
        if as_stored and (frame.width, frame.height) == self.size and _is_plain(frame):
            return frame
        shown = scaler.display_size(frame)
        factor = min(side / own for side, own in zip(self.size, shown, strict=True))
        width, height = (max(2 * round(side * factor / 2), 2) for side in shown)
        turn, matrix = scaler.orientation, None
        if frame.color_trc in hdr.TRANSFERS:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(scaler.rgb(frame, width, height)), "rgb24")
            turn = Orientation()
        elif frame.colorspace == _UNSPECIFIED and not frame.format.is_rgb:  # as players guess it
            matrix = Colorspace.ITU709 if _is_large(frame) else Colorspace.ITU601
        stored = (height, width) if turn.transpose else (width, height)
        frame = self._reformatter.reformat(
            frame, *stored, "yuv420p", matrix, Colorspace.ITU709, "BICUBIC", frame.color_range, _LIMITED, threads=1
        )
        if (width, height) == self.size and turn == Orientation():
            return frame
        canvas = av.VideoFrame(*self.size, "yuv420p")
        for source, target, black, step in zip(frame.planes, canvas.planes, _BLACK, (1, 2, 2), strict=True):
            left, top = ((side - own) // 4 * 2 // step for side, own in zip(self.size, (width, height), strict=True))
            _pixels(target)[:] = black
            _pixels(target)[top : top + height // step, left : left + width // step] = turn.apply(_pixels(source))
        return canvas

    def add_frame(self, frame: av.VideoFrame) -> None:
        frame.pts, frame.time_base, frame.duration = self.frames, self._tick, 1
        frame.pict_type = av.video.frame.PictureType.NONE  # or the encoder would copy the source's frame types
        self.frames += 1
        self._container.mux(self._video.encode(frame))

    def add_sound(self, samples: np.ndarray) -> None:
        """(2, n) float32."""
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", "stereo")
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, self.samples, Fraction(1, SAMPLE_RATE)
            self.samples += samples.shape[1]
            self._container.mux(self._audio.encode(frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._container:
            if not error:
                self._container.mux([*self._video.encode(), *self._audio.encode()])


def _is_large(frame: av.VideoFrame) -> bool:
    return max(frame.width, frame.height) >= 1280


def _is_plain(frame: av.VideoFrame) -> bool:
    """Are its pixels already as the encoder takes them?"""
    matrix = _BT709 if frame.colorspace == _UNSPECIFIED and _is_large(frame) else frame.colorspace
    sdr = frame.color_range != _FULL and frame.color_trc not in hdr.TRANSFERS
    return frame.format.name == "yuv420p" and matrix == _BT709 and sdr


def _pixels(plane: Any) -> np.ndarray:
    return np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
