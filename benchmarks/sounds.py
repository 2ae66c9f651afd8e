"""ESC-10 accuracy of `--sound`, and how often it says that a sound is or is not there.

    python -m benchmarks.sounds FOLDER [--weights yamnet.tflite]

FOLDER has a folder of recordings per sound, whose name is the query. A recording's name begins with its fold. Settings
were chosen on folds 1 and 2, so folds 3 to 5 are the ones to report.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import avfeat
from avfeat.search.results import MATCH
from avfeat.search.sounds import SoundScorer
from benchmarks.recordings import read_sound, write_recording

PARTS = {"Folds 1 and 2": (1, 2), "Folds 3 to 5": (3, 4, 5), "All": (1, 2, 3, 4, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--part", choices=PARTS, action="append")
    arguments = parser.parse_args()
    os.environ["AVFEAT_CACHE_GB"] = "0"
    paths = sorted(arguments.folder.glob("*/*"))
    names = sorted({path.parent.name for path in paths})
    scorers = [SoundScorer(name) for name in names]
    extractor = avfeat.Extractor(features="sounds", weights={"sounds": arguments.weights} if arguments.weights else {})
    rows = []
    with tempfile.TemporaryDirectory() as folder, avfeat.observing(avfeat.Observer()):
        for number, path in enumerate(paths):
            video = extractor(write_recording(Path(folder, f"{number}.mkv"), read_sound(path)))
            rows.append([scorer.score(video).scores.max() for scorer in scorers])
    scores = np.array(rows)
    present = np.array([[path.parent.name == name for name in names] for path in paths])
    correct = scores[present] > np.where(present, 0, scores).max(axis=1)  # A tie is wrong.
    print("| Recordings | Accuracy | Present and found | Absent and not found |\n|---|---|---|---|")
    for part in arguments.part or PARTS:
        chosen = np.array([int(path.name[0]) in PARTS[part] for path in paths])
        matched, there = scores[chosen] >= MATCH, present[chosen]
        print(
            f"| {part} ({chosen.sum()}) | {correct[chosen].mean():.1%} | {matched[there].mean():.1%} "
            f"| {1 - matched[~there].mean():.1%} |"
        )


if __name__ == "__main__":
    main()
