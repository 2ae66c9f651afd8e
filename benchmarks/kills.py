"""Kill `avfeat extract` at random moments, resume it each time, and compare the store with a clean run's.

python -m benchmarks.kills FOLDER_OF_VIDEOS [--kills 50] [--features clip,whisper]
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import avfeat

# The command line, writing shards so often that kills land on writes too.
QUICK_FLUSH = [
    sys.executable,
    "-c",
    "import avfeat.store.writer as w, avfeat.cli as c; w.FLUSH_SECONDS = 0.05; c.main()",
]


def survivors(processes: Iterable[psutil.Process], seconds: float = 15) -> list[psutil.Process]:
    def alive(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline, left = time.monotonic() + seconds, list(processes)
    while (left := list(filter(alive, left))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


def interrupt(command: list[str], number: int, due: Callable[[], bool]) -> tuple[int, list[psutil.Process]]:
    """Send a signal once `due`. Returns the exit status and the processes left behind."""
    process = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    children: list[psutil.Process] = []
    while process.poll() is None and not due():
        time.sleep(0.005)
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    return process.wait(120), survivors(children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--features", default="clip,whisper")
    parser.add_argument("--within", type=float, default=6, help="seconds within which each kill comes")
    arguments, chance = parser.parse_args(), random.Random(0)
    avfeat.weights(arguments.features)
    with tempfile.TemporaryDirectory() as work:
        clean = avfeat.open_store(
            avfeat.extract(arguments.videos, Path(work, "clean"), features=arguments.features).path
        )
        kills = stores = 0
        while kills < arguments.kills:  # A store that is finished between kills is checked, and another begun.
            store, stores, status = Path(work, str(stores)), stores + 1, None
            while status not in (0, 3):
                moment = time.monotonic() + (chance.uniform(0, arguments.within) if kills < arguments.kills else np.inf)
                command = [
                    *QUICK_FLUSH,
                    "extract",
                    arguments.videos,
                    "-o",
                    str(store),
                    "--features",
                    arguments.features,
                ]
                status, left = interrupt(command, signal.SIGKILL, lambda moment=moment: time.monotonic() > moment)
                assert status in (0, 3, -signal.SIGKILL), status
                assert not left, left
                kills += status < 0
            resumed = avfeat.open_store(store)
            assert list(resumed) == list(clean)
            assert not avfeat.info(store, verify=True).problems
            worst = max(
                np.abs(rows - resumed[v].features[name]).max()
                for v in clean
                for name, rows in clean[v].features.items()
            )
            assert worst < 1e-4, worst
            print(f"{kills} kills: {len(clean)} videos in {len(resumed.shards)} shards, largest difference {worst:g}")


if __name__ == "__main__":
    main()
