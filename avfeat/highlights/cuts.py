"""A cut, and opening the footage that it comes from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Self

from avfeat.errors import AvfeatError, VideoError
from avfeat.media.footage import Footage
from avfeat.search.results import Moment
from avfeat.storage import Location, locate
from avfeat.store import Source
from avfeat.store.sources import check_source

_MOST_OPEN = 4
_PAST_THE_END_SECONDS = 0.5  # A typed time may be rounded up.


@dataclass(frozen=True)
class Cut:
    """A span of one file, in seconds on extraction's clock."""

    video: str
    source: str
    start: float
    end: float
    score: float = 0.0
    query: str = ""  # what it matches
    text: str = ""  # the words that matched, if the query asked for words
    audio_track: int | None = None  # from 1; None mixes the tracks as extraction does
    fingerprint: Source | None = field(default=None, repr=False)  # the file as it was when the cut was chosen

    @classmethod
    def of(cls, moment: Moment) -> "Cut":
        if not moment.source:
            raise AvfeatError(f"{moment.video} has no file. A reel needs videos, not imported features.")
        return cls(moment.video, moment.source, moment.start, moment.end, moment.score, moment.query, moment.text)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def frames(self, rate: Fraction) -> int:
        """Its length at this frame rate."""
        return max(round(self.seconds * rate), 1)


def joined(cuts: Iterable[Cut]) -> list[Cut]:
    """The cuts by video and time, with those that touch made one."""
    result: list[Cut] = []
    for cut in sorted(cuts, key=lambda cut: (cut.video, cut.start)):
        if result and result[-1].video == cut.video and cut.start < result[-1].end + 0.002:
            last = result.pop()
            cut = replace(max(last, cut, key=lambda each: each.score), start=last.start, end=max(last.end, cut.end))
        result.append(cut)
    return result


class Sources:
    """Opens cuts' files. Each is checked against its fingerprint once, and the last few stay open."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._checked: dict[Source, Location] = {}
        self._open: dict[tuple[str, int | None], Footage] = {}  # the most recently used last

    def open(self, cut: Cut) -> Footage:
        """Raises VideoError if the file is missing, changed or unreadable."""
        if cut.fingerprint and cut.fingerprint not in self._checked:
            self._checked[cut.fingerprint] = check_source(cut.fingerprint)
        key = cut.source, cut.audio_track
        footage = self._open.pop(key, None) or Footage(locate(cut.source), self._threads, cut.audio_track)
        self._open[key] = footage
        if len(self._open) > _MOST_OPEN:
            self._open.pop(next(iter(self._open))).close()
        return footage

    def checked(self, cuts: Sequence[Cut]) -> list[Cut]:
        """Cuts that a user gave. One that runs past its file's end would render as a frozen frame, so it is refused."""
        ends: dict[str, float] = {}
        for cut in sorted(cuts, key=lambda cut: (cut.source, -cut.end)):
            if not 0 <= cut.start < cut.end:
                raise AvfeatError(f"A cut of {cut.source} runs from {cut.start:g} to {cut.end:g} s. Fix its times.")
            try:
                footage = self.open(cut)
            except VideoError as error:
                raise AvfeatError(f"{str(error).rstrip('.')}.") from error
            if cut.source not in ends:
                ends[cut.source] = footage.length(cut.end)
            length = ends[cut.source]
            if cut.start >= length or cut.end > length + _PAST_THE_END_SECONDS:
                raise AvfeatError(f"A cut ends at {cut.end:g} s, but {cut.source} lasts {length:.1f} s.")
        return [replace(cut, end=min(cut.end, ends[cut.source])) for cut in cuts]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._open:
            self._open.popitem()[1].close()
