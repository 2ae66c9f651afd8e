"""Extract from a bucket to a bucket through outages, beside the same commands on a local disk.

python -m benchmarks.bucket FOLDER_OF_VIDEOS [--features clip,whisper] [--modes shards,ray] [--kill]

The bucket is moto's, on loopback and on the same cores. One request in 20 gets a 503, and the answers to one download
and one commit are lost. With --kill, a shard's run is killed and run again, and a Ray worker is killed.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import avfeat
from avfeat.extraction.inputs import find_videos
from tests.s3 import Server, serving

MODES = {"one run": [[]], "shards": [["--shard", "0/2"], ["--shard", "1/2"]], "ray": [["--ray", "local"]]}


def start_outages(server: Server) -> None:
    requests, lost = itertools.count(1), {("PUT", True), ("GET", False)}

    def fault(method: str, path: str) -> str | None:
        kind = method, path.endswith(".root")
        if kind in lost and (kind[1] or path.startswith("/bucket/in/")):
            lost.discard(kind)
            return "timeout"
        return "503" if next(requests) % 20 == 0 else None

    server.fault = fault


def extract(commands: list[list[str]], due: Callable[[], bool] | None = None) -> float:
    """Run the commands at once, and return the seconds. Once `due`, kill the first one's Ray worker, or else it."""
    started = time.perf_counter()
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands
    ]
    if due:
        while not due():
            assert processes[0].poll() is None, "it ended before the kill"
            time.sleep(0.05)
        if "--ray" in commands[0]:
            next(child for child in psutil.Process(processes[0].pid).children(True) if is_worker(child)).kill()
        else:
            processes[0].kill()
            processes[0].wait()
            processes[0] = subprocess.Popen(commands[0], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert [process.wait() for process in processes] == [0] * len(commands)
    return time.perf_counter() - started


def is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.cmdline()[0].startswith("ray::") and bool(process.children())
    return False


def difference(store: str, other: str) -> float:
    mine, theirs = avfeat.open_store(store), avfeat.open_store(other)
    assert list(mine) == list(theirs)
    return max(
        np.abs(rows - theirs[v.id].features[name]).max() for v in mine.values() for name, rows in v.features.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos")
    parser.add_argument("--features", default="clip,whisper")
    parser.add_argument("--modes", default="shards,ray", help=f"of: {', '.join(MODES)}")
    parser.add_argument("--kill", action="store_true")
    arguments = parser.parse_args()
    avfeat.weights(arguments.features)
    with tempfile.TemporaryDirectory() as work, serving() as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(server.environment(Path(work)), AVFEAT_CACHE_GB="0")
        client, files = server.client(), find_videos([arguments.videos])
        client.create_bucket(Bucket="bucket")
        for video, file in files.items():
            client.put_object(Bucket="bucket", Key=f"in/{video}", Body=file.read_bytes())

        def commands(mode: str, inputs: str, store: str) -> list[list[str]]:
            command = [sys.executable, "-m", "avfeat", "extract", inputs, "-o", store, "--features", arguments.features]
            return [[*command, *options] for options in MODES[mode]]

        def halfway() -> bool:
            fetched = {path for method, path in server.requests if method == "GET" and path.startswith("/bucket/in/")}
            return len(fetched) > len(files) / 2

        print("| Mode | Local | Bucket | Speed | 503s | Timeouts | Largest difference |\n|---|---|---|---|---|---|---|")
        for number, mode in enumerate(arguments.modes.split(",")):
            local, remote = f"{work}/{number}", f"s3://bucket/{number}"
            on_disk = extract(commands(mode, arguments.videos, local))
            server.requests, server.faults = [], []
            start_outages(server)
            in_bucket = extract(commands(mode, "s3://bucket/in", remote), halfway if arguments.kill else None)
            server.fault = lambda method, path: None
            print(
                f"| {mode} | {on_disk:.1f} s | {in_bucket:.1f} s | {on_disk / in_bucket:.0%} "
                f"| {server.faults.count('503')} | {server.faults.count('timeout')} "
                f"| {difference(remote, f'{work}/0'):.1g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
