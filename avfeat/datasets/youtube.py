"""YouTube Highlights (Sun et al., 2014): six topics, with overlapping clips of about 100 frames."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from avfeat.datasets.annotations import Annotations, RateOf
from avfeat.errors import AvfeatError
from avfeat.files import read_json
from avfeat.store.labels import Labels, Split

_CLIP_FRAMES, _STRIDE_FRAMES = 100, 50
Frames = list[tuple[float, float]]


class UmtVideo(Struct):
    fps: float
    frames: int
    domain: str
    clip: Frames
    match: list[int]  # 1 kept in the uploader's edit, -1 not, 0 borderline
    mturk: list[float] | None = None


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read the dataset's topic folders, or UMT's JSON."""
    if path.is_dir() and not any(path.glob("*/vlist*.json")):
        path = next(path.glob("youtube_anno.json"), path)
    rows, native = _read_folders(path) if path.is_dir() else (read_json(path, dict[str, UmtVideo]), None)
    labels, ranges = {}, {}
    for video, row in rows.items():
        fps = rate_of(video) or row.fps
        if not row.clip or len(row.clip) != len(row.match) or fps <= 0 or any(not 0 <= a < b for a, b in row.clip):
            raise AvfeatError(f"{path}: {video} needs a frame rate, clips that run forwards, and one label a clip.")
        target = [float(match > 0) for match in row.match]
        votes = row.mturk if row.mturk and len(row.mturk) == len(target) else []
        labels[video] = Labels(row.domain, target, [row.match], votes, fps=fps, seconds=row.frames / fps)
        ranges[video] = np.array(row.clip) / fps
    return Annotations(labels, ranges, native, regular=False)


def ranges_for(frames: int, fps: float) -> np.ndarray:
    """Clips like the dataset's for any other video, in seconds."""
    starts = np.arange(0, max(frames - _STRIDE_FRAMES, 1), _STRIDE_FRAMES)
    return np.stack([starts, np.minimum(starts + _CLIP_FRAMES, frames)], axis=1) / fps


def to_umt(labels: Labels, times: np.ndarray) -> UmtVideo:
    clip = np.round(times * labels.fps).tolist()
    return UmtVideo(labels.fps, round(labels.seconds * labels.fps), labels.topic, clip, labels.ratings[0], labels.votes)


def _read_folders(root: Path) -> tuple[dict[str, UmtVideo], Split]:
    rows, split = {}, Split()
    for folder in sorted({path.parent for path in root.glob("*/vlist*.json")}):
        # vlist.json sorts first; vlist_sel.json is a part of it, with the same test videos.
        for ids, name in read_json(min(folder.glob("vlist*.json")), list[tuple[list[str], str]]):
            for video in ids:
                rows[video] = _read_video(folder / video, folder.name)
                (split.test if name.startswith("Test") else split.train).append(video)
    return rows, split


def _read_video(folder: Path, topic: str) -> UmtVideo:
    clips = read_json(folder / "clip.json", Frames)
    frames = round(max((end for _, end in clips), default=0))
    match = read_json(folder / "match_label.json", tuple[Any, list[int]])[1]
    votes, info = folder / "mturk_label.json", folder / "info.json"
    mturk = read_json(votes, tuple[Any, list[float]])[1] if votes.exists() else None
    # These files give no frame rate. Without the video, it is estimated from the length in whole seconds.
    seconds = read_json(info, list[Any])[3:4] if info.exists() else []
    fps = frames / seconds[0] if seconds and isinstance(seconds[0], int | float) and seconds[0] > 0 else 30.0
    return UmtVideo(fps, frames, topic, clips, match, mturk)
