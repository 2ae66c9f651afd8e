"""The frame in the middle of a short last clip, whose time is known only once the video has ended."""

from collections.abc import Callable

from avfeat.extraction.messages import Request
from avfeat.media.clock import INSTANT
from avfeat.media.reader import Picture, Reader

_HEADER_ERROR_SECONDS = 0.1  # Most headers state the length at least this well.


class LastMiddle:
    """Keeps the frames around the time that the header implies. If the header is wrong, it reads the file again."""

    def __init__(self, request: Request, stated_seconds: float, open_reader: Callable[[], Reader]) -> None:
        self.last: Picture | None = None
        self._open_reader = open_reader
        self._resizes = [rule.resize for rule in request.rules.values() if rule.rule == "midpoint"]
        self._kept: list[tuple[Picture, float]] = []  # each with the time until which it is shown
        self._windows: list[tuple[float, float]] = []
        if self._resizes:
            for clip in request.clock.overlapping(stated_seconds - _HEADER_ERROR_SECONDS, stated_seconds):
                start, end = request.clock.span(clip)
                if (start + end) / 2 > stated_seconds - _HEADER_ERROR_SECONDS:
                    guess = (start + stated_seconds) / 2
                    self._windows.append((guess - _HEADER_ERROR_SECONDS / 2, guess + _HEADER_ERROR_SECONDS / 2))

    def wants(self, start: float, end: float) -> bool:
        return any(start < high and end > low for low, high in self._windows)

    def show(self, picture: Picture, until: float) -> None:
        if self.wants(picture.seconds, until):
            self._kept.append((picture, until))

    def picture_at(self, seconds: float) -> Picture:
        """The last frame before `seconds`."""
        seconds -= INSTANT
        if self.last and self.last.seconds < seconds:
            return self.last
        if self.wants(seconds, seconds):
            for picture, until in self._kept:
                if seconds <= until:
                    return picture
        with self._open_reader() as reader:
            found = None
            for event in reader.read(lambda start, end: start < seconds <= end, rates=()):
                if isinstance(event, Picture):
                    if found and event.seconds >= seconds:
                        break
                    found = event
            assert found
            pixels = {resize: found.pixels(resize) for resize in self._resizes}
            return Picture(found.seconds, pixels.__getitem__)
