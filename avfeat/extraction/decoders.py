"""The decoder processes, seen from the main one. A process that crashes or hangs costs one video."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import psutil

from avfeat.extraction import channel
from avfeat.extraction.messages import Decoded, DecodeFailed, Message, Request

HANG_SECONDS = 120.0
COMMAND = [sys.executable, "-P", "-m", "avfeat.extraction.decoding"]

Deliver = Callable[[Message], None]


class Decoder(Protocol):
    """Reads one video at a time."""

    def start(self, request: Request, deliver: Deliver) -> None:
        """Return at once, and call `deliver` from another thread. It blocks while the networks are behind."""

    def watch(self, seconds: float) -> None:
        """This much time has passed. The caller counts, so that time spent suspended is not held against a video."""

    def cpu_seconds(self) -> float: ...

    def close(self) -> None: ...


class Watchdog:
    """Counts how long a decoder has kept its listener waiting."""

    def __init__(self) -> None:
        self._seconds: float | None = None  # None unless a message is awaited

    def start(self) -> None:
        self._seconds = 0.0

    def stop(self) -> None:
        self._seconds = None

    def has_hung(self, seconds: float) -> bool:
        """`seconds` have passed since this was last asked."""
        waited = self._seconds
        if waited is None:
            return False
        self._seconds = waited + seconds
        return waited > HANG_SECONDS


class DecoderProcess:
    """One process, and the thread that listens to it.

    A plain subprocess, not multiprocessing, which would run a caller's script again unless it had a main guard.
    """

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[Request, Deliver] | None] = queue.SimpleQueue()
        self._watchdog = Watchdog()
        self._hung = self._closed = False
        self._process = spawn(COMMAND)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def start(self, request: Request, deliver: Deliver) -> None:
        self._requests.put((request, deliver))

    def watch(self, seconds: float) -> None:
        if self._watchdog.has_hung(seconds):
            self._hung = True
            self._process.kill()

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            times = psutil.Process(self._process.pid).cpu_times()
            return times.user + times.system
        return 0.0

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)
        while self._thread.is_alive():
            self._process.kill()
            self._thread.join(0.05)
        self._reap()

    def _reap(self) -> int:
        self._process.kill()
        with suppress(OSError), self._process:  # closes its pipes
            pass
        return self._process.wait()

    def _listen(self) -> None:
        while (item := self._requests.get()) and not self._closed:
            request, deliver = item
            if self._process.poll() is not None:
                self._reap()
                self._process = spawn(COMMAND)
            try:
                self._relay(request, deliver)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._watchdog.stop()
                status = self._reap()
                cause = f"hung for {HANG_SECONDS:g} s" if self._hung else f"crashed (status {status})"
                self._hung = False
                deliver(DecodeFailed(f"the decoder {cause}"))

    def _relay(self, request: Request, deliver: Deliver) -> None:
        assert self._process.stdin and self._process.stdout
        channel.send(self._process.stdin, request)
        while True:
            self._watchdog.start()
            message = channel.receive(self._process.stdout)
            self._watchdog.stop()
            deliver(message)
            if isinstance(message, Decoded | DecodeFailed):
                return


def spawn(command: list[str]) -> subprocess.Popen[bytes]:
    """Start a process that calls `decoding.connect_to_parent`."""
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    env = os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    # In a session of its own, Ctrl-C reaches only the parent; the process ends when its stdin closes.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True)
    if sys.platform == "linux" and process.stdout:
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
    return process


class ByteBudget:
    """Limits the decoded data that waits in memory. When it is spent, decoders wait for the networks."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._lifted = False
        self._changed = threading.Condition()

    def take(self, size: int) -> None:
        """Wait until some of the budget is free. One taker may overdraw it, so no input is too large to pass."""
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0 or self._lifted)
            self._free -= size

    def give_back(self, size: int) -> None:
        with self._changed:
            self._free += size
            self._changed.notify_all()

    def lift(self) -> None:
        """Let every taker through, so that their threads can end."""
        with self._changed:
            self._lifted = True
            self._changed.notify_all()
