"""A user's own labels: a CSV of spans (`video,start,end`), of whole videos (`video,score`) or of topics."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from avfeat.datasets.definition import Annotations, Definition, RateOf
from avfeat.datasets.names import Names
from avfeat.datasets.splits import folds
from avfeat.datasets.targets import span_target
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.metrics import labels as protocol
from avfeat.metrics import moments
from avfeat.observer import note
from avfeat.store import Store
from avfeat.store.labels import Dataset, Labels, Query, Span
from avfeat.tables import Row, read_table

HEADERS = [["video", "start", "end"], ["video", "score"], ["video", "topic"]]
_END_TOLERANCE_SECONDS = 0.25  # the remainder that makes no clip


def read_labels(
    path: Path,
    sources: Mapping[str, str],
    times_of: Callable[[str], np.ndarray],
    *,
    others_allowed: bool = False,
    empty_allowed: bool = False,
) -> Dataset:
    """Match a labels file to videos. `sources` maps each id to its file ("" if unknown), and `times_of` to its clips.

    With `others_allowed`, rows may name videos that `sources` lacks; they are listed in `left_out`.
    """
    rows = read_table(path, HEADERS)
    if not rows and not empty_allowed:
        raise AvfeatError(f"{path} has a header but no labels.")
    if rows and len(times := {"start", "end"} & rows[0].cells.keys()) == 1:
        raise AvfeatError(f"{path} has a column `{times.pop()}`, but a span needs both `start` and `end`.")
    rows_of, unknown = _rows_by_video(rows, Names(sources, path.parent), others_allowed)
    largest = max(map(row_score, rows), default=0) or 1.0
    spellings: dict[str, str] = {}
    labels = {}
    for video, own in sorted(rows_of.items()):
        topic = _topic(own, spellings)
        judged = "start" in own[0].cells or "score" in own[0].cells
        labels[video] = _clip_labels(video, topic, own, times_of(video), largest) if judged else Labels(topic)
    splits = folds({video: row.topic for video, row in labels.items()})
    return Dataset(DATASET.name, labels, splits, left_out=dict.fromkeys(unknown, "missing"))


def read_store_labels(path: Path, store: Store, *, others_allowed: bool = False) -> Dataset:
    sources = {entry.id: entry.source.path for entry in store.entries()}
    return read_labels(path, sources, lambda video: store.read(video, []).times, others_allowed=others_allowed)


def folder_topics(videos: Iterable[str]) -> Dataset:
    """Take each video's first folder as its topic."""
    spellings: dict[str, str] = {}
    topics = {video: _spelling(video.partition("/")[0], spellings) for video in videos if "/" in video}
    return Dataset(DATASET.name, {video: Labels(topic) for video, topic in topics.items()}, folds(topics))


def plain_topic(topic: str) -> str:
    """The same for `Dogs`, `DOGS` and `dogs.`, which are one topic."""
    return " ".join(unicodedata.normalize("NFKC", topic).casefold().split()).rstrip(".")


def _rows_by_video(rows: list[Row], names: Names, others_allowed: bool) -> tuple[dict[str, list[Row]], list[str]]:
    # Among some of a folder's videos, `x.mp4` beside `a/x.mp4` is another video unless the files show otherwise.
    named_exactly = {names.exact(row) for row in rows} if others_allowed else set()
    unverifiable = {video for video in named_exactly if video and not Path(names.sources[video]).is_file()}
    rows_of: dict[str, list[Row]] = defaultdict(list)
    unknown: dict[str, Row] = {}
    for row in rows:
        video = names.find(row)
        if video and (video not in unverifiable or names.exact(row)):
            rows_of[video].append(row)
        else:
            unknown.setdefault(row["video"], row)
    if unknown and not others_allowed:
        name, row = next(iter(unknown.items()))
        namesakes = names.namesakes(name)
        if row.cells.get("bytes") and names.named(row):
            hint = "The video of that name has another size than `bytes` says. Empty that cell if it is the same."
        elif namesakes:
            hint = f"The id {namesakes[0]} is another file ({names.sources[namesakes[0]]}); if you mean it, write that."
        else:
            hint = f"Ids look like {some(names.sources, 3)}."
        if not name.isascii() and not namesakes:
            hint += " If a name looks garbled, save the file as UTF-8."
        raise AvfeatError(
            f"{row.where}: no such video: {some(unknown)}. {hint} "
            "Correct or remove those lines, or extract those videos first."
        )
    return rows_of, list(unknown)


