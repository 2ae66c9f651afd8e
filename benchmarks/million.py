"""What opening, describing and adding to a store cost at a million videos, beside a store of one.

python -m benchmarks.million WORK [--videos 1000000] [--compact]

The store is written as `extract` writes it, 50 videos to a shard and with ids in random order, but its features are
generated and narrow, and the networks are the tests' toys. It is kept in WORK, and a later run goes on with it.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

import avfeat
from avfeat.store import Entry, Source, Video
from avfeat.store.writer import Writer
from tests.helpers import write_toys, write_video

CLIPS, VIDEOS_PER_SHARD, TURNS = 15, 50, 5
AVFEAT = [sys.executable, "-m", "avfeat"]
OPEN = "import avfeat, sys; store = avfeat.open_store(sys.argv[1]); len(store); store['tiny.mp4']"


def generate(path: Path, count: int) -> None:
    store = avfeat.open_store(path)
    features = {name: np.ones((CLIPS, spec.width), np.float32) for name, spec in store.specs.items()}
    times, damaged = 2.0 * (np.arange(CLIPS)[:, None] + [0, 1]), np.zeros(CLIPS, bool)
    with Writer(path, store.specs) as writer:
        for number in range(len(store), count):
            digest = hashlib.sha256(str(number).encode()).hexdigest()
            name = f"camera-{digest[-3:]}/{number:08d}.mp4"
            source = Source(f"/mnt/archive/{name}", int(digest[:7], 16), time.time_ns(), digest)
            entry = Entry(name, source, "", store.revision + 1, 2.0 * CLIPS, True, CLIPS)
            writer.add(Video(entry, times, features, damaged))
            if number % VIDEOS_PER_SHARD == 0:
                writer.flush()


def run(*command: object) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak megabytes of the largest process."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        assert status == 0, output.read()
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--videos", type=int, default=1_000_000)
    parser.add_argument("--compact", action="store_true", help="then remove a video, and compact the large store")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    os.environ["AVFEAT_CACHE"], os.environ["AVFEAT_CACHE_GB"] = str(work / "cache"), "0"
    toys, tiny, small, large = write_toys(work / "toys"), work / "tiny.mp4", work / "small", work / "large"
    if not tiny.exists():
        run(*AVFEAT, "weights", toys)
        write_video(tiny, 1, 5)
    for store in (small, large):
        run(*AVFEAT, "extract", tiny, "-o", store, "--features", toys)
    if len(avfeat.open_store(large)) < arguments.videos:
        generate(large, arguments.videos)

    def new_video() -> Path:
        name = uuid.uuid4().hex
        (file := work / f"{name}.mp4").write_bytes(tiny.read_bytes() + (40).to_bytes(4) + b"free" + name.encode())
        return file

    jobs = {
        "Open it and read one video": lambda store: run(sys.executable, "-c", OPEN, store),
        "`info`": lambda store: run(*AVFEAT, "info", store),
        "`extract` one more video": lambda store: run(*AVFEAT, "extract", new_video(), "-o", store, "--features", toys),
    }
    print("| Job | Store | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|")
    for job, measure in jobs.items():
        turns = np.array([[measure(store) for store in (small, large)] for _ in range(TURNS)])
        for store, (seconds, cpu, megabytes) in zip((small, large), np.median(turns, axis=0), strict=True):
            print(f"| {job} | {store.name} | {seconds:.2f} | {cpu:.2f} | {megabytes:.0f} |", flush=True)
    if arguments.compact:
        victim = next(video for video in avfeat.open_store(large) if video.startswith("camera"))
        for words in (("remove", large, victim, "--yes"), ("compact", large)):
            print("| `store {}` | large | {:.2f} | {:.2f} | {:.0f} |".format(words[0], *run(*AVFEAT, "store", *words)))
    store, index = avfeat.open_store(large), sum(file.stat().st_size for file in (large / "index").iterdir())
    print(f"{len(store):,} videos in {len(store.shards):,} shards; ", end="")
    print(f"the index is {index / 1e6:.0f} MB in {len(store.root.segments)} segments")


if __name__ == "__main__":
    main()
