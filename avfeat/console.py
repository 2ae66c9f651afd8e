"""Text for a terminal. Users' text is never read as markup or as terminal commands."""

import re
import sys
import time
from dataclasses import dataclass
from typing import Any

LOG_EVERY_SECONDS = 30


def printable(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], str(text))


def timecode(seconds: float, decimals: int = 0) -> str:
    """`M:SS` or `H:MM:SS`."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    tail = f"{rest:0{2 + bool(decimals) + decimals}.{decimals}f}"
    return f"{hours}:{minutes:02d}:{tail}" if hours else f"{minutes}:{tail}"


@dataclass
class _Task:
    started: float
    logged: float
    bar: Any = None  # its id among rich's tasks


class Display:
    """Lines and progress on stderr: a bar per task on a terminal, or a line every half minute in a log."""

    def __init__(self) -> None:
        self._tasks: dict[str, _Task] = {}
        self._bars: Any = None

    def write(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def update(self, name: str, done: float, total: float, detail: str) -> None:
        now = time.monotonic()
        task = self._tasks.setdefault(name, _Task(started=now, logged=now))
        if 0 < done < total:
            detail += f", {timecode((now - task.started) * (total - done) / done)} left"
        if sys.stderr.isatty():
            self._bars = self._bars or _start_bars()
            if task.bar is None:
                task.bar = self._bars.add_task(printable(name), detail="")
            self._bars.update(task.bar, completed=done, total=total, detail=printable(detail))
        elif now - task.logged > LOG_EVERY_SECONDS:
            task.logged = now
            self.write(f"{name}: {detail}")

    def remove(self, name: str) -> None:
        task = self._tasks.pop(name, None)
        if task and task.bar is not None:
            self._bars.remove_task(task.bar)
        if self._bars and not self._tasks:
            self._bars.stop()
            self._bars = None


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=16),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bars.start()
    return bars
