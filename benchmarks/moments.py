"""Moment retrieval: five folds by video on Charades-STA, and planted moments at QVHighlights' size.

python -m benchmarks.moments charades DATA WORK [--folds 0 1]
python -m benchmarks.moments planted ANNOTATIONS WORK [--share 0.1]

DATA holds charades_sta_test.txt and clip/ID.npz. ANNOTATIONS holds QVHighlights' highlight_*.jsonl, for which features
are generated in UMT's layout: about 11 GB, and 15 GB more for the store. Finished steps are kept in WORK.
"""

import argparse
import json
import sys
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np

import avfeat
from benchmarks.measuring import measure

CHOSEN_ON = (0, 1)  # the folds whose figures chose the model and its settings
FEATURES = {"slowfast_features/{}.npz": 2304, "clip_features/{}.npz": 512, "pann_features/{}.npy": 2048}
SIGNAL = 2.0  # a planted clip's shift, in standard deviations of the noise along one direction


def charades(data: Path, work: Path, folds: list[int]) -> None:
    store = avfeat.prepare("charades", work / "store", annotations=data, published=data).path
    for fold in folds:
        split, started = f"fold{fold}", time.perf_counter()
        run = avfeat.train(store, work / split, model="moments", split=split).path
        print(f"{split}: trained in {time.perf_counter() - started:.0f} s")
        avfeat.score(store, work / f"moments-{fold}.jsonl", run=run, subset="test")
        avfeat.score(store, work / f"zero-shot-{fold}.jsonl", split=split, subset="test")
    for title, group in (("All folds", range(5)), ("Chosen on", CHOSEN_ON), ("Never used to choose", (2, 3, 4))):
        for model in ("zero-shot", "moments"):
            files = [work / f"{model}-{fold}.jsonl" for fold in group]
            if all(file.exists() for file in files):
                (work / "joined.jsonl").write_bytes(b"".join(file.read_bytes() for file in files))
                cells = [
                    "{protocol} {value:.1f} ({low:.1f} to {high:.1f}; blind {blind:.1f})".format(**record)
                    for record in avfeat.evaluate(work / "joined.jsonl", store=store).records()
                ]
                print(f"{title}, {model}: {', '.join(cells)}")


def planted(annotations: Path, work: Path, share: float) -> None:
    data, store, run = work / "data", work / "store", work / "run"
    if not (data / "done").exists():
        plant(annotations, data, share)
    for words in (
        ["prepare", "qvhighlights", "--annotations", data, "--published", data, "-o", store],
        ["train", store, "--model", "moments", "-o", run],
        ["score", store, "--run", run, "--subset", "val", "-o", work / "moments.jsonl"],
        ["score", store, "--subset", "val", "-o", work / "zero-shot.jsonl"],
        ["evaluate", work / "moments.jsonl", work / "zero-shot.jsonl", "--store", store],
        ["score", store, "--run", run, "-o", work / "submission.zip"],
    ):
        result = measure([sys.executable, "-m", "avfeat", *words])
        print(f"{words[0]} {Path(words[-1]).name}: {result.seconds:.0f} s, {result.peak_gb:.2f} GB", flush=True)
        if words[0] == "evaluate":
            print(result.output)


def plant(annotations: Path, data: Path, share: float) -> None:
    """Noise, plus a picture of each query in its relevant clips. Only CLIP's part lies in the text's own space."""
    random = np.random.default_rng(0)
    noise = random.standard_normal((4096, sum(FEATURES.values())), np.float32)
    others = random.standard_normal((2, 512, 2304), np.float32) / 2304**0.5
    for folder in ["clip_text_features", *(Path(file).parent for file in FEATURES)]:
        (data / folder).mkdir(parents=True, exist_ok=True)
    for subset in ("train", "val", "test"):
        name = f"highlight_{subset}_release.jsonl"
        labelled = annotations / "highlight_test_with_gt.jsonl" if subset == "test" else annotations / name
        lines = labelled.read_text().splitlines()
        lines = lines[: round(share * len(lines))]
        (data / name).write_text("\n".join(lines))
        videos: dict[str, list[dict]] = {}
        for row in map(json.loads, lines):
            videos.setdefault(row["vid"], []).append(row)
        for video, rows in videos.items():
            clips = noise[random.integers(len(noise), size=int(rows[0]["duration"] / 2))]
            for row in rows:
                tokens = np.stack([word_vector(word) for word in row["query"].lower().split()])
                text = tokens.sum(axis=0) / np.linalg.norm(tokens.sum(axis=0))
                np.savez(data / f"clip_text_features/qid{row['qid']}.npz", last_hidden_state=tokens, pooler_output=text)
                shown = np.concatenate([text @ others[0], text, (text @ others[1])[:2048]])
                clips[row["relevant_clip_ids"]] += SIGNAL * np.outer(np.mean(row["saliency_scores"], 1) / 3, shown)
            for file, part in zip(FEATURES, np.split(clips, [2304, 2816], axis=1), strict=True):
                if file.endswith(".npz"):
                    np.savez(data / file.format(video), features=part.astype(np.float16))
                else:
                    np.save(data / file.format(video), part)
    (data / "done").touch()


@cache
def word_vector(word: str) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(512, np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["charades", "planted"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--folds", type=int, nargs="*", default=list(range(5)))
    parser.add_argument("--share", type=float, default=1.0, help="of QVHighlights' queries")
    arguments = parser.parse_args()
    if arguments.part == "charades":
        charades(arguments.data, arguments.work, arguments.folds)
    else:
        planted(arguments.data, arguments.work, arguments.share)
