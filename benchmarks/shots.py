"""Shot boundaries against PySceneDetect: F1 and speed.

    pip install scenedetect
    python -m benchmarks.shots FOLDER [--also VIDEO]...

FOLDER holds videos and boundaries.csv (video, first_frame, last_frame). avfeat's thresholds were chosen on the first
half of each video, so the second halves are the ones to report.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import avfeat
from avfeat.media.probe import frame_times
from benchmarks.measuring import measure

TOLERANCE_FRAMES = 2
# Its defaults, but for the shortest scene: at 15 frames it misses this set's fast cutting.
PYSCENEDETECT = """
import json, sys, time
from scenedetect import ContentDetector, detect
started = time.perf_counter()
scenes = [detect(path, ContentDetector(min_scene_len=4)) for path in sys.argv[1:]]
print(json.dumps([time.perf_counter() - started, [[start.frame_num for start, _ in video[1:]] for video in scenes]]))
"""


def matches(found: list[int], truth: list[tuple[int, int]]) -> list[tuple[int, str]]:
    """(frame, "hit" | "missed" | "false"). A transition takes at most one boundary, and the shortest choose first."""
    left, outcomes = list(found), []
    for first, last in sorted(truth, key=lambda span: span[1] - span[0]):
        near = [frame for frame in left if first - TOLERANCE_FRAMES <= frame <= last + TOLERANCE_FRAMES]
        if near:
            left.remove(min(near, key=lambda frame: abs(frame - (first + last) / 2)))
        outcomes.append((first, "hit" if near else "missed"))
    return outcomes + [(frame, "false") for frame in left]


def f1(outcomes: list[str]) -> str:
    hits, missed, false = (outcomes.count(kind) for kind in ("hit", "missed", "false"))
    return f"{2 * hits / (2 * hits + missed + false):.3f} ({hits} of {hits + missed}, {false} false)"


def run_both(videos: list[Path], repeats: int) -> tuple[dict[str, list[list[int]]], dict[str, float]]:
    """Each tool's boundaries for each video, as frame numbers; and its best times, with and without its start-up."""
    seconds = defaultdict(list)
    with avfeat.Extractor(features="shots") as extractor, avfeat.observing(avfeat.Observer()):
        starts = {video.source: video.tracks["shots"].times[1:, 0] for video in extractor.videos(videos)}
        for _ in range(repeats):
            theirs = measure([sys.executable, "-c", PYSCENEDETECT, *videos])
            inner_seconds, their_frames = json.loads(theirs.output.splitlines()[-1])
            with tempfile.TemporaryDirectory() as folder:
                ours = measure(
                    [sys.executable, "-m", "avfeat", "extract", *videos, "-o", folder, "--features", "shots"]
                )
            started = time.perf_counter()
            list(extractor.videos(videos))
            seconds["ours, started"].append(time.perf_counter() - started)
            seconds["theirs, started"].append(inner_seconds)
            seconds["ours, whole process"].append(ours.seconds)
            seconds["theirs, whole process"].append(theirs.seconds)
    our_frames = [np.searchsorted(_times(path), starts[str(path)] - 1e-4).tolist() for path in videos]
    return {"PySceneDetect": their_frames, "avfeat": our_frames}, {name: min(times) for name, times in seconds.items()}


def _times(path: Path) -> np.ndarray:
    times = frame_times(path)
    return times - times[0]


def print_speed(name: str, seconds: dict[str, float]) -> None:
    for way in ("whole process", "started"):
        theirs, ours = seconds[f"theirs, {way}"], seconds[f"ours, {way}"]
        print(f"{name}, {way}: PySceneDetect {theirs:.2f} s, avfeat {ours:.2f} s, {theirs / ours:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--also", type=Path, action="append", default=[], help="another video, only to be timed")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["AVFEAT_CACHE_GB"] = "0"  # Nothing is reused between repeats.
    truth = defaultdict(list)
    with (arguments.folder / "boundaries.csv").open() as file:
        for row in csv.DictReader(file):
            truth[arguments.folder.resolve() / row["video"]].append((int(row["first_frame"]), int(row["last_frame"])))
    found, seconds = run_both(list(truth), arguments.repeats)
    print("| Tool | F1, first halves | F1, second halves | F1, all |\n|---|---|---|---|")
    for tool, boundaries in found.items():
        first, second = [], []
        for path, frames in zip(truth, boundaries, strict=True):
            middle = len(frame_times(path)) // 2
            for frame, outcome in matches(frames, truth[path]):
                (first if frame < middle else second).append(outcome)
        print(f"| {tool} | {f1(first)} | {f1(second)} | {f1(first + second)} |")
    print_speed("The labelled videos", seconds)
    for path in arguments.also:
        print_speed(path.name, run_both([path.resolve()], arguments.repeats)[1])


if __name__ == "__main__":
    main()
