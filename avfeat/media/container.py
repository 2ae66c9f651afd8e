"""Opening a local media file and reading its packets."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from avfeat.errors import VideoError
from avfeat.storage import Location, Url

# Containers that hold their own media. Playlists, image patterns and devices, which lead elsewhere, are not here.
_VIDEO_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,gif,ogg,mxf,dv,ivf,nut,rm,wtv,h264,hevc,m4v,yuv4mpegpipe"
)
_SOUND_FORMATS = "mp3,wav,w64,flac,aac,ac3,eac3,aiff,caf,amr,wv"
MOST_PIXELS = 16384 * 8704
MOST_SECONDS = 48 * 3600
_JUMP_SECONDS = 10  # as in the ffmpeg program


def open_container(path: Location, file: BinaryIO | None = None, **options: Any) -> InputContainer:
    """`file` is `path`, if the caller has opened it."""
    if file is None and isinstance(path, Url):
        file = path.open("rb")
    limits = {
        "protocol_whitelist": "file",
        "format_whitelist": f"{_VIDEO_FORMATS},{_SOUND_FORMATS}",
        "max_pixels": str(MOST_PIXELS),
    }
    try:
        return av.open(file or f"file:{path}", "r", options=limits, **options)
    except av.FFmpegError as error:
        if isinstance(error, OSError) and isinstance(path, Path) and not os.access(path, os.R_OK):
            raise VideoError(f"cannot open the file: {error.strerror}") from error
        raise VideoError("not a video that FFmpeg can read (playlists and still images are refused too)") from error


def read_only(container: InputContainer, index: int, *others: int) -> Any:
    """The stream with this index. The container then skips all streams but this one and `others`."""
    for stream in container.streams:
        if stream.index not in (index, *others):
            stream.discard = av.stream.Discard.all
    return container.streams[index]


def may_jump(container: InputContainer) -> bool:
    """Whether this kind of container lets timestamps start afresh."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def packets(
    container: InputContainer, stream: Any, first_dts: int | None = None, source: Iterable[av.Packet] | None = None
) -> Iterator[av.Packet]:
    """A stream's packets. Where recordings were joined and the timestamps start afresh, they are made to run on.

    When reading resumes in the middle of such a file, `first_dts` is the timestamp that the first packet should get.
    `source` gives the raw packets, if they do not come straight from the container.
    """
    jumps = may_jump(container)
    shift, expected, second = 0, None, 1 / stream.time_base
    for packet in source or container.demux(stream):
        if not packet.size:
            continue
        if jumps and packet.dts is not None:
            if expected is None:
                shift = 0 if first_dts is None else first_dts - packet.dts
            elif not -second / 2 < packet.dts + shift - expected < _JUMP_SECONDS * second:
                shift = expected - packet.dts
            packet.dts += shift
            packet.pts = None if packet.pts is None else packet.pts + shift
            expected = packet.dts + (packet.duration or 0)
        yield packet


def packet_span(packet: Any) -> tuple[float, float]:
    """When a packet starts and ends, in the file's own seconds."""
    start = packet.pts if packet.pts is not None else packet.dts or 0
    tick = float(packet.time_base)
    return start * tick, (start + (packet.duration or 0)) * tick
