"""YouTube Highlights (Sun et al., 2014): six topics, with overlapping clips of about 100 frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, structs

from avfeat.datasets import jsonl
from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.layouts import Exported, Layout, TextFiles, for_lighthouse, for_umt_highlights
from avfeat.errors import AvfeatError
from avfeat.files import read_json, read_json_lines
from avfeat.metrics import youtube as protocol
from avfeat.store.labels import Labels, Split

_LISTS = "*/vlist*.json"
_FILES = ("youtube_anno.json", "youtube_*.jsonl")
_CLIP_FRAMES, _STRIDE_FRAMES = 100, 50
Frames = list[tuple[float, float]]


class UmtVideo(Struct):
    fps: float
    frames: int
    domain: str
    clip: Frames
    match: list[int]  # 1 kept in the uploader's edit, -1 not, 0 borderline
    mturk: list[float] | None = None


class LighthouseRow(UmtVideo, kw_only=True):
    vid: str


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read the dataset's topic folders, UMT's JSON or Lighthouse's JSONL."""
    rows, splits = _read_folders(path) if path.is_dir() and any(path.glob(_LISTS)) else _read_files(path)
    labels, ranges = {}, {}
    for video, row in rows.items():
        fps = rate_of(video) or row.fps
        if not row.clip or len(row.clip) != len(row.match) or fps <= 0 or any(not 0 <= a < b for a, b in row.clip):
            raise AvfeatError(f"{path}: {video} needs a frame rate, clips that run forwards, and one label per clip.")
        labels[video] = Labels(
            row.domain,
            target=[float(match > 0) for match in row.match],
            ratings=[row.match],
            votes=row.mturk if row.mturk and len(row.mturk) == len(row.match) else [],
            fps=fps,
            seconds=row.frames / fps,
            title=row.domain,  # Lighthouse takes the topic as the query.
        )
        ranges[video] = np.array(row.clip) / fps
    return Annotations(labels, ranges, splits)


def ranges_for(frames: int, fps: float) -> np.ndarray:
    """Clips like the dataset's for any other video, in seconds."""
    starts = np.arange(0, max(frames - _STRIDE_FRAMES, 1), _STRIDE_FRAMES)
    return np.stack([starts, np.minimum(starts + _CLIP_FRAMES, frames)], axis=1) / fps


def _read_files(path: Path) -> tuple[dict[str, UmtVideo], dict[str, Split]]:
    rows: dict[str, UmtVideo] = {}
    subsets = jsonl.Subsets()
    for file in jsonl.files_at(path, *_FILES):
        if file.suffix.lower() == ".jsonl":
            own = {row.vid: row for row in read_json_lines(file, LighthouseRow)}
            subsets.add(file, own)
            rows |= own
        else:
            rows |= read_json(file, dict[str, UmtVideo])
    return rows, subsets.as_split("given", val_is_test=True)  # UMT's split, which is not the native one


def _read_folders(root: Path) -> tuple[dict[str, UmtVideo], dict[str, Split]]:
    rows, split = {}, Split()
    for folder in sorted({path.parent for path in root.glob(_LISTS)}):
        # vlist.json sorts first; vlist_sel.json is a part of it, with the same test videos.
        for ids, name in read_json(min(folder.glob("vlist*.json")), list[tuple[list[str], str]]):
            for video in ids:
                rows[video] = _read_video(folder / video, folder.name)
                (split.test if name.startswith("Test") else split.train).append(video)
    return rows, {"native": split}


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


def _to_umt(video: str, exported: Exported) -> UmtVideo:
    labels = exported.labels[video]
    return UmtVideo(
        fps=labels.fps,
        frames=round(labels.seconds * labels.fps),
        domain=labels.topic,
        clip=np.round(exported.times[video] * labels.fps).tolist(),
        match=labels.ratings[0],
        mturk=labels.votes,
    )


def _umt_annotations(exported: Exported) -> Mapping[str, object]:
    return {"youtube_anno.json": {video: _to_umt(video, exported) for video in exported.labels}}


def _lighthouse_rows(video: str, exported: Exported) -> list[dict[str, Any]]:
    row = _to_umt(video, exported)
    common = {"qid": video, "query": row.domain, "duration": exported.labels[video].seconds, "vid": video}
    kept = {"relevant_clip_ids": None, "relevant_windows": None, "label": [[int(match > 0)] for match in row.match]}
    return [common | kept | structs.asdict(row)]


def _recognises(path: Path) -> bool:
    return bool(jsonl.files_at(path, _LISTS, *_FILES)) if path.is_dir() else "match" in jsonl.first_record(path)


DATASET = Definition(
    name="youtube",
    read=read,
    recognises=_recognises,
    pipeline="youtube",
    metrics=protocol.METRICS,
    ranges_for=ranges_for,
    layouts={
        "umt": Layout(for_umt_highlights, annotations=_umt_annotations),
        "lighthouse": Layout(
            for_lighthouse,
            TextFiles("clip_text/{}.npz", advice_without="Run `avfeat prepare` again, so that the store has queries."),
            jsonl.writer("youtube_highlight_{}_release.jsonl", _lighthouse_rows, test_is_val=True),
        ),
    },
)
