"""Time `avfeat extract` against the baseline, as whole processes with the weights on disk.

    python -m benchmarks.extraction WORK VIDEO... [--device cuda] [--all] [--only "TEXT;TEXT"]

The VIDEOs are real footage with sound, re-encoded into each case's size and codec. With none, generated scenes stand
in. Weights are seeded, so it needs no network; real ones may be put in WORK under the same names. The last column is
the lowest cosine between a row of avfeat's and the baseline's.
"""

import argparse
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import avfeat
from avfeat.media import synthetic
from avfeat.store import Video
from benchmarks import footage
from benchmarks.measuring import Measured, measure

QV, RESNET, LIGHT, DEFAULT = "slowfast,clip,panns", "resnet3d34,panns", "clip,panns", "clip,whisper"
AVFEAT = [sys.executable, "-m", "avfeat"]


@dataclass(frozen=True)
class Case:
    features: str
    seconds: int = 120
    height: int = 720
    codec: str = "h264"
    videos: int = 1
    repeats: int = 1  # of the video within one file
    how: str = "CLI"  # or "Python", "first run" on a machine, "fp32" or "nvdec"
    has_baseline: bool = True

    @property
    def footage(self) -> str:
        one = f"{self.seconds * self.repeats} s {self.height}p {self.codec}"
        return one if self.videos == 1 else f"{self.videos} x {one}"


SETS = QV, RESNET, LIGHT, DEFAULT
CASES = [
    *(Case(features, how=how) for features in SETS for how in ("CLI", "first run", "fp32")),
    *(Case(features, seconds=5, how=how) for features in (*SETS, "clip") for how in ("CLI", "first run")),
]
MORE_CASES = [
    *(Case(features, how="Python") for features in (RESNET, LIGHT)),
    *(Case(features, seconds=20, height=360, codec="vp9") for features in SETS),
    *(Case(features, seconds=10, height=1080, codec="hevc") for features in SETS),
    *(Case(features, seconds=4, height=2160) for features in SETS),
    Case("clip", seconds=2, height=360, videos=500),
    Case(DEFAULT, repeats=5),
]
GPU_CASES = [
    *(Case(QV, videos=32, how=how) for how in ("CLI", "nvdec")),
    *(Case(QV, videos=128, how=how, has_baseline=False) for how in ("CLI", "nvdec")),
]
MORE_GPU_CASES = [
    *(Case(features, videos=32, how=how) for features in (RESNET, LIGHT, DEFAULT) for how in ("CLI", "nvdec")),
    Case(QV),
]
FLAGS = {"fp32": ["--precision", "fp32"], "nvdec": ["--decoder", "nvdec"]}


def videos_for(case: Case, work: Path, sources: list[Path]) -> Path:
    folder = work / "videos" / case.footage.replace(" ", "-")
    single = work / "videos" / f"{case.seconds}-{case.height}-{case.codec}.{'mkv' if case.codec == 'vp9' else 'mp4'}"
    footage.make_video(single, sources, case.height, case.codec, case.seconds)
    if case.repeats > 1:
        footage.repeat_video(folder / single.name, single, case.repeats)
    else:
        footage.copy_video(folder, single, case.videos)
    return folder


def checkpoints(work: Path, features: str) -> dict[str, Path]:
    paths = {name: work / f"{name}.{'safetensors' if name in DEFAULT else 'pth'}" for name in features.split(",")}
    for name, path in paths.items():
        if not path.exists():
            from benchmarks.seeded import write_checkpoint

            write_checkpoint(name, path)
    return paths


