"""How much of a prompt's reel matches the prompt.

    python -m benchmarks.reel_prompts VIDEOS... [--part tuning] [--seconds 15] [--features NAME] [--cuts]

VIDEOS are those that reel_prompts.toml describes. Settings were chosen with `--part tuning`. A label was made from the
middle of a 2 s clip, so where a shot boundary lies between that and the next clip's middle, the label ends there.
"""

import argparse
import math
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import avfeat


def at_shot_boundary(seconds: float, boundaries: np.ndarray) -> float:
    near = boundaries[np.abs(boundaries - seconds) < 1]
    return float(near[np.abs(near - seconds).argmin()]) if len(near) else seconds


def matching_seconds(cut: avfeat.Cut, places: list[str], boundaries: dict[str, np.ndarray]) -> float:
    seconds = 0.0
    for name, *spans in map(str.split, places):
        if name in cut.video:
            for start, end in [map(float, span.split("-")) for span in spans] or [(0, math.inf)]:
                start, end = (at_shot_boundary(edge, boundaries[cut.video]) for edge in (start, end))
                seconds += max(min(cut.end, end) - max(cut.start, start), 0)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--part", choices=["tuning", "reported"], default="reported")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--features", help="another picture model")
    parser.add_argument("--cuts", action="store_true", help="list every cut")
    arguments = parser.parse_args()
    part = slice(0 if arguments.part == "tuning" else 1, None, 2)
    present = list(tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))[arguments.part].items())
    absent = tomllib.loads(Path(__file__).with_name("finding.toml").read_text("utf-8"))["absent"][part]
    with tempfile.TemporaryDirectory() as folder, avfeat.observing(avfeat.Observer()):
        with avfeat.Extractor(features="shots") as extractor:
            boundaries = {video.id: video.tracks["shots"].times[:, 0] for video in extractor.videos(arguments.videos)}
        options = {"seconds": arguments.seconds, "features": arguments.features}
        reels = {
            prompt: avfeat.reel(arguments.videos, Path(folder, "cuts.csv"), prompt=prompt, **options)
            for prompt in [*dict(present), *absent]
        }
    lengths, matching = [], []
    for prompt, places in present:
        cuts = reels[prompt].cuts
        if cuts:
            lengths.append(reels[prompt].seconds)
            matching.append(sum(matching_seconds(cut, places, boundaries) for cut in cuts))
        if arguments.cuts:
            print(prompt)
            for cut in cuts:
                share = matching_seconds(cut, places, boundaries) / cut.seconds
                print(f"    {cut.video} {cut.start:.1f} to {cut.end:.1f} s, score {cut.score:.2f}: {share:.0%}")
    print(f"Present subjects: {len(lengths)} of {len(present)} give a reel, {sum(lengths):.0f} s in all")
    print(f"  {sum(matching) / sum(lengths):.1%} of that matches; {np.mean(np.divide(matching, lengths)):.1%} per reel")
    print(f"Absent subjects: {sum(not reels[prompt].cuts for prompt in absent)} of {len(absent)} give no reel")


if __name__ == "__main__":
    main()
