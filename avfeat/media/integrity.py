"""Telling a download that was cut short from a whole file, by the sizes that its container declares."""

from pathlib import Path
from typing import BinaryIO

from avfeat.errors import VideoError

_MP4_BOXES = {b"ftyp", b"styp", b"moov", b"mdat", b"moof", b"sidx", b"free", b"skip", b"wide", b"uuid"}
_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def check_whole(path: Path) -> None:
    """A stream that declares no size passes, and is read as far as it goes."""
    size = path.stat().st_size
    if not size:
        raise VideoError("the file is empty")
    with path.open("rb") as file:
        head = file.read(12)
        if head[4:8] in _MP4_BOXES:
            declared = _mp4_size(file)
        elif head[:4] == _MATROSKA_HEADER:
            declared = _matroska_size(file)
        elif head[:4] == b"RIFF":
            declared = _riff_size(file)
        else:
            return
    if declared > size:
        raise cut_short(size, declared)


def cut_short(size: int, declared: int) -> VideoError:
    return VideoError(f"the file is cut short: it has {size:,} bytes and declares {declared:,}; copy it again")


def _mp4_size(file: BinaryIO) -> int:
    position = 0
    while len(box := _read(file, position, 16)) >= 8 and box[4:8] in _MP4_BOXES:
        length = int.from_bytes(box[:4])
        length = int.from_bytes(box[8:]) if length == 1 else length
        if length < 8:  # 0 means "to the end of the file"
            break
        position += length
    return position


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
