"""Opening a local video file, and picking its streams as a player would."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from avfeat.errors import VideoError

# Containers that hold their own media. Playlists, image patterns and devices, which lead elsewhere, are not here.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,gif,ogg,mxf,dv,ivf,nut,rm,wtv,h264,hevc,m4v,yuv4mpegpipe"
MOST_PIXELS = 16384 * 8704
MOST_SECONDS = 48 * 3600
_JUMP_SECONDS = 10  # as in the ffmpeg program


def open_container(path: Path, **options: Any) -> InputContainer:
    limits = {"protocol_whitelist": "file", "format_whitelist": _FORMATS, "max_pixels": str(MOST_PIXELS)}
    try:
        return av.open(f"file:{path}", options=limits, **options)
    except av.FFmpegError as error:
        if isinstance(error, OSError) and not os.access(path, os.R_OK):
            raise VideoError(f"cannot open the file: {error.strerror}") from error
        raise VideoError("not a video that FFmpeg can read (playlists and still images are refused too)") from error


def main_stream(container: InputContainer, kind: str) -> Any:
    """The main video or audio stream, or None. The container then reads no other."""
    streams = [
        s for s in container.streams if s.type == kind and not s.disposition & av.stream.Disposition.attached_pic
    ]
    usable = [stream for stream in streams if stream.codec_context is not None]
    if streams and not usable:
        raise VideoError(f"FFmpeg has no decoder for its {kind} stream; convert the file")
    best: Any = container.streams.best(kind)  # type: ignore[arg-type]
    chosen = next((stream for stream in usable if best and stream.index == best.index), next(iter(usable), None))
    for stream in container.streams:
        if stream is not chosen:
            stream.discard = av.stream.Discard.all
    return chosen


def may_jump(container: InputContainer) -> bool:
    """Whether this kind of container lets timestamps start afresh."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def packets(container: InputContainer, stream: Any) -> Iterator[av.Packet]:
    """A stream's packets. Where recordings were joined and the timestamps start afresh, they are made to run on."""
    jumps = may_jump(container)
    shift, expected, second = 0, None, 1 / stream.time_base
    for packet in container.demux(stream):
        if not packet.size:
            continue
        if jumps and packet.dts is not None:
            if expected is not None and not -second / 2 < packet.dts + shift - expected < _JUMP_SECONDS * second:
                shift = expected - packet.dts
            packet.dts += shift
            packet.pts = None if packet.pts is None else packet.pts + shift
            expected = packet.dts + (packet.duration or 0)
        yield packet
