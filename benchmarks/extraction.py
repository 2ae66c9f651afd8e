"""Time `avfeat extract` against the baseline, as whole processes with the weights on disk.

    python -m benchmarks.extraction WORK VIDEO... [--device cuda] [--only "TEXT;TEXT"]

The VIDEOs are real footage with sound, re-encoded into each case's size and codec. With none, generated scenes stand
in. Weights are seeded, so it needs no network.
"""

import argparse
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from avfeat.media import synthetic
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
    how: str = "CLI"  # or Python, or the first run on a machine

    @property
    def footage(self) -> str:
        return f"{f'{self.videos} x ' * (self.videos > 1)}{self.seconds * self.repeats} s {self.height}p {self.codec}"


SETS = QV, RESNET, LIGHT, DEFAULT
CASES = [
    *(Case(features) for features in SETS),
    *(Case(features, how="Python") for features in (RESNET, LIGHT)),
    *(Case(features, how="first run") for features in SETS),
    *(Case(features, 5, how=how) for how in ("CLI", "first run") for features in (*SETS, "clip")),
    Case(DEFAULT, 5, how="Python"),
    *(Case(features, *kind) for kind in ((20, 360, "vp9"), (10, 1080, "hevc"), (4, 2160)) for features in SETS),
    Case("clip", 2, 360, videos=500),
    Case(DEFAULT, repeats=5),
]
GPU_CASES = [
    *(Case(features, videos=32) for features in SETS),
    Case(QV, videos=32, how="nvdec"),
    Case(QV),
]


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
    weights, store, cold = checkpoints(work, case.features), work / "store", case.how == "first run"
    env = os.environ | {"AVFEAT_CACHE_GB": "0", "AVFEAT_CACHE": str(work / ("cold" if cold else "cache"))}
    given = [word for name, path in weights.items() for word in ("--weights", f"{name}={path}")]
    command = [*AVFEAT, "extract", folder, "-o", store, "--features", case.features, "--device", device, *given]
    if case.how == "Python":
        options = f"features={case.features!r}, device={device!r}, weights={ {n: str(p) for n, p in weights.items()}!r}"
        command = [sys.executable, "-c", f"import avfeat; avfeat.extract({str(folder)!r}, {str(store)!r}, {options})"]
    command += ["--decoder", "nvdec"] * (case.how == "nvdec")
    shutil.rmtree(work / "cold", ignore_errors=True)
    if device == "cpu" and not cold:
        measure([*AVFEAT, "weights", *given], env)
    shutil.rmtree(store, ignore_errors=True)
    return measure(command, env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sources", type=Path, nargs="*")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="run the cases whose line contains one of these, by semicolon")
    arguments = parser.parse_args()
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    if not (sources := arguments.sources):
        synthetic.write_video((sources := [work / "generated.mp4"])[0], 0)
    print("| Features | Video | Run | Baseline | avfeat | Ratio | Real time | Peak memory |\n" + "|---" * 8 + "|")
    baselines: dict[tuple[str, str], float] = {}
    for case in CASES if arguments.device == "cpu" else GPU_CASES:
        line = f"| `{case.features}` | {case.footage} | {case.how} |"
        if not any(text in line for text in arguments.only.split(";")):
            continue
        folder = videos_for(case, work, sources)
        ours = run_avfeat(case, folder, work, arguments.device)
        if (key := (case.features, case.footage)) not in baselines:
            weights = [f"{name}={path}" for name, path in checkpoints(work, case.features).items()]
            baseline = [sys.executable, "-m", "benchmarks.baseline", folder, work / "baseline.npz", arguments.device]
            baselines[key] = measure([*baseline, "best", *weights]).seconds
        times = f"{baselines[key]:.1f} s | {ours.seconds:.1f} s | {baselines[key] / ours.seconds:.1f}x"
        speed = case.seconds * case.repeats * case.videos / ours.seconds
        print(f"{line} {times} | {speed:.1f}x | {ours.peak_gb:.1f} GB |", flush=True)
        print(*ours.output.splitlines()[-2:], file=sys.stderr)


if __name__ == "__main__":
    main()
