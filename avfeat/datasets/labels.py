"""A user's own labels: a CSV of `video,start,end[,score]` for clips, or of `video,topic` for whole videos."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from avfeat.datasets.splits import folds
from avfeat.errors import AvfeatError, some
from avfeat.observer import note
from avfeat.store.labels import Dataset, Labels
from avfeat.tables import Row, read_table

_END_TOLERANCE_SECONDS = 0.25  # the remainder that makes no clip


def read_labels(
    path: Path, videos: Iterable[str], times_of: Callable[[str], np.ndarray], others_allowed: bool = False
) -> Dataset:
    """Match a labels file to `videos`, whose clips `times_of` gives."""
    rows = read_table(path, [["video", "start", "end"], ["video", "topic"]])
    if not rows:
        raise AvfeatError(f"{path} has a header but no labels.")
    names = _Names(videos)
    rows_of: dict[str, list[Row]] = defaultdict(list)
    unknown: dict[str, Row] = {}
    for row in rows:
        if video := names.find(row):
            rows_of[video].append(row)
        else:
            unknown.setdefault(row["video"], row)
    if unknown and not others_allowed:
        raise AvfeatError(
            f"{next(iter(unknown.values())).where}: no such video: {some(unknown)}. Ids look like "
            f"{some(names.videos, 3)}. Correct or remove those lines, or extract those videos first."
        )
    timed = {"start", "end"} <= rows[0].cells.keys()
    spellings: dict[str, str] = {}
    largest = max(map(_score, rows)) or 1.0
    labels = {
        video: Labels(_topic(own, spellings), _target(own, times_of(video), largest).tolist() if timed else [])
        for video, own in sorted(rows_of.items())
    }
    return Dataset("labels", labels, folds({video: row.topic for video, row in labels.items()}))


def folder_topics(videos: Iterable[str]) -> Dataset:
    """Take each video's first folder as its topic."""
    topics = {video: video.partition("/")[0] for video in videos if "/" in video}
    return Dataset("labels", {video: Labels(topic) for video, topic in topics.items()}, folds(topics))


def span_target(times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The share of each clip that (start, end, score) spans cover, times the best score at each moment."""
    target = np.zeros(len(times))
    full_length = np.diff(times).max()
    for clip, (start, end) in enumerate(times):
        middles = spans[:, :2].mean(axis=1)
        holds = (start <= middles) & ((middles < end) | (clip == len(times) - 1))
        short = spans[:, 1] - spans[:, 0] < full_length - 1e-9
        near = spans[~short & (spans[:, 0] < end) & (spans[:, 1] > start)]
        edges = np.unique(np.clip([start, end, *near[:, :2].ravel()], start, end))
        inside = (near[:, :1] <= edges[:-1]) & (edges[1:] <= near[:, 1:2])
        covered = (inside * near[:, 2:]).max(axis=0, initial=0) @ np.diff(edges) / (end - start)
        target[clip] = max(covered, spans[short & holds, 2].max(initial=0))
    return target


def _score(row: Row) -> float:
    return row.number("score") if row.cells.get("score") else 1.0


def _target(rows: list[Row], times: np.ndarray, largest: float) -> np.ndarray:
    spans, length = [], times[:, 1].max()
    for row in rows:
        if not row.cells["start"] and not row.cells["end"]:  # a video with no highlight
            continue
        start, end = row.seconds("start"), row.seconds("end")
        if end < start:
            raise AvfeatError(f"{row.where}: the span ends ({end:g} s) before it starts ({start:g} s).")
        if start > length + _END_TOLERANCE_SECONDS:
            raise AvfeatError(
                f"{row.where}: the span starts at {start:g} s, but {row['video']} ends at {length:.2f} s. "
                "Times are seconds, M:SS or H:MM:SS.mmm."
            )
        if end > length + _END_TOLERANCE_SECONDS:
            note(f"{row.where}: the span runs to {end:g} s, past the end of {row['video']}; cut to {length:.2f} s.")
        spans.append((min(start, length), min(end, length), _score(row) / largest))
    return span_target(times, np.reshape(spans, (-1, 3)))


def _topic(rows: list[Row], spellings: dict[str, str]) -> str:
    """`Dogs` and `dogs.` are one topic, under the spelling met first."""
    typed = [row["topic"] for row in rows if row.cells.get("topic") or "start" not in row.cells]
    topics = {spellings.setdefault(unicodedata.normalize("NFKC", each).casefold().rstrip("."), each) for each in typed}
    if len(topics) > 1:
        raise AvfeatError(f"{rows[-1].where}: {rows[-1]['video']} has several topics ({some(sorted(topics))}).")
    return topics.pop() if topics else ""


class _Names:
    """Finds an id from a name as people type it: other slashes, other case, no extension, more or fewer folders."""

    def __init__(self, videos: Iterable[str]) -> None:
        self.videos = dict.fromkeys(videos)
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._tails: dict[str, set[str]] = defaultdict(set)
        for video in self.videos:
            path = self._plain(video)
            for form in (path, path.with_suffix("")):
                self._whole[str(form)].add(video)
                for tail in self._tails_of(form):
                    self._tails[tail].add(video)

    def find(self, row: Row) -> str | None:
        if (name := row["video"]) in self.videos:
            return name
        path = self._plain(name)
        tries = [self._whole.get(str(path)), self._tails.get(str(path)), *map(self._whole.get, self._tails_of(path))]
        matches = next(filter(None, tries), set())
        if len(matches) > 1:
            raise AvfeatError(f"{row.where}: {name!r} could be {some(sorted(matches))}. Write the id in full.")
        return next(iter(matches), None)

    @staticmethod
    def _plain(name: str) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))

    @staticmethod
    def _tails_of(path: PurePosixPath) -> list[str]:
        return ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
