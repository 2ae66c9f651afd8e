"""Writing an MP4 that plays everywhere: H.264 in BT.709 with AAC stereo, its index first."""

import struct
from collections import deque
from collections.abc import Mapping, Sequence
from fractions import Fraction
from types import TracebackType
from typing import IO, Any, Protocol, Self

import av
import numpy as np

from avfeat.media.picture import BT709, LIMITED_RANGE

SAMPLE_RATE = 48_000
X264 = {"preset": "veryfast", "crf": "20"}
_AAC_FRAME_SAMPLES = 1024
_INDEX_BYTES, _INDEX_BYTES_PER_PACKET = 8192, 48  # at most: size, duration, offset, chunk and keyframe entries
_MILLISECOND = Fraction(1, 1000)
# FFmpeg's subtitle encoder takes its font and placing from an ASS header.
_CAPTION_STYLE = (
    b"[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\nFormat: Name, Fontname, Fontsize, PrimaryColour, Alignment\n"
    b"Style: Default,Arial,16,&Hffffff,2\n\n[Events]\nFormat: Layer, Start, End, Style, Text\n"
)


class Caption(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def text(self) -> str: ...


class Encoder:
    """Takes frames from a `Fitter`. Room for the index is left at the start, so it must know how many will come."""

    def __init__(
        self,
        file: IO[bytes],
        size: tuple[int, int],
        rate: Fraction,
        frames: int,
        x264: Mapping[str, str] = X264,
        captions: Sequence[Caption] | None = None,
        comment: str = "",
    ) -> None:
        self.rate, self._captions = rate, deque(captions or ())
        packets = frames + int(frames / rate * SAMPLE_RATE / _AAC_FRAME_SAMPLES) + 2 * len(self._captions)
        room = _INDEX_BYTES + _INDEX_BYTES_PER_PACKET * packets
        self._container = av.open(file, "w", "mp4", container_options={"moov_size": str(room)})
        if comment:
            self._container.metadata["comment"] = comment
        self._video: Any = self._container.add_stream("libx264", rate, dict(x264))
        context = self._video.codec_context
        context.width, context.height = size
        context.pix_fmt, context.thread_type, context.color_range = "yuv420p", "FRAME", LIMITED_RANGE
        context.colorspace = context.color_primaries = context.color_trc = BT709
        self._audio: Any = self._container.add_stream("aac", SAMPLE_RATE, layout="stereo", bit_rate=160_000)
        if self._captions:
            self._subtitles: Any = self._container.add_stream("mov_text")
            self._subtitles.codec_context.subtitle_header = _CAPTION_STYLE
            self._subtitles.time_base = self._subtitles.codec_context.time_base = _MILLISECOND
        self.frames = self.samples = 0

    def add_frame(self, frame: av.VideoFrame) -> None:
        frame.pts, frame.time_base, frame.duration = self.frames, 1 / self.rate, 1
        frame.pict_type = av.video.frame.PictureType.NONE  # or the encoder would copy the source's frame types
        self.frames += 1
        self._container.mux(self._video.encode(frame))
        while self._captions and self._captions[0].start <= self.frames / self.rate:
            self._add_caption(self._captions.popleft())

    def add_sound(self, samples: np.ndarray) -> None:
        """(2, n) float32."""
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", "stereo")
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, self.samples, Fraction(1, SAMPLE_RATE)
            self.samples += samples.shape[1]
            self._container.mux(self._audio.encode(frame))

    def _add_caption(self, caption: Caption) -> None:
        """A timed-text sample is a length and then plain UTF-8, so the words are never read as markup."""
        text = caption.text.encode()
        packet = av.Packet(struct.pack(">H", len(text)) + text)
        packet.stream, packet.time_base = self._subtitles, _MILLISECOND
        packet.pts = packet.dts = round(1000 * caption.start)
        packet.duration = max(round(1000 * caption.end) - packet.pts, 1)
        self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._container:
            if not error:
                self._container.mux([*self._video.encode(), *self._audio.encode()])
