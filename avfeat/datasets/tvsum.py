"""TVSum (Song et al., 2015): 50 videos in 10 topics, each 2 s shot rated 1 to 5 by 20 annotators."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from msgspec import Struct

from avfeat.datasets import jsonl
from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.layouts import Exported, Layout, TextFiles, for_lighthouse, for_umt_highlights
from avfeat.errors import AvfeatError
from avfeat.files import read_json, read_json_lines, read_text
from avfeat.metrics import tvsum as protocol
from avfeat.store.labels import Labels
from avfeat.tables import read_table

_FILES = ("**/*tvsum50.mat", "**/*-anno.tsv", "**/tvsum_anno.json", "tvsum_*.jsonl")
_USUAL_RATES = np.array([15, 24000 / 1001, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60])
_RATE_IF_UNKNOWN = 30.0


@dataclass(frozen=True)
class NativeVideo:
    id: str
    topic: str
    title: str
    ratings: np.ndarray  # (annotators, frames)
    fps: float | None  # if the annotations imply a rate


class UmtVideo(Struct):
    fps: float
    frames: int
    domain: str
    anno: list[list[float]]  # clips x annotators
    title: str = ""


class LighthouseRow(Struct):
    vid: str
    query: str  # the title
    domain: str
    label: list[list[float]]  # clips x annotators


def read(path: Path, rate_of: RateOf) -> Annotations:
    """Read the .mat, the -anno.tsv, UMT's JSON or Lighthouse's JSONL, or the first of them that a folder holds."""
    labels, subsets = dict[str, Labels](), jsonl.Subsets()
    for file in jsonl.files_at(path, *_FILES):
        if file.suffix.lower() == ".jsonl":
            rows = read_json_lines(file, LighthouseRow)
            subsets.add(file, (row.vid for row in rows))
            labels |= {row.vid: _labels(row.vid, _from_lighthouse(row, rate_of(row.vid)), file) for row in rows}
        elif file.suffix.lower() == ".json":
            labels |= {video: _labels(video, row, file) for video, row in read_json(file, dict[str, UmtVideo]).items()}
        else:
            for video in _read_mat(file) if file.suffix.lower() == ".mat" else _read_tsv(file):
                if not (fps := rate_of(video.id) or video.fps):
                    raise AvfeatError(
                        f"{file} gives no frame rate for {video.id}. Put ydata-tvsum50-info.tsv beside it."
                    )
                anno = clip_ratings(video.ratings, fps).T.tolist()
                row = UmtVideo(fps, frames=video.ratings.shape[1], domain=video.topic, anno=anno, title=video.title)
                labels[video.id] = _labels(video.id, row, file)
    ranges = {video: DATASET.regular_ranges(row.clips) for video, row in labels.items()}
    return Annotations(labels, ranges, subsets.as_split("given", val_is_test=True))


def clip_ratings(frame_ratings: np.ndarray, fps: float) -> np.ndarray:
    """Each whole clip takes the ratings of its middle frame."""
    clip_frames = DATASET.clip_seconds * fps
    clips = int(frame_ratings.shape[1] / clip_frames + 1e-6)
    return frame_ratings[:, ((np.arange(clips) + 0.5) * clip_frames + 1e-6).astype(int)]


def _from_lighthouse(row: LighthouseRow, measured_rate: float | None) -> UmtVideo:
    """Its `duration` counts whole clips, so the length is known only to within a clip."""
    fps = measured_rate or _RATE_IF_UNKNOWN
    frames = round((len(row.label) + 0.5) * DATASET.clip_seconds * fps)
    return UmtVideo(fps, frames, domain=row.domain, anno=row.label, title=row.query)


def _labels(video: str, row: UmtVideo, file: Path) -> Labels:
    if len({len(clip) for clip in row.anno}) != 1 or row.fps <= 0:
        raise AvfeatError(f"{file}: {video} needs a frame rate, and each annotator's rating for each clip.")
    ratings = np.array(row.anno).T
    return Labels(
        row.domain,
        target=((ratings.mean(axis=0) - 1) / 4).tolist(),
        ratings=ratings.astype(int).tolist(),
        fps=row.fps,
        seconds=row.frames / row.fps,
        title=row.title,
    )


def _implied_rate(frames: int, seconds: float, precision: float) -> float:
    """The stated length is rounded and counts the sound too, so prefer a usual rate that it allows."""
    usual = float(_USUAL_RATES[np.abs(_USUAL_RATES - frames / seconds).argmin()])
    return usual if abs(frames / usual - seconds) <= precision else frames / seconds


def _read_mat(path: Path) -> Iterator[NativeVideo]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            table = file["tvsum50"]

            def cell(column: str, row: int) -> np.ndarray:
                return file[table[column][()].ravel()[row]][()]

            def text(column: str, row: int) -> str:
                return "".join(map(chr, cell(column, row).ravel()))

            for row in range(table["video"].size):
                ratings = cell("user_anno", row)
                yield NativeVideo(
                    id=text("video", row),
                    topic=text("category", row),
                    title=text("title", row) if "title" in table else "",
                    ratings=ratings,
                    fps=_implied_rate(ratings.shape[1], cell("length", row).item(), 0.1),
                )
    except (OSError, KeyError) as error:
        raise AvfeatError(f"{path} is not TVSum's ydata-tvsum50.mat ({error}).") from error


def _read_tsv(path: Path) -> Iterator[NativeVideo]:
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
    lengths, titles = dict[str, float](), dict[str, str]()
    for info in path.parent.glob("*-info.tsv"):
        for row in read_table(info, [["video_id", "length"]]):
            lengths[row["video_id"]], titles[row["video_id"]] = row.seconds("length"), row.cells.get("title", "")
    for (video, topic), ratings in rows.items():
        if len(set(map(len, ratings))) > 1:
            raise AvfeatError(f"{path}: the rows of {video} differ in length. Is the file cut short?")
        implied = _implied_rate(len(ratings[0]), lengths[video], 1.0) if lengths.get(video) else None
        yield NativeVideo(video, topic, title=titles.get(video, ""), ratings=np.stack(ratings), fps=implied)


def _to_umt(labels: Labels) -> UmtVideo:
    anno = np.transpose(labels.ratings).astype(float).tolist()
    return UmtVideo(labels.fps, round(labels.seconds * labels.fps), labels.topic, anno, labels.title)


def _umt_annotations(exported: Exported) -> Mapping[str, object]:
    return {"tvsum_anno.json": {video: _to_umt(labels) for video, labels in exported.labels.items()}}


def _lighthouse_rows(video: str, exported: Exported) -> list[dict[str, Any]]:
    labels = exported.labels[video]
    row = {"qid": video, "query": labels.title, "duration": labels.clips, "vid": video, "domain": labels.topic}
    return [row | {"relevant_clip_ids": None, "relevant_windows": None, "label": _to_umt(labels).anno}]


def _recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(jsonl.files_at(path, *_FILES))
    first = jsonl.first_record(path)
    native = path.suffix.lower() == ".mat" or path.name.endswith("-anno.tsv")
    return native or "anno" in first or ("label" in first and "match" not in first)


_NO_TITLES = "This store has no titles, which are TVSum's queries. Run `avfeat prepare` again to add them"
DATASET = Definition(
    name="tvsum",
    read=read,
    recognises=_recognises,
    pipeline="tvsum",
    topics=("VT", "VU", "GA", "MS", "PK", "PR", "FM", "BK", "BT", "DS"),
    metrics=protocol.METRICS,
    layouts={
        "umt": Layout(
            for_umt_highlights,
            TextFiles("query_features/{}.npz", key="token", advice_without=f"{_NO_TITLES}, or set query_path=None."),
            _umt_annotations,
        ),
        "lighthouse": Layout(
            partial(for_lighthouse, has_i3d=True),
            TextFiles("clip_text/{}.npz", key="token", advice_without=f"{_NO_TITLES}."),
            jsonl.writer("tvsum_{}_release.jsonl", _lighthouse_rows, test_is_val=True),
        ),
    },
)
