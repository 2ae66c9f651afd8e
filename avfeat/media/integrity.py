"""Telling a download that was cut short from a whole file, by what its container declares."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np

from avfeat.errors import VideoError
from avfeat.media.container import may_jump, open_container, packet_span
from avfeat.storage import Location

_MP4_BOXES = {b"ftyp", b"styp", b"moov", b"mdat", b"moof", b"sidx", b"free", b"skip", b"wide", b"uuid"}
_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ZERO_TAIL_BYTES, _SHORTFALL_SECONDS = 256, 0.25
_MOST_PADDING_BYTES = 16 << 10
_MOST_INDEX_BYTES = 256 << 20


def check_whole(path: Location) -> None:
    """A stream that declares no size passes, and is read as far as it goes."""
    size = path.stat().st_size
    if not size:
        raise VideoError("the file is empty")
    with path.open("rb") as file:
        ends_in_zeros = not any(_read(file, max(size - _ZERO_TAIL_BYTES, 0), _ZERO_TAIL_BYTES))
        head = _read(file, 0, 12)
        if head[4:8] in _MP4_BOXES:
            declared = max((end for _, _, end in _mp4_boxes(file)), default=0)
        elif head[:4] == _MATROSKA_HEADER:
            declared = _matroska_size(file)
        elif head[:4] == b"RIFF":
            declared = _riff_size(file)
        else:
            declared = 0
    if declared > size:
        raise cut_short(size, declared)
    if ends_in_zeros and any(head):
        _check_padding(path, size)
        _check_filled(path)


def cut_short(size: int, declared: int) -> VideoError:
    return VideoError(f"the file is cut short: it has {size:,} bytes and declares {declared:,}; copy it again")


def _check_padding(path: Location, size: int) -> None:
    """An MPEG stream states no length, but never ends in many zeros of its own."""
    with open_container(path) as container:
        if not may_jump(container):
            return
    with path.open("rb") as file:
        places = (size - _MOST_PADDING_BYTES, size - size // 100 - _MOST_PADDING_BYTES)
        if min(places) > 0 and not any(any(_read(file, place, _MOST_PADDING_BYTES)) for place in places):
            raise VideoError("the file is cut short: its last part is only zeros; copy it again")


def _check_filled(path: Location) -> None:
    """Some copiers reserve a file's whole size first, so a half-copied one ends in zeros. So may silence or padding."""
    stated, end, last_frame_empty = 0.0, -math.inf, False
    for from_start in (False, True):  # Near the stated end first: in a whole file that settles it.
        with open_container(path) as container, suppress(av.FFmpegError):
            start = (container.start_time or 0) / av.time_base
            stated = (container.duration or 0) / av.time_base
            if not from_start:
                container.seek(round(max(stated - 1, start) * av.time_base))
            packets: Iterator[Any] = container.demux()
            for packet in packets:
                if packet.size and packet.stream.type == "video" and packet.stream.name != "rawvideo":
                    last_frame_empty = not np.frombuffer(packet, np.uint8).any()
                if packet.size and not last_frame_empty:
                    end = max(end, packet_span(packet)[1])
        if not stated or (not last_frame_empty and end >= stated - _SHORTFALL_SECONDS):
            return
    raise VideoError(
        f"the file is cut short: it holds {max(end, 0):.1f} s of its {stated:.1f} s, and then zeros; copy it again"
    )


def mp4_index(path: Location) -> bytes:
    """An MP4 or QuickTime file's `moov` box; empty for other files."""
    with path.open("rb") as file:
        for name, start, end in _mp4_boxes(file):
            if name == b"moov":
                return _read(file, start, min(end - start, _MOST_INDEX_BYTES))
    return b""


def _mp4_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and end of each top-level box."""
    position = 0
    while len(box := _read(file, position, 16)) >= 8 and box[4:8] in _MP4_BOXES:
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8:  # 0 means "to the end of the file"
            return
        yield box[4:8], position, position + length
        position += length


def _matroska_size(file: BinaryIO) -> int:
    position = 0
    for element in (_MATROSKA_HEADER, _MATROSKA_SEGMENT):
        head = _read(file, position, 12)
        if head[:4] != element or len(head) < 12 or not head[4]:
            return 0
        width = 9 - head[4].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width]) & unknown
        if length == unknown:  # a live recording
            return 0
        position += 4 + width + length
    return position


def _riff_size(file: BinaryIO) -> int:
    position = 0
    while (chunk := _read(file, position, 8))[:4] == b"RIFF":
        if (length := int.from_bytes(chunk[4:], "little")) in (0, 0xFFFFFFFF):  # written to a pipe
            return 0
        position += 8 + length
    return position


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(min(position, 1 << 43))
    return file.read(count)
