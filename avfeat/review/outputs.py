"""What the page writes beside the labels file: reels of the kept moments, and detectors. Nothing is overwritten."""

import csv
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from avfeat.api.extract import extract_files
from avfeat.api.reel import reel
from avfeat.console import timecode
from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.recipe import resolve_recipe
from avfeat.files import as_path
from avfeat.highlights.cuts import Cut
from avfeat.observer import observing
from avfeat.review.session import Session
from avfeat.tables import as_text

Format = Literal["mp4", "each", "xml", "edl", "otio", "csv"]
_UNMARKED_VIDEOS = 128
_writing = threading.Lock()  # A name is free only until something else takes it.


def export(session: Session, format: Format, captions: bool) -> str:
    """Returns a sentence that says what was written."""
    cuts = []
    for mark in session.marks.read():
        if mark.keep:
            source = session.entry(mark.video).source
            cuts.append(Cut(mark.video, source.path, mark.start, mark.end, score=1.0, fingerprint=source))
    if not cuts:
        raise UsageError("Keep at least one moment first.")
    with _writing, observing(session):
        each = format == "each"
        path = _unused(session.marks.path.parent, "moments" if each else "reel", "" if each else f".{format}")
        written = reel(cuts, path, each=each, captions=captions)
    return f"Wrote {path}: {len(written.cuts)} of your moments, lasting {timecode(written.seconds, 1)}."


def save_detector(session: Session) -> str:
    """Train the default model on the marks, as `avfeat train` would. Returns a sentence on the run."""
    from avfeat.api.train import train  # It imports torch.

    marks = session.marks.read()
    if not any(mark.keep for mark in marks):
        raise UsageError("Keep at least one moment first, and reject a few too.")
    with _writing, observing(session), TemporaryDirectory(prefix="avfeat-detector-") as scratch:
        # The labels file itself may also have rows for other videos, which `train` would refuse.
        labels = _write_table(
            Path(scratch, "labels.csv"),
            ["video", "start", "end", "score"],
            ([as_text(mark.video), f"{mark.start:.4f}", f"{mark.end:.4f}", int(mark.keep)] for mark in marks),
        )
        store = session.search.videos.store
        place = _make_store(session, Path(scratch, "features")) if store is None else store.path
        path = _unused(session.marks.path.parent, "detector", "")
        training = train(str(place), path, labels=labels)
    return f"Wrote {path}. {training.verdict} Pass it as --run to find, score, reel or review."


def _make_store(session: Session, path: Path) -> Path:
    """The marked videos, and some others to contrast them with. Their features come from the cache."""
    scorers, paths = session.search.scorers, session.search.videos.paths
    ready = sorted(session.loader.entries)
    marked = [mark.video for mark in session.marks.read()]
    videos = [*marked, *ready[:: len(ready) // _UNMARKED_VIDEOS + 1]]
    recipe = resolve_recipe(features=scorers.features or scorers.pictures().feature, device=scorers.device)
    weights = {name: as_path(file) for name, file in scorers.weights.items() if name in recipe.cards}
    result = extract_files({video: paths[video] for video in videos}, path, replace(recipe, given_weights=weights))
    if failed := [each for each in result.failed if each.id in marked]:
        raise AvfeatError(f"The marked video {failed[0].id} cannot be read: {failed[0].cause}.")
    return path


def _unused(folder: Path, stem: str, suffix: str) -> Path:
    """reel.mp4, then reel-2.mp4. The stem's .srt must be free too, since captions go there."""
    stems = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    free = next(name for name in stems if not any((folder / f"{name}{end}").exists() for end in (suffix, ".srt")))
    return folder / f"{free}{suffix}"


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path
