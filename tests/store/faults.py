"""Stopping a command, or running another, between any two of its writes to a store."""

import zlib
from contextlib import contextmanager

import pytest

from avfeat.storage.local import LocalStorage


class Killed(BaseException):
    pass


@contextmanager
def before_write(number, action):
    """Call `action` before the block's write with this number, from 0. Yields a list that is then no longer empty.

    If it raises `Killed`, so does every later write: a killed process cleans nothing up.
    """
    state = {"writes": 0, "inside": False, "killed": False}
    reached = []

    def wrap(write):
        def wrapped(*arguments):
            if state["inside"]:
                return write(*arguments)
            if state["killed"]:
                raise Killed
            state["inside"] = True
            try:
                state["writes"] += 1
                if state["writes"] == number + 1:
                    reached.append(True)
                    action()
                return write(*arguments)
            except Killed:
                state["killed"] = True
                raise
            finally:
                state["inside"] = False

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "put_if_absent", "delete"):
            patch.setattr(LocalStorage, name, wrap(getattr(LocalStorage, name)))
        yield reached


def kill():
    raise Killed


def traces(folder, *needles):
    """The files that hold any of these bytes, as they are or within a zlib stream."""
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        data = rest = path.read_bytes()
        while rest and path.suffix in (".segment", ".root"):
            stream = zlib.decompressobj()
            data, rest = data + stream.decompress(rest), stream.unused_data
        if any(needle in data or needle in bytes(path) for needle in needles):
            found.append(path)
    return found
