"""Errors that users can act on. Each message says what is wrong, in which file, and what to do."""

from collections.abc import Iterable


class AvfeatError(Exception):
    """The job cannot be done as asked."""


class UsageError(AvfeatError):
    """The arguments are wrong, whatever the files hold."""


class VideoError(AvfeatError):
    """One video cannot be read. A run records it and goes on."""


class Cancelled(AvfeatError):
    """The caller's observer asked to stop."""


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names, and count the rest."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Such as "1 video" or "2,000 videos"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def choose(kind: str, value: str, allowed: Iterable[str]) -> str:
    """Return `value` if it is allowed."""
    names = list(allowed)
    if value not in names:
        raise UsageError(f"Unknown {kind} {value!r}. Choose from: {some(names, 30)}.")
    return value
