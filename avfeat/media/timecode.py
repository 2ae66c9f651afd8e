"""SMPTE timecode: labels for frames, and the label that a camera gave its first one."""

import re
import struct
from dataclasses import dataclass, replace
from fractions import Fraction

from avfeat.media.footage import Footage
from avfeat.media.integrity import mp4_index
from avfeat.storage import Location

_LABEL = re.compile(r"(\d{1,2}):([0-5]\d):([0-5]\d)([:;.,])(\d{1,3})")
# QuickTime's description of a timecode track, up to its time scale and its frames' duration.
_TIMECODE_TRACK = re.compile(rb"tmcd\0{6}\0\x01.{8}(.{8})", re.DOTALL)


@dataclass(frozen=True)
class Timecode:
    frames: int  # since midnight
    base: int  # labels per second: 30 for 29.97 fps
    drop: bool = False  # drop-frame: the first labels of each minute are skipped, except every tenth minute

    @classmethod
    def parse(cls, label: str, base: int) -> "Timecode | None":
        if not (match := _LABEL.fullmatch(label.strip())) or base < 1:
            return None
        hours, minutes, seconds, frames = (int(match[group]) for group in (1, 2, 3, 5))
        start = cls(0, base, drop=match[4] != ":" and base % 30 == 0)
        minutes += 60 * hours
        return start + ((60 * minutes + seconds) * base + frames - start._skipped * (minutes - minutes // 10))

    @property
    def _skipped(self) -> int:
        return self.base // 15 if self.drop else 0

    def __add__(self, frames: int) -> "Timecode":
        return replace(self, frames=self.frames + frames)

    def at_base(self, base: int) -> "Timecode":
        """The same instant, counted at another rate."""
        return Timecode(round(self.frames * base / self.base), base, drop=self.drop and base % 30 == 0)

    def __str__(self) -> str:
        tens, rest = divmod(self.frames, 600 * self.base - 9 * self._skipped)
        short_minutes = 9 * tens + max(rest - self._skipped, 0) // (60 * self.base - self._skipped)
        seconds, frames = divmod(self.frames + self._skipped * short_minutes, self.base)
        separator = ";" if self.drop else ":"
        return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{frames:02}"


def base_of(rate: Fraction) -> int:
    return max(round(rate), 1)


def start_timecode(footage: Footage) -> Timecode | None:
    """The first frame's timecode, counted at the picture's own rate; None if the camera recorded none."""
    container = footage.video.container
    tags = [footage.video.stream.metadata, container.metadata, *(stream.metadata for stream in container.streams)]
    label = next((tag[key] for tag in tags for key in ("timecode", "TIMECODE") if key in tag), "")
    if not label:
        return None
    base = base_of(footage.rate)
    timecode = Timecode.parse(label, _track_base(footage.path) or base)
    return timecode.at_base(base) if timecode else None


def _track_base(path: Location) -> int | None:
    """A timecode track may count more slowly than the picture, and PyAV does not give its rate."""
    if match := _TIMECODE_TRACK.search(mp4_index(path)):
        scale, duration = struct.unpack(">II", match[1])
        return round(scale / duration) if duration else None
    return None
