"""The label-free scorer on prepared datasets: python -m benchmarks.highlights YOUTUBE TVSUM TVSUM_ANNOTATIONS

Its weights were chosen on YouTube Highlights' training videos. TVSum has no part in that, so all of it is judged.
"""

import argparse
import tempfile
from pathlib import Path

import avfeat


def judge(title: str, store: Path, subset: str | None, annotations: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scores = avfeat.score(store, Path(folder) / "scores.jsonl", subset=subset).path
        if annotations:
            evaluation = avfeat.evaluate(scores, annotations=annotations)
        else:
            evaluation = avfeat.evaluate(scores, store=store, subset=subset)
    for figure in evaluation.figures:
        value, chance = figure.estimate.value, figure.chance
        print(f"{title}, {evaluation.videos} videos, {figure.protocol}: {value:.2f} (chance {chance:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("youtube", type=Path)
    parser.add_argument("tvsum", type=Path)
    parser.add_argument("tvsum_annotations", type=Path)
    arguments = parser.parse_args()
    judge("YouTube, training", arguments.youtube, "train")
    judge("YouTube, test", arguments.youtube, "test")
    judge("TVSum", arguments.tvsum, None, arguments.tvsum_annotations)


if __name__ == "__main__":
    main()
