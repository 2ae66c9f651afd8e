"""How the library reports to its caller: notes, progress and cancellation. Library code never prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from avfeat.console import Display
from avfeat.errors import Cancelled


class Observer:
    """Ignores everything. Subclass it and override what you need."""

    def note(self, message: str) -> None:
        """Something that the user should know, as a sentence."""

    def progress(self, task: str, done: float, total: float, detail: str) -> None:
        """`task` has done this much of `total`, which may be an estimate."""

    def finished(self, task: str) -> None:
        """`task` has ended, whether or not it succeeded."""

    def cancelled(self) -> bool:
        """Return True to stop the job at its next report of progress. Finished work is kept."""
        return False


class TerminalObserver(Observer):
    """The default: notes and progress on stderr."""

    def __init__(self) -> None:
        self._display = Display()

    def note(self, message: str) -> None:
        self._display.write(message)

    def progress(self, task: str, done: float, total: float, detail: str) -> None:
        self._display.update(task, done, total, detail)

    def finished(self, task: str) -> None:
        self._display.remove(task)


_DEFAULT = TerminalObserver()
_current: ContextVar[Observer] = ContextVar("observer", default=_DEFAULT)


@contextmanager
def observing(observer: Observer) -> Iterator[Observer]:
    """Send the reports of every avfeat call in this block, on this thread, to `observer`."""
    token = _current.set(observer)
    try:
        yield observer
    finally:
        _current.reset(token)


def note(message: str) -> None:
    _current.get().note(message)


class Progress:
    """One task's progress, as a context manager. `total` may be changed as the estimate improves."""

    def __init__(self, task: str, total: float) -> None:
        self.task, self.total = task, total
        self._observer = _current.get()

    def update(self, done: float, detail: str = "") -> None:
        """Raises `Cancelled` if the observer asks to stop."""
        if self._observer.cancelled():
            raise Cancelled(f"{self.task} was cancelled.")
        self._observer.progress(self.task, done, self.total, detail)

    def __enter__(self) -> Self:
        self.update(0)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._observer.finished(self.task)
