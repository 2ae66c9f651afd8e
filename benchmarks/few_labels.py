"""How well the default detector learns a subject from a few labels, beside a plain ridge regression.

    python -m benchmarks.few_labels STORE QUERIES.csv [--draws N] [--development]

STORE holds the `clip` features of MSR-VTT's videos, and QUERIES.csv their descriptions (video,query). A video shows a
subject if its description has one of the subject's words, so the truth is rough and the figures are low for any method.
"""

import argparse
import csv
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import avfeat
from avfeat.learning.run import load_run
from avfeat.learning.scoring import RunScorer
from avfeat.store import Video

# The detector's settings were chosen on the first subjects, and the figures come from the second.
DEVELOPMENT = {
    "news": "news|anchor|reporter|bbc",
    "dancing": r"danc\w*",
    "water": r"beach|ocean|water|boat|sea|swim\w*|surf\w*",
    "children": "baby|kids?|child|children",
    "fashion": "makeup|dress|models?|outfit|hair|fashion",
    "speeches": r"speech|presentation|lecture|podium|interview\w*",
    "films": "movie|trailer|film",
    "computers": "computer|screen|software|program",
}
SUBJECTS = {
    "cars": "cars?|vehicles?|driving|drives",
    "cooking": r"cook\w*|food|kitchen|ingredients|recipe|bowl|pan|vegetables|dish",
    "cartoons": "cartoons?|animated|animation|anime",
    "video games": "video ?games?|minecraft|gameplay",
    "singing": "sings?|singing|singer",
    "instruments": "guitar|band|piano|drums?",
    "ball games": "basketball|soccer|football|tennis|baseball|cricket|volleyball|badminton|golf",
    "animals": "dogs?|cats?|animals?|horses?|puppy|birds?|monkey|fish",
    "stages": r"stage|perform\w*|audience|judges?",
    "sport": r"sports?|wrestl\w*|athletes?|race|racing",
}
LABELS = (2, 6, 20)
RIDGE_STRENGTHS = (1.0, 10.0)  # scikit-learn's default, and the best on the development subjects


def average_precision(wanted: np.ndarray, scores: Sequence[float]) -> float:
    hits = wanted[np.argsort(-np.array(scores), kind="stable")]
    return float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())


def unit(video: Video) -> np.ndarray:
    rows = video.features["clip"]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def by_ridge(labels: Mapping[str, bool], videos: Mapping[str, Video], strength: float) -> dict[str, np.ndarray]:
    x = np.vstack([unit(videos[video]) for video in labels])
    y = np.concatenate([np.full(len(videos[video].times), float(wanted)) for video, wanted in labels.items()])
    x -= x.mean(0)
    weights = x.T @ np.linalg.solve(x @ x.T + strength * np.eye(len(x)), y - y.mean())
    return {name: unit(video) @ weights for name, video in videos.items()}


def by_avfeat(
    labels: Mapping[str, bool], videos: Mapping[str, Video], store: Path, **settings: int
) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as temporary, avfeat.observing(avfeat.Observer()):
        file = Path(temporary, "labels.csv")
        file.write_text("video,score\n" + "".join(f"{video},{int(wanted)}\n" for video, wanted in labels.items()))
        folder = Path(temporary, "run")
        avfeat.train(store, folder, labels=file, features="clip", settings=settings, device="cpu")
        run = load_run(folder)
    return {result.video: result.scores for result in RunScorer(run).score_all(videos.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    store = avfeat.open_store(arguments.store)
    videos = {video.id: video for video in store.read_all(store, ["clip"])}
    with arguments.queries.open(newline="", encoding="utf-8") as file:
        descriptions = {row["video"]: row["query"].lower() for row in csv.DictReader(file)}
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for words in (DEVELOPMENT if arguments.development else SUBJECTS).values():
        shows = {video: bool(re.search(rf"\b({words})\b", descriptions[video])) for video in videos}
        for count in LABELS:
            for draw in range(arguments.draws):
                order = np.random.default_rng(draw).permutation(list(videos)).tolist()
                positives = [video for video in order if shows[video]][: min(count, sum(shows.values())) // 2]
                negatives = [video for video in order if not shows[video]][: count - len(positives)]
                labels = {video: shows[video] for video in positives + negatives}
                unseen = [video for video in videos if video not in labels]
                wanted = np.array([shows[video] for video in unseen])
                methods = {"blend": by_avfeat(labels, videos, arguments.store)}
                methods["blend unlabelled=0"] = by_avfeat(labels, videos, arguments.store, unlabelled=0)
                methods |= {f"Ridge, strength {each:g}": by_ridge(labels, videos, each) for each in RIDGE_STRENGTHS}
                for name, scores in methods.items():
                    found[name][count].append(average_precision(wanted, [scores[video].max() for video in unseen]))
                found["Chance"][count].append(wanted.mean())
    print("| |", " | ".join(f"{count} labels" for count in LABELS), "|\n|---" + "|---" * len(LABELS) + "|")
    for name, by_count in found.items():
        print(f"| {name} |", " | ".join(f"{100 * np.mean(by_count[count]):.1f}" for count in LABELS), "|")


if __name__ == "__main__":
    main()
