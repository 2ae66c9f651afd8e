"""How long a query takes: python -m benchmarks.finding_speed CLIP_STORE WORK --videos 1000

The archive's one-minute videos are made of CLIP_STORE's clips, with noise added. It is kept in WORK for the next run.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import avfeat
from avfeat.store import Entry, Source, Video, writer
from benchmarks.measuring import measure

CLIPS, NOISE, VIDEOS_PER_SHARD = 30, 0.1, 500
PROMPTS = ("a dog", "a man playing the guitar on a stage", "a submarine")


def generate(source: Path, path: Path, count: int) -> None:
    real = avfeat.open_store(source)
    clips = np.concatenate([video.features["clip"] for video in real.values()])
    random, specs = np.random.default_rng(0), {"clip": real.specs["clip"]}
    noise = NOISE * random.standard_normal((10_000, clips.shape[1]), np.float32)
    times, damaged = 2.0 * (np.arange(CLIPS)[:, None] + [0, 1]), np.zeros(CLIPS, bool)
    writer.claim(path, specs, {}, False)
    with writer.Writer(path, specs) as shards:
        for number in range(len(avfeat.open_store(path)), count):
            start = random.integers(len(clips) - CLIPS)
            rows = clips[start : start + CLIPS] + noise[random.integers(len(noise), size=CLIPS)]
            entry = Entry(f"{number:07d}.mp4", Source("", number, 0, f"{number:064x}"), "", 1, 60.0, True, CLIPS)
            shards.add(Video(entry, times, {"clip": rows}, damaged))
            if (number + 1) % VIDEOS_PER_SHARD == 0:
                shards.flush()


def time_commands(path: Path) -> None:
    for number, prompt in enumerate(("a cake", *PROMPTS)):
        took = measure([sys.executable, "-m", "avfeat", "find", path, "--prompt", prompt])
        kind = "later" if number else "first"
        print(f"{kind} query, {prompt!r}: {took.seconds:.2f} s, {took.peak_gb:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--videos", type=int, default=1000)
    arguments = parser.parse_args()
    path = arguments.work / str(arguments.videos)
    generate(arguments.store, path, arguments.videos)
    time_commands(path)


if __name__ == "__main__":
    main()
