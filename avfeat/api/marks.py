"""--labels: a labels file as marks on the videos being searched."""

from pathlib import Path

import numpy as np

from avfeat.api.videos import Videos
from avfeat.datasets.labels import read_labels
from avfeat.errors import AvfeatError, some
from avfeat.observer import note
from avfeat.search.query import Mark
from avfeat.store import Video


def read_marks(path: Path, videos: Videos, tracks: list[str]) -> tuple[list[Mark], dict[str, Video]]:
    """The marks, and the videos that they are on, with `tracks`."""
    sources = {video: str(videos.paths.get(video, "")) for video in videos.ids}
    marked: dict[str, Video] = {}

    def times_of(video: str) -> np.ndarray:
        marked.update((each.id, each) for each in videos.read(list(dict.fromkeys(tracks)), [video]))
        if video not in marked:
            raise AvfeatError(f"{path} marks {video}, which cannot be read: {videos.failed[-1].cause}.")
        return marked[video].times

    labels = read_labels(path, sources, times_of, others_allowed=True, empty_allowed=True)
    if labels.left_out:
        note(f"Some marks in {path} are on other files than these, and teach nothing: {some(labels.left_out)}.")
    spans = ((video, span) for video, own in labels.videos.items() for span in own.spans)
    return [Mark(video, span.start, span.end, keep=span.score > 0) for video, span in spans], marked
