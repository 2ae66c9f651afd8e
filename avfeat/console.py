"""Notes and progress, on stderr. Users' text is never read as markup or as terminal commands."""

import re
import sys
import time
from types import TracebackType
from typing import Self

LOG_EVERY_SECONDS = 30


def printable(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], str(text))


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def timecode(seconds: float, decimals: int = 0) -> str:
    """`M:SS` or `H:MM:SS`."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    tail = f"{rest:0{2 + bool(decimals) + decimals}.{decimals}f}"
    return f"{hours}:{minutes:02d}:{tail}" if hours else f"{minutes}:{tail}"


class Progress:
    """A bar on a terminal; a line every half minute in a log."""

    def __init__(self, title: str, total: float) -> None:
        self.title, self.total = title, total
        self.started = self._logged = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=16),
                progress.TextColumn("{task.fields[detail]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(printable(title), total=total, detail="")

    def update(self, done: float, detail: str = "") -> None:
        now = time.monotonic()
        if 0 < done < self.total:
            detail += f", {timecode((now - self.started) * (self.total - done) / done)} left"
        if self._bar:
            self._bar.update(self._task, completed=done, total=self.total, detail=printable(detail))
        elif now - self._logged > LOG_EVERY_SECONDS:
            self._logged = now
            note(f"{self.title}: {detail}")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()