def run_avfeat(case: Case, folder: Path, work: Path, device: str) -> Measured:
    weights, store, is_first = checkpoints(work, case.features), work / "store", case.how == "first run"
    env = os.environ | {"AVFEAT_CACHE": str(work / ("cold" if is_first else "cache")), "AVFEAT_CACHE_GB": "0"}
    options = ["-o", store, "--features", case.features, "--device", device, *FLAGS.get(case.how, [])]
    for name, path in weights.items():
        options += ["--weights", f"{name}={path}"]
    shutil.rmtree(work / "cold", ignore_errors=True)
    shutil.rmtree(store, ignore_errors=True)
    if device == "cpu" and not is_first:  # Convert the networks, if that is still to do.
        short = footage.make_video(work / "warm-up.mp4", [min(folder.iterdir())], 360, "h264", seconds=1)
        measure([*AVFEAT, "extract", short, *options], env)
        shutil.rmtree(store)
    if case.how == "Python":
        paths = {name: str(path) for name, path in weights.items()}
        arguments = f"{str(folder)!r}, {str(store)!r}, features={case.features!r}, device={device!r}, weights={paths!r}"
        return measure([sys.executable, "-c", f"import avfeat; avfeat.extract({arguments})"], env)
    return measure([*AVFEAT, "extract", folder, *options], env)


def run_baseline(case: Case, folder: Path, work: Path, device: str) -> tuple[float, dict[str, np.ndarray]]:
    """Its seconds, and its rows for the first video."""
    weights = [f"{name}={path}" for name, path in checkpoints(work, case.features).items()]
    output = work / "baseline.npz"
    seconds = measure([sys.executable, "-m", "benchmarks.baseline", folder, output, device, "best", *weights]).seconds
    with np.load(output) as saved:
        return seconds, {name: saved[f"{min(folder.iterdir()).name}:{name}"] for name in case.features.split(",")}


def clip_rows(name: str, baseline: np.ndarray, clips: int) -> np.ndarray:
    """The baseline's rows for the first clips. For ResNet3D it gives windows, which are averaged by their middles."""
    if name != "resnet3d34":
        return baseline[:clips]
    clip_of_window = (16 * np.arange(len(baseline)) + 8) // (2 * footage.RATE)
    return np.stack([baseline[clip_of_window == clip].mean(0) for clip in range(clips)])


def lowest_cosine(video: Video, baseline: dict[str, np.ndarray]) -> float:
    whole_clips, cosines = int(video.seconds / 2), []
    for name, rows in baseline.items():
        ours, theirs = video.features[name][:whole_clips], clip_rows(name, rows, whole_clips)
        cosines += list((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    return float(min(cosines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sources", type=Path, nargs="*")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--all", action="store_true", help="add other sizes, codecs and features")
    parser.add_argument("--only", default="", help="run the cases whose line contains one of these, by semicolon")
    arguments = parser.parse_args()
    work, sources, device = arguments.work.resolve(), arguments.sources, arguments.device
    work.mkdir(parents=True, exist_ok=True)
    if not sources:
        sources = [work / "generated.mp4"]
        synthetic.write_video(sources[0], 0)
    cases, more = (CASES, MORE_CASES) if device == "cpu" else (GPU_CASES, MORE_GPU_CASES)
    print("| Features | Video | Run | Baseline | avfeat | Ratio | Real time | Peak memory | Cosine |")
    print("|---" * 9 + "|")
    baselines = {}
    for case in cases + more if arguments.all else cases:
        line = f"| `{case.features}` | {case.footage} | {case.how} |"
        if not any(text in line for text in arguments.only.split(";")):
            continue
        folder = videos_for(case, work, sources)
        ours = run_avfeat(case, folder, work, device)
        print(*ours.output.splitlines()[-3:], sep="\n", file=sys.stderr, flush=True)
        times, cosine = f" | {ours.seconds:.1f} s | ", ""
        if case.has_baseline:
            key = case.features, case.footage
            if key not in baselines:
                baselines[key] = run_baseline(case, folder, work, device)
            seconds, rows = baselines[key]
            store = avfeat.open_store(work / "store")
            times = f"{seconds:.1f} s | {ours.seconds:.1f} s | {seconds / ours.seconds:.1f}x"
            cosine = f"{lowest_cosine(store[min(store)], rows):.4f}"
        speed = case.seconds * case.repeats * case.videos / ours.seconds
        print(f"{line} {times} | {speed:.1f}x | {ours.peak_gb:.1f} GB | {cosine} |", flush=True)


if __name__ == "__main__":
    main()
