"""Importing features that another project extracted."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from avfeat.datasets.layouts import Stream
from avfeat.errors import AvfeatError, VideoError
from avfeat.files import key_of
from avfeat.store import Entry, Source, Spec, Video

# Extractors round a video's length up, down or to the nearest clip, so their rows differ from the labels' by design.
MOST_ROWS_APART = 2


def imported_specs(root: Path, streams: Mapping[str, Stream], videos: list[str]) -> dict[str, Spec]:
    specs = {}
    for name, stream in streams.items():
        for video in videos:
            try:
                width = stream.read(root, video).shape[1]
            except VideoError:
                continue
            specs[name] = Spec(name, stream.modality, width, "", {}, "imported", "imported", imported=True)
            break
        else:
            raise AvfeatError(f"{root} has no readable {stream.files[0].format('<id>')} for any annotated video.")
    return specs


def has_files(root: Path, streams: Mapping[str, Stream], video: str) -> bool:
    return any(path.exists() for stream in streams.values() for path in stream.paths(root, video))


def import_video(
    root: Path, streams: Mapping[str, Stream], specs: Mapping[str, Spec], video: str, times: np.ndarray, revision: int
) -> tuple[Video, bool]:
    """Read a video's streams with one row for each of `times`, and say whether any had to be aligned."""
    features, aligned = {}, False
    for name, stream in streams.items():
        rows = stream.read(root, video)
        if abs(len(rows) - len(times)) > MOST_ROWS_APART:
            raise VideoError(f"its {name} features have {len(rows)} rows, but its labels have {len(times)} clips")
        if rows.shape[1] != specs[name].width:
            raise VideoError(f"its {name} features are {rows.shape[1]} wide, not {specs[name].width}")
        aligned |= len(rows) != len(times)
        features[name] = rows[np.minimum(np.arange(len(times)), len(rows) - 1)]
    has_audio = any(rows.any() for name, rows in features.items() if streams[name].modality == "sound")
    ranges = key_of(times.tolist())
    entry = Entry(video, Source("", 0, 0, ""), ranges, revision, float(times[:, 1].max()), has_audio, len(times))
    return Video(entry, times, features, np.zeros(len(times), bool)), aligned
