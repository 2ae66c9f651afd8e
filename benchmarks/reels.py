"""What choosing a reel adds to extracting and rendering: python -m benchmarks.reels VIDEO [--prompt TEXT]...

Each prompt makes one more reel from the features that the first left in the cache.
"""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

from avfeat.files import cache_dir
from benchmarks.measuring import measure

AVFEAT = [sys.executable, "-m", "avfeat"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--prompt", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "cache").mkdir()
        for kept in cache_dir().iterdir():  # Weights and converted networks are shared; features are not.
            if kept.name not in ("features", "stores"):
                (work / "cache" / kept.name).symlink_to(kept)
        env = os.environ | {"AVFEAT_CACHE": str(work / "cache")}

        def run(job: str, *words: object, **more_env: str) -> tuple[float, float]:
            before = cpu_seconds()
            seconds = measure([*AVFEAT, *words], env | more_env).seconds
            print(f"{job}: {seconds:.1f} s, {cpu_seconds() - before:.1f} core-seconds", flush=True)
            return seconds, cpu_seconds() - before

        reel = ["reel", arguments.video, "--seconds", arguments.seconds]
        extract = run(
            "extract", "extract", arguments.video, "--features", "clip", "-o", work / "s", AVFEAT_CACHE_GB="0"
        )
        first = run("first choice", *reel, "-o", work / "cuts.csv")
        render = run("render", "reel", work / "cuts.csv", "-o", work / "reel.mp4")
        run("the same choice again", *reel, "-o", work / "cuts.csv")
        for prompt in arguments.prompt:
            run(f"a choice for {prompt!r}", *reel, "--prompt", prompt, "-o", work / "cuts.csv")
        for number, clock in enumerate(["wall-clock", "CPU"]):
            ratio = (first[number] + render[number]) / (extract[number] + render[number])
            print(f"A first reel over extracting and rendering, in {clock} time: {ratio:.2f}")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
