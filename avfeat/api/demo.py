from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import avfeat
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike, as_path, holds_other_files, replacing, write_bytes
from avfeat.highlights.cuts import Cut
from avfeat.highlights.spans import best_clips
from avfeat.media import synthetic
from avfeat.observer import note
from avfeat.search.results import Moment
from avfeat.store.failures import Failure

_VIDEOS = 6
_MARK = ".avfeat-demo"


@dataclass(frozen=True)
class Demo:
    reel: Path
    report: Path
    found: Sequence[Cut | Moment]  # the best moments; of generated videos, the best in the one that was not trained on
    truth: tuple[int, int] | None  # that video's real highlight
    failed: list[Failure]


def demo(output: PathLike = "avfeat-demo", *, videos: PathLike | None = None, prompt: str | None = None) -> Demo:
    """Go from videos to a reel and a report: generated videos and a trained detector, or yours and a prompt."""
    folder = as_path(output)
    if videos and not prompt:
        raise UsageError("Your videos have no labels to train on, so say what to look for with --prompt.")
    if holds_other_files(folder) and not (folder / _MARK).exists():
        raise AvfeatError(f"{folder} exists and is not an earlier demo. Give -o a new or empty folder.")
    write_bytes(folder / _MARK, b"")
    scores, labels, truth = folder / "scores.jsonl", None, None
    footage = videos or _generate(folder / "videos")
    if prompt:
        result = avfeat.score(footage, scores, prompt=prompt)
        found: Sequence[Cut | Moment] = result.best
    else:
        labels, truth = folder / "labels.csv", synthetic.highlight_of(_VIDEOS - 1)
        rows = [
            "video,start,end",
            *("{},{},{}".format(_name(n), *synthetic.highlight_of(n)) for n in range(_VIDEOS - 1)),
        ]
        write_bytes(labels, "\n".join([*rows, ""]).encode())
        note("Extracting CLIP and Whisper features")
        avfeat.extract(footage, folder / "features")
        note(f"Training JAV on the labels of {_VIDEOS - 1} videos")
        avfeat.train(folder / "features", folder / "run", model="jav", labels=labels, overwrite=True)
        note("Scoring, adapting to each video")
        result = avfeat.score(folder / "features", scores, run=folder / "run")
        found = best_clips(next(video for video in result.videos if not video.trained_on), 1)
    reel = avfeat.reel(scores, folder / "reel.mp4", seconds=30 if videos else 20)
    return Demo(reel.path, avfeat.report(scores, folder / "report.html", labels=labels), found, truth, result.failed)


def _name(number: int) -> str:
    return "unseen.mp4" if number == _VIDEOS - 1 else f"labelled-{number + 1}.mp4"


def _generate(folder: Path) -> Path:
    note(f"Making {_VIDEOS} videos in {folder}")
    for number in range(_VIDEOS):
        if not (folder / _name(number)).exists():
            with replacing(folder / _name(number)) as temporary:
                synthetic.write_video(temporary, number)
    return folder