def _clip_labels(video: str, topic: str, rows: list[Row], times: np.ndarray, largest: float) -> Labels:
    length = float(times[:, 1].max())
    # Of two rows for the same span and query, the later counts: that is how a verdict is changed by adding a row.
    scores = {(*_span(row, length), _query(row)): row_score(row) / largest for row in rows}
    spans = sorted((start, end, score) for (start, end, _), score in scores.items())
    whole = [score for start, end, score in spans if start + length - end <= _END_TOLERANCE_SECONDS]
    windows = defaultdict(list)
    for (start, end, text), score in scores.items():
        if text and score > 0:
            windows[text].append((start, end))
    table = np.array(spans)
    return Labels(
        topic,
        target=span_target(times, table).tolist(),
        queries=[Query(f"{video}: {text}", text, windows=sorted(own)) for text, own in sorted(windows.items())],
        seconds=length,
        marked=span_target(times, np.column_stack([table[:, :2], np.ones(len(table))])).tolist(),
        spans=[Span(*span) for span in spans],
        whole=max(whole, default=None),
    )


def _query(row: Row) -> str:
    return " ".join(row["query"].split()) if row.cells.get("query") else ""


def _is_whole_video(row: Row) -> bool:
    return not row.cells.get("start") and not row.cells.get("end")


def row_score(row: Row) -> float:
    """Without a score, a span is a highlight, and a row with no times says that its video has none."""
    if row.cells.get("score") or ("score" in row.cells and "start" not in row.cells):
        return row.number("score")
    return 0.0 if _is_whole_video(row) else 1.0


def row_span(row: Row) -> tuple[float, float] | None:
    """A row's start and end; None if it is about the whole video."""
    if _is_whole_video(row):
        return None
    start, end = row.seconds("start"), row.seconds("end")
    if end < start:
        raise AvfeatError(f"{row.where}: the span ends ({end:g} s) before it starts ({start:g} s).")
    return start, end


def _span(row: Row, length: float) -> tuple[float, float]:
    start, end = row_span(row) or (0.0, length)
    if start > length + _END_TOLERANCE_SECONDS:
        raise AvfeatError(
            f"{row.where}: the span starts at {start:g} s, but {row['video']} ends at {length:.2f} s. "
            "Times are seconds, M:SS or H:MM:SS.mmm."
        )
    if end > length + _END_TOLERANCE_SECONDS:
        note(f"{row.where}: the span runs to {end:g} s, past the end of {row['video']}; cut to {length:.2f} s.")
    return min(start, length), min(end, length)


def _topic(rows: list[Row], spellings: dict[str, str]) -> str:
    required = not {"start", "score"} & rows[0].cells.keys()
    topics = {_spelling(row["topic"], spellings) for row in rows if required or row.cells.get("topic")}
    if len(topics) > 1:
        raise AvfeatError(f"{rows[-1].where}: {rows[-1]['video']} has several topics ({some(sorted(topics))}).")
    return topics.pop() if topics else ""


def _spelling(topic: str, spellings: dict[str, str]) -> str:
    """A topic goes by the spelling that was met first."""
    return spellings.setdefault(plain_topic(topic), topic)


def _needs_videos(path: Path, rate_of: RateOf) -> Annotations:
    raise UsageError(f"Your own labels need no `prepare`. Run `avfeat extract`, then `avfeat train --labels {path}`.")


DATASET = Definition(
    name="labels",
    read=_needs_videos,
    metrics=protocol.METRICS,
    moment_metrics=moments.OVERALL,
    users_own=True,
)
