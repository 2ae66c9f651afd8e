from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import avfeat
from avfeat.errors import AvfeatError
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
    reel: Path | None  # None if nothing matched
    report: Path
    found: Sequence[Cut | Moment]  # the reel's cuts; of generated videos, the best clip of the one not trained on
    truth: tuple[int, int] | None  # that video's real highlight
    failed: list[Failure]


def demo(output: PathLike = "avfeat-demo", *, videos: PathLike | None = None, prompt: str | None = None) -> Demo:
    """Go from videos to a reel and a report.

    Your own `videos` give their highlights, or what `prompt` describes. Otherwise videos are generated, and the
    default detector is trained on them.
    """
    folder = as_path(output)
    if holds_other_files(folder) and not (folder / _MARK).exists():
        raise AvfeatError(f"{folder} exists and is not an earlier demo. Give -o a new or empty folder.")
    write_bytes(folder / _MARK, b"")
    scores, reel_path, report_path = (folder / name for name in ("scores.jsonl", "reel.mp4", "report.html"))
    reel_path.unlink(missing_ok=True)  # An earlier demo's would pass for this one's.
    footage = videos or _generate(folder / "videos")
    if videos or prompt:
        scored = avfeat.score(footage, scores, prompt=prompt)
        reel = avfeat.reel(scores, reel_path, seconds=30)
        report = avfeat.report(scores, report_path)
        return Demo(reel=reel.path, report=report, found=reel.cuts, truth=None, failed=scored.failed + reel.failed)
    labels = _write_labels(folder / "labels.csv")
    note("Extracting CLIP and Whisper features")
    avfeat.extract(footage, folder / "features")
    note(f"Training the default detector on the labels of {_VIDEOS - 1} videos")
    avfeat.train(folder / "features", folder / "run", labels=labels, overwrite=True)
    note("Scoring, adapting to each video")
    scored = avfeat.score(folder / "features", scores, run=folder / "run")
    unseen = next(video for video in scored.videos if video.video == _name(_VIDEOS - 1))
    return Demo(
        reel=avfeat.reel(scores, reel_path, seconds=20).path,
        report=avfeat.report(scores, report_path, labels=labels),
        found=best_clips(unseen, 1),
        truth=synthetic.highlight_of(_VIDEOS - 1),
        failed=scored.failed,
    )


def _write_labels(path: Path) -> Path:
    lines = ["video,start,end"]
    for number in range(_VIDEOS - 1):
        start, end = synthetic.highlight_of(number)
        lines.append(f"{_name(number)},{start},{end}")
    write_bytes(path, "\n".join([*lines, ""]).encode())
    return path


def _name(number: int) -> str:
    return "unseen.mp4" if number == _VIDEOS - 1 else f"labelled-{number + 1}.mp4"


def _generate(folder: Path) -> Path:
    note(f"Making {_VIDEOS} videos in {folder}")
    for number in range(_VIDEOS):
        if not (folder / _name(number)).exists():
            with replacing(folder / _name(number)) as temporary:
                synthetic.write_video(temporary, number)
    return folder
