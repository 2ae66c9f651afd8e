from pathlib import Path

import numpy as np

from avfeat.datasets.labels import read_labels
from avfeat.errors import choose
from avfeat.files import PathLike, as_path, refuse_overwriting, write_bytes
from avfeat.highlights.page import build_page
from avfeat.highlights.scores import read_scores


def report(scores: PathLike, output: PathLike, *, labels: PathLike | None = None) -> Path:
    """Write one HTML page of each video's scores and best moments. `labels` is a CSV to draw behind the curves."""
    source, target = as_path(scores), as_path(output)
    choose("report format", target.suffix.lower(), [".html", ".htm"])
    videos = {video.video: video for video in read_scores(source)}
    refuse_overwriting(target, filter(None, [source, labels, *(video.source for video in videos.values())]))
    if labels:
        sources = {name: video.source for name, video in videos.items()}
        known = read_labels(as_path(labels), sources, lambda video: np.array(videos[video].times), others_allowed=True)
        for name, row in known.videos.items():
            videos[name].labels = row.target
    write_bytes(target, build_page(list(videos.values()), target.parent).encode())
    return target
