"""A store as Parquet tables: videos, clips, and one for each track with its own times."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from avfeat.errors import AvfeatError
from avfeat.store import Events, Rows, Spec, Video

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise AvfeatError("Parquet needs the extra: run `pip install '.[parquet]'` in avfeat's folder.") from error

_ROW_GROUP_BYTES = 64 << 20  # of the videos that are held before they are written
_BYTES_PER_ROW = 200  # beside its vectors
_VECTOR = pa.list_(pa.float32())
_SPAN = {"video": pa.string(), "number": pa.int32(), "start": pa.float64(), "end": pa.float64()}
_EVENT = {"text": pa.string(), "label": pa.string(), "score": pa.float64()}
_VIDEO = {
    "video": pa.string(),
    "source": pa.string(),
    "sha256": pa.string(),
    "seconds": pa.float64(),
    "has_audio": pa.bool_(),
    "tracks": pa.list_(pa.string()),
    "facts": pa.string(),  # JSON, by track
}


def write_tables(videos: Iterable[Video], specs: Mapping[str, Spec], root: Path) -> int:
    """A feature that a video lacks is null in its clips. Returns the number of videos."""
    features = {name: _unlike(name, [*_SPAN, "damaged"]) for name, spec in specs.items() if spec.kind == "clips"}
    tracks = {name: _unlike(name, ["videos", "clips"]) for name, spec in specs.items() if spec.kind != "clips"}
    schemas = {"videos": _VIDEO, "clips": _SPAN | {"damaged": pa.bool_()} | dict.fromkeys(features.values(), _VECTOR)}
    for name, table in tracks.items():
        schemas[table] = _SPAN | (_EVENT if specs[name].kind == "events" else {"vector": _VECTOR})
    count = 0
    with ExitStack() as stack:
        writers = {}
        for table, columns in schemas.items():
            path = root / f"{table.replace('/', '_').replace(':', '_')}.parquet"
            plain = [column for column, kind in columns.items() if kind != _VECTOR]  # Vectors gain nothing from these.
            writer = pq.ParquetWriter(path, pa.schema(columns), use_dictionary=plain, write_statistics=plain)
            writers[table] = stack.enter_context(writer)
        for group in _row_groups(videos):
            contents = {"videos": _video_columns(group), "clips": _clip_columns(group, features)}
            contents |= {table: _track_columns(group, name, specs[name]) for name, table in tracks.items()}
            for table, content in contents.items():
                writers[table].write_table(pa.table(content, writers[table].schema))
            count += len(group)
    return count


def _row_groups(videos: Iterable[Video]) -> Iterator[list[Video]]:
    group, size = [], 0
    for video in videos:
        group.append(video)
        for track in video.tracks.values():
            size += _BYTES_PER_ROW * len(track) + (track.vectors.nbytes if isinstance(track, Rows) else 0)
        size += _BYTES_PER_ROW * (len(video.times) + 10)
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _video_columns(videos: Sequence[Video]) -> dict[str, Any]:
    def facts(video: Video) -> str:
        events = {name: track.facts for name, track in video.own_tracks.items() if isinstance(track, Events)}
        return msgspec.json.encode(events).decode()

    return {
        "video": [video.id for video in videos],
        "source": [video.source or None for video in videos],
        "sha256": [video.entry.source.sha256 or None for video in videos],
        "seconds": [video.seconds for video in videos],
        "has_audio": [video.has_audio for video in videos],
        "tracks": [[*video.features, *video.own_tracks] for video in videos],
        "facts": [facts(video) for video in videos],
    }


def _clip_columns(videos: Sequence[Video], features: Mapping[str, str]) -> dict[str, Any]:
    columns = _span_columns([video.id for video in videos], [video.times for video in videos])
    columns["damaged"] = np.concatenate([video.damaged for video in videos])
    for name, column in features.items():
        columns[column] = _vectors([video.features.get(name) for video in videos], [len(v.times) for v in videos])
    return columns


def _track_columns(videos: Sequence[Video], name: str, spec: Spec) -> dict[str, Any]:
    tracks: dict[str, Any] = {video.id: video.own_tracks[name] for video in videos if name in video.own_tracks}
    columns = _span_columns(list(tracks), [track.times for track in tracks.values()])
    if spec.kind != "events":
        return columns | {"vector": _vectors([t.vectors for t in tracks.values()], [len(t) for t in tracks.values()])}
    return columns | {key: [getattr(event, key) for track in tracks.values() for event in track] for key in _EVENT}


def _span_columns(ids: list[str], times: list[np.ndarray]) -> dict[str, Any]:
    counts, joined = [len(each) for each in times], np.concatenate([np.zeros((0, 2)), *times])
    return {
        "video": pa.array(ids, pa.string()).take(np.repeat(np.arange(len(ids)), counts)),
        "number": np.concatenate([np.arange(count, dtype=np.int32) for count in [0, *counts]]),
        "start": joined[:, 0],
        "end": joined[:, 1],
    }


def _vectors(arrays: list[np.ndarray | None], counts: list[int]) -> Any:
    widths = np.repeat(np.array([0 if rows is None else rows.shape[1] for rows in arrays], np.int32), counts)
    values = np.concatenate([np.zeros(0, np.float32), *(rows.ravel() for rows in arrays if rows is not None)])
    offsets = np.concatenate([[0], np.cumsum(widths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(widths == 0))


def _unlike(name: str, taken: Sequence[str]) -> str:
    return f"track_{name}" if name.lower() in taken else name
