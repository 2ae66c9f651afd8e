"""Benchmark videos of a chosen size, codec and length, re-encoded from real footage."""

import shutil
import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av

from avfeat.files import replacing

RATE = 30
ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "row-mt": "1"}),
}
BITS_PER_SECOND = {360: 1e6, 720: 5e6, 1080: 8e6, 2160: 35e6}  # what video sites ask of uploads


def make_video(path: Path, sources: Sequence[Path], height: int, codec: str, seconds: int) -> Path:
    """Every source frame is used once, in turn, so that no frame repeats the one before it."""
    if not path.exists():
        with replacing(path) as temporary, av.open(str(temporary), "w") as out:
            encoder, options = ENCODERS[codec]
            video = out.add_stream(
                encoder, RATE, options, width=height * 16 // 9, height=height, bit_rate=int(BITS_PER_SECOND[height])
            )
            video.codec_context.thread_type, video.codec_context.gop_size = "AUTO", 250
            audio, sound = out.add_stream("aac", 48000, layout="stereo"), _sound(sources)
            heard = 0
            for number, frame in enumerate(islice(_frames(sources, "video"), seconds * RATE)):
                frame = frame.reformat(video.codec_context.width, height, "yuv420p", interpolation="BICUBIC")
                frame.pts, frame.time_base, frame.duration, frame.pict_type = number, Fraction(1, RATE), 1, 0
                out.mux(video.encode(frame))
                while heard < (number + 1) * 48000 / RATE:
                    block = next(sound)
                    block.pts, block.time_base = heard, Fraction(1, 48000)
                    heard += block.samples
                    out.mux(audio.encode(block))
            out.mux([*video.encode(), *audio.encode()])
    return path


def repeat_video(path: Path, source: Path, times: int) -> Path:
    """`source` again and again in one file, without re-encoding."""
    if not path.exists():
        with replacing(path) as temporary, av.open(str(temporary), "w") as out, av.open(str(source)) as first:
            streams = [out.add_stream_from_template(stream) for stream in first.streams]
            seconds = first.streams.video[0].duration * first.streams.video[0].time_base
            for turn in range(times):
                with av.open(str(source)) as container:
                    for packet in container.demux():
                        if packet.size and 0 <= packet.pts * packet.time_base < seconds:
                            shift = round(turn * seconds / packet.time_base)
                            packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                            packet.stream = streams[packet.stream.index]
                            out.mux(packet)
    return path


def copy_video(folder: Path, source: Path, count: int) -> None:
    """Further copies of an MP4 end in an empty box with their number, since avfeat computes the same bytes once."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if not (path := folder / f"{number:05d}{source.suffix}").exists():
            shutil.copy(source, path)
            if number:
                with path.open("ab") as file:
                    file.write(struct.pack(">I4sI", 12, b"free", number))


def _frames(sources: Sequence[Path], kind: str) -> Iterator:
    for source in cycle(sources):
        with av.open(str(source)) as container:
            yield from container.decode(**{kind: 0})


def _sound(sources: Sequence[Path]) -> Iterator[av.AudioFrame]:
    kind, resampler = None, av.AudioResampler()
    for frame in _frames(sources, "audio"):
        previous, kind = kind, (frame.format.name, frame.layout.name, frame.sample_rate)
        if kind != previous:
            resampler = av.AudioResampler("fltp", "stereo", 48000, 1600)
        frame.pts = None
        yield from resampler.resample(frame)
