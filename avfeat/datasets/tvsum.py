"""TVSum (Song et al., 2015): 50 videos in 10 topics, each 2 s shot rated 1 to 5 by 20 annotators."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from msgspec import Struct

from avfeat.datasets.annotations import CLIP_SECONDS, Annotations, RateOf, regular_ranges
from avfeat.errors import AvfeatError
from avfeat.files import read_json, read_text
from avfeat.store.labels import Labels
from avfeat.tables import read_table

_USUAL_RATES = np.array([15, 24000 / 1001, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60])
# An id, a topic, ratings as annotators x frames, and the frame rate if the annotations imply one.
Rated = tuple[str, str, np.ndarray, float | None]


class UmtVideo(Struct):
    fps: float
    frames: int
    domain: str
    anno: list[list[float]]  # clips x annotators


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read the .mat, the -anno.tsv or UMT's JSON, or the first of them that a folder holds."""
    if path.is_dir():
        found = (p for name in ("*tvsum50.mat", "*-anno.tsv", "tvsum_anno.json") for p in sorted(path.rglob(name)))
        path = next(found, path)
    labels = {}
    if path.suffix.lower() == ".json":
        for video, row in read_json(path, dict[str, UmtVideo]).items():
            if len({len(clip) for clip in row.anno}) != 1 or row.fps <= 0:
                raise AvfeatError(f"{path}: {video} needs a frame rate, and one rating an annotator for each clip.")
            labels[video] = _labels(row.domain, np.array(row.anno).T, row.fps, row.frames)
    elif path.is_file():
        for video, topic, ratings, implied in _read_mat(path) if path.suffix.lower() == ".mat" else _read_tsv(path):
            if not (fps := rate_of(video) or implied):
                raise AvfeatError(f"{path} gives no frame rate for {video}. Put ydata-tvsum50-info.tsv beside it.")
            labels[video] = _labels(topic, clip_ratings(ratings, fps), fps, ratings.shape[1])
    return Annotations(labels, {video: regular_ranges(row.clips) for video, row in labels.items()})


def clip_ratings(frame_ratings: np.ndarray, fps: float) -> np.ndarray:
    """Each whole clip takes the ratings of its middle frame."""
    clips = int(frame_ratings.shape[1] / fps / CLIP_SECONDS + 1e-6)
    return frame_ratings[:, ((np.arange(clips) + 0.5) * CLIP_SECONDS * fps + 1e-6).astype(int)]


def to_umt(labels: Labels, times: np.ndarray) -> UmtVideo:
    anno = np.transpose(labels.ratings).astype(float).tolist()
    return UmtVideo(labels.fps, round(labels.seconds * labels.fps), labels.topic, anno)


def _labels(topic: str, ratings: np.ndarray, fps: float, frames: int) -> Labels:
    target = (ratings.mean(axis=0) - 1) / 4
    return Labels(topic, target.tolist(), ratings.astype(int).tolist(), fps=fps, seconds=frames / fps)


def _implied_rate(frames: int, seconds: float, precision: float) -> float:
    """The stated length is rounded and counts the sound too, so prefer a usual rate that it allows."""
    usual = float(_USUAL_RATES[np.abs(_USUAL_RATES - frames / seconds).argmin()])
    return usual if abs(frames / usual - seconds) <= precision else frames / seconds


def _read_mat(path: Path) -> Iterator[Rated]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            columns = (file["tvsum50"][name][()].ravel() for name in ("video", "category", "user_anno", "length"))
            for references in zip(*columns, strict=True):
                video, topic, ratings, length = (file[reference][()] for reference in references)
                video, topic = ("".join(map(chr, codes.ravel())) for codes in (video, topic))
                yield video, topic, ratings, _implied_rate(ratings.shape[1], length.item(), 0.1)
    except (OSError, KeyError) as error:
        raise AvfeatError(f"{path} is not TVSum's ydata-tvsum50.mat ({error}).") from error


def _read_tsv(path: Path) -> Iterator[Rated]:
    rows = defaultdict(list)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                video, topic, scores = (cell.strip(' "') for cell in line.strip().split("\t"))
                rows[video, topic].append(np.array(scores.split(","), dtype=int))
        except ValueError as error:
            raise AvfeatError(
                f"{path}, line {number}: expected an id, a category and comma-separated ratings, between tabs."
            ) from error
    lengths: dict[str, float] = {}
    for info in path.parent.glob("*-info.tsv"):
        lengths |= {row["video_id"]: row.seconds("length") for row in read_table(info, [["video_id", "length"]])}
    for (video, topic), ratings in rows.items():
        if len(set(map(len, ratings))) > 1:
            raise AvfeatError(f"{path}: the rows of {video} differ in length. Is the file cut short?")
        implied = _implied_rate(len(ratings[0]), lengths[video], 1.0) if lengths.get(video) else None
        yield video, topic, np.stack(ratings), implied
