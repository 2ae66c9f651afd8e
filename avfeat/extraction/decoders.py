"""The decoder processes, seen from the main one. A process that crashes or hangs costs one video."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from avfeat.extraction.messages import Beat, Decoded, Failed, Message, Piece, Request

HANG_SECONDS = 120.0
COMMAND = [sys.executable, "-P", "-m", "avfeat.extraction.decoding"]


class Room:
    """A budget of bytes. When it is spent, decoders wait for the networks."""

    def __init__(self, size: int) -> None:
        self._free, self._changed = size, threading.Condition()

    def take(self, size: int, timeout: float) -> bool:
        with self._changed:
            granted = self._changed.wait_for(lambda: self._free > 0, timeout)
            self._free -= size * granted
            return granted

    def give(self, size: int) -> None:
        with self._changed:
            self._free += size
            self._changed.notify_all()


class Decoder:
    """One process, and the thread that listens to it.

    A plain subprocess, not multiprocessing, which would run a caller's script again unless it had a main guard.
    """

    def __init__(self, deliver: Callable[[int, Message], None], room: Room) -> None:
        self._deliver, self._room = deliver, room
        self._requests: queue.SimpleQueue[tuple[int, Request] | None] = queue.SimpleQueue()
        self._silent: float | None = None  # seconds spent waiting for the next message
        self._hung = self._closed = False
        self._process = self._spawn()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def start(self, number: int, request: Request) -> None:
        self._requests.put((number, request))

    def watch(self, seconds: float) -> None:
        """Count time as silence. The caller counts, so that time spent suspended is not held against a video."""
        if (silent := self._silent) is not None:
            self._silent = silent + seconds
            if silent > HANG_SECONDS:
                self._hung = True
                self._process.kill()

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(psutil.Process(self._process.pid).cpu_times()[:2])
        return 0.0

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)
        while self._thread.is_alive():
            self._process.kill()
            self._thread.join(0.05)
        self._reap()

    def _spawn(self) -> subprocess.Popen[bytes]:
        single = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        env = os.environ | single | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a session of its own, Ctrl-C reaches only the parent; the process ends when its stdin closes.
        process = subprocess.Popen(
            COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
        )
        if sys.platform == "linux" and process.stdout:
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
        return process

    def _reap(self) -> int:
        self._process.kill()
        with suppress(OSError), self._process:
            pass
        return self._process.wait()

    def _listen(self) -> None:
        while (item := self._requests.get()) and not self._closed:
            number, request = item
            if self._process.poll() is not None:
                self._reap()
                self._process = self._spawn()
            try:
                self._relay(number, request)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._silent, status = None, self._reap()
                cause = f"hung for {HANG_SECONDS:g} s" if self._hung else f"crashed (status {status})"
                self._hung = False
                self._deliver(number, Failed(f"the decoder {cause}"))

    def _relay(self, number: int, request: Request) -> None:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        message: Message = Beat(0, 0)
        while not isinstance(message, Decoded | Failed):
            self._silent = 0.0
            message = pickle.load(self._process.stdout)
            self._silent = None
            while isinstance(message, Piece) and not self._room.take(message.data.nbytes, timeout=0.1):
                if self._closed:
                    return
            self._deliver(number, message)
