"""Commands at the sizes that data engineers meet. Features are generated, and networks are the tests' toys.

python -m benchmarks.scale WORK [store] [flat] [qvhighlights] [prompt] [render] [memory] --video FILE
"""

import argparse
import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

import avfeat
from avfeat.media.encoding import X264
from avfeat.store import Source, writer
from avfeat.store.labels import Dataset, Labels, Query, Split, write_dataset
from benchmarks import footage
from benchmarks.extraction import AVFEAT, QV, checkpoints
from benchmarks.measuring import Measured, measure
from tests.helpers import distinct_copies, scene, spec, video, write_toys, write_video


def show(job: str, *command: object) -> float:
    print_row(job, result := measure(command))
    return result.seconds


def print_row(job: str, result: Measured) -> None:
    print(f"| {job} | {result.seconds:.1f} s | {result.peak_gb:.2f} GB | {result.open_files} |", flush=True)


def links(folder: Path, source: Path, count: int) -> list[Path]:
    paths = [folder / f"{number // 1000:03d}" / f"{number:06d}.mp4" for number in range(count)]
    for number, path in enumerate(paths):
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
            shutil.copy(source, path)
        else:
            path.hardlink_to(paths[number // 1000 * 1000])
    return paths


def store(work: Path) -> None:
    """100,000 videos of 15 clips, in 2,000 shards."""
    toys, tiny = write_toys(work / "toys"), write_video(work / "tiny.mp4", 1, 5)
    specs = avfeat.open_store(avfeat.extract(tiny, work / "one", features=toys).path).specs
    features = {name: np.ones((15, own.width), np.float32) for name, own in specs.items()}
    writer.claim(big := work / "big", specs, {}, False)
    with writer.Writer(big, specs) as shards:
        for number, path in enumerate(links(work / "videos", tiny, 100_000), 1):
            made, stat = video(f"{path.parent.name}/{path.name}", features), path.stat()
            entry = structs.replace(
                made.entry, source=Source(str(path), stat.st_size, stat.st_mtime_ns, f"{number:064d}")
            )
            shards.add(replace(made, entry=entry))
            if number % 50 == 0:
                shards.flush()
    opened, started = avfeat.open_store(big), time.perf_counter()
    names = [opened[f"{number // 1000:03d}/{number:06d}.mp4"].id for number in range(0, 100_000, 499)]
    print(f"| 100,000 videos: read one | {1e3 * (time.perf_counter() - started) / len(names):.1f} ms | | |")
    show(
        "100,000 videos: `extract` with nothing to do",
        *AVFEAT,
        "extract",
        work / "videos",
        "-o",
        big,
        "--features",
        toys,
    )
    show("100,000 videos: `export`", *AVFEAT, "export", big, "--layout", "moment-detr", "-o", work / "export")
    rows = ({"qid": n, "query": "", "vid": name, "duration": 30} for n, name in enumerate(avfeat.open_store(big)))
    (work / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sources = "--annotations", work / "rows.jsonl", "--published", work / "export"
    show("100,000 videos: `prepare --published`", *AVFEAT, "prepare", "qvhighlights", *sources, "-o", work / "imported")


def flat(work: Path) -> None:
    avfeat.weights(toys := write_toys(work / "toys"))
    short = write_video(work / "short.mp4", 60, 5, draw=lambda n: scene() + n % 40, audio="aac", rate=8000)
    tiny = write_video(work / "tiny" / "tiny.mp4", 1, 5, audio="aac").parent
    jobs = {f"{count:,} tiny videos": distinct_copies(tiny, work / str(count), count) for count in (200, 2000)}
    jobs |= {f"one video of {n} min": footage.repeat_video(work / f"{n}.mp4", short, n) for n in (18, 180)}
    for number, (name, videos) in enumerate(jobs.items()):
        show(f"`extract`, {name}", *AVFEAT, "extract", videos, "-o", work / f"store{number}", "--features", toys)


def memory(work: Path, source: Path) -> None:
    given = [word for name, path in checkpoints(work.parent, QV).items() for word in ("--weights", f"{name}={path}")]
    cold = os.environ | {"AVFEAT_CACHE": str(work / "cache")}
    short = footage.make_video(work / "short.mp4", [source], 720, "h264", 20)
    for times, what in ((30, ", converting all three"), (1, ""), (10, "")):
        command = "extract", footage.repeat_video(work / f"{times}.mp4", short, times), "-o", work / str(times)
        result = measure([*AVFEAT, *command, "--features", QV, *given], cold)
        print_row(f"`extract` of `{QV}`, {20 * times} s of 720p{what}", result)


def qvhighlights(work: Path) -> None:
    """7,100 videos of 75 clips, 4,864 wide: 10 GB."""
    random, labels = np.random.default_rng(0), {}
    specs = {"slowfast": spec("slowfast", 2304), "clip": spec("clip", 512), "panns": spec("panns", 2048, "sound")}
    noise = random.random((2000, 2304), np.float32)
    writer.claim(work / "store", specs, {}, False)
    with writer.Writer(work / "store", specs) as shards:
        for number in range(7100):
            rows = noise[random.integers(len(noise), size=75)]
            shards.add(video(str(number), {name: rows[:, : own.width] for name, own in specs.items()}))
            ratings = [(4 * (rows[:, 0] > 0.8)).tolist()] * 3
            labels[str(number)] = Labels(
                target=(rows[:, 0] > 0.8).astype(float).tolist(), queries=[Query(number, "", ratings)]
            )
    write_dataset(work / "store", Dataset("qvhighlights", labels, {"native": Split(train=list(labels))}))
    show("`train`, 7,100 videos of 75 clips", *AVFEAT, "train", work / "store", "-o", work / "blend")
    schedule = "--set", "joint_epochs=1", "--set", "meta_epochs=1"
    show(
        "`train --model jav`, 7,100 videos, an epoch a stage",
        *AVFEAT,
        "train",
        work / "store",
        "-o",
        work / "run",
        "--model",
        "jav",
        *schedule,
    )


def prompt(work: Path) -> None:
    os.environ["AVFEAT_CACHE"], cached = str(work / "cache"), avfeat.weights("clip")[0].path
    write_video(source := work / "minute.mp4", 60, 1, draw=lambda n: scene(), options={"qp": "0"})
    links(work / "footage", source, 1000)
    command = *AVFEAT, "score", work / "footage", "-o", work / "scores.jsonl", "--weights", f"clip={cached}", "--prompt"
    measure([*command, "a dog"])
    show("`score`, a second prompt over 1,000 videos of a minute", *command, "a cat")
    show("`report` of those", *AVFEAT, "report", work / "scores.jsonl", "-o", work / "report.html")


def render(work: Path, source: Path) -> None:
    """Twelve cuts of 5 s from one video, by avfeat and by the ffmpeg program."""
    starts = [2 + 9.4 * number for number in range(12)]
    (work / "cuts.csv").write_text(
        "\n".join(["video,start,end", *(f"{source},{start:.1f},{start + 5:.1f}" for start in starts)])
    )
    inputs = [word for start in starts for word in ("-ss", f"{start:.1f}", "-t", "5", "-i", source)]
    graph = "".join(f"[{number}:v][{number}:a]" for number in range(12)) + "concat=n=12:v=1:a=1"
    settings = (
        "-c:v",
        "libx264",
        "-preset",
        X264["preset"],
        "-crf",
        X264["crf"],
        "-c:a",
        "aac",
        "-b:a",
        "160k",
        "-movflags",
        "+faststart",
    )
    commands = {
        "`reel`, 60 s in 12 cuts": [*AVFEAT, "reel", work / "cuts.csv", "-o", work / "avfeat.mp4"],
        "the ffmpeg program, the same cuts": [
            "ffmpeg",
            "-y",
            *inputs,
            "-filter_complex",
            graph,
            *settings,
            work / "ffmpeg.mp4",
        ],
    }
    # The two differ by less than runs do.
    turns = [[measure(command) for command in commands.values()] for _ in range(7)]
    for job, results in zip(commands, zip(*turns, strict=True), strict=True):
        print(job, *(f"{result.seconds:.1f}" for result in results), file=sys.stderr)
        print_row(job, sorted(results, key=lambda result: result.seconds)[len(results) // 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=["store", "flat", "qvhighlights", "prompt", "render", "memory"])
    parser.add_argument("--video", type=Path, help="for render and memory: a video of 120 s with sound")
    arguments = parser.parse_args()
    print("| Job | Time | Peak memory | Open files |\n|---|---|---|---|")
    for part in arguments.parts:
        (work := arguments.work.resolve() / f"scale-{part}").mkdir(parents=True)
        if job := {"render": render, "memory": memory}.get(part):
            job(work, (arguments.video or parser.error(f"{part} needs --video")).resolve())
        else:
            {"store": store, "flat": flat, "qvhighlights": qvhighlights, "prompt": prompt}[part](work)
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
