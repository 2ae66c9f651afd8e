"""How long a query takes: python -m benchmarks.finding_speed CLIP_STORE WORK --videos 1000

The archive's one-minute videos are made of CLIP_STORE's clips, with noise added. Each has 150 words, drawn at random
from this project's docs, and 100 random sounds. It is kept in WORK for the next run.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

import avfeat
from avfeat.backbones.sounds.classes import audioset_classes
from avfeat.store import Entry, Event, Events, Source, Spec, Video, writer
from benchmarks.measuring import measure

CLIPS, NOISE, VIDEOS_PER_SHARD = 30, 0.1, 500
WORDS, SOUNDS = 150, 100
QUERIES = {  # The first of each kind makes its index.
    "--prompt": ["a cake", "a dog", "a man playing the guitar on a stage", "a submarine"],
    "--said": ["the", "video", "dog", "submarine", "computed once", "thank you all for coming here tonight"],
    "--sound": ["music", "applause", "door slam"],
}


def made_up_tracks(random: np.random.Generator, text: list[str], classes: tuple[str, ...]) -> dict[str, Events]:
    drawn = enumerate(random.integers(len(text), size=WORDS).tolist())
    words = [Event(0.4 * n, 0.4 * n + 0.3, text[word], label="end" if n % 10 == 9 else "") for n, word in drawn]
    drawn = enumerate(random.integers(len(classes), size=SOUNDS).tolist())
    sounds = [
        Event(n / 2, n / 2 + 1, label=classes[kind], score=round(200 ** -random.random(), 4)) for n, kind in drawn
    ]
    return {"words": Events(words), "sounds": Events(sounds)}


def generate(source: Path, path: Path, count: int) -> None:
    real = avfeat.open_store(source)
    clips = np.concatenate([video.features["clip"] for video in real.values()])
    random, specs = np.random.default_rng(0), {"clip": real.specs["clip"]}
    specs |= {name: Spec(name, "sound", 0, "", {}, "2 s", "av", kind="events") for name in ("words", "sounds")}
    docs = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    text = re.findall(r"[a-z]+", " ".join(doc.read_text("utf-8") for doc in docs))
    noise = NOISE * random.standard_normal((10_000, clips.shape[1]), np.float32)
    times, damaged = 2.0 * (np.arange(CLIPS)[:, None] + [0, 1]), np.zeros(CLIPS, bool)
    writer.claim(path, specs, {}, False)
    with writer.Writer(path, specs) as shards:
        for number in range(len(avfeat.open_store(path)), count):
            start = random.integers(len(clips) - CLIPS)
            rows = clips[start : start + CLIPS] + noise[random.integers(len(noise), size=CLIPS)]
            entry = Entry(f"{number:07d}.mp4", Source("", number, 0, f"{number:064x}"), "", 1, 60.0, True, CLIPS)
            shards.add(Video(entry, times, {"clip": rows}, damaged, made_up_tracks(random, text, audioset_classes())))
            if (number + 1) % VIDEOS_PER_SHARD == 0:
                shards.flush()


def time_commands(path: Path) -> None:
    for option, texts in QUERIES.items():
        for number, text in enumerate(texts):
            took = measure([sys.executable, "-m", "avfeat", "find", path, option, text])
            kind = "later" if number else "first"
            print(f"{kind} query, {option} {text!r}: {took.seconds:.2f} s, {took.peak_gb:.2f} GB", flush=True)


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
