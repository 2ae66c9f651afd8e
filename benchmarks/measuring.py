"""Timing a whole process, with the memory and open files of all that it starts."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float  # resident, summed over processes
    open_files: int
    output: str


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Measured:
    started, peak, files = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output, env=env)
        root = psutil.Process(process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
                break
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
                files = max(files, sum(each.num_fds() for each in family))
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{command} ended with status {process.returncode}:\n{text[-2000:]}")
    return Measured(seconds, peak / 1e9, files, text)
