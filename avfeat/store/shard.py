"""One HDF5 file: a table of videos, and their rows end to end. docs/store.md gives the layout."""

import io
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import msgspec
import numpy as np
from msgspec import structs

from avfeat.storage import Location, storage_at
from avfeat.store.places import Place, spec_keys
from avfeat.store.records import FORMAT_VERSION, Entry, Source, Spec, Video, check_version
from avfeat.store.tracks import Event, Events, Rows, Track

# What h5py and msgspec raise on a damaged file.
DAMAGE = (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError, msgspec.MsgspecError)
_CHUNK_BYTES = 128 << 10
_ENTRY_FIELDS = tuple(field for field in Entry.__struct_fields__ if field != "source")
_VERSION_1_DEFAULTS: dict[str, Any] = {"format_version": 1, "ctime_ns": 0}  # for the columns that it lacks


@dataclass(frozen=True)
class Table:
    """What a shard holds, without the arrays."""

    features: dict[str, str]  # name to the key of its spec
    precision: dict[str, str]
    entries: list[Entry]


class _StoredEvents(msgspec.Struct):
    events: list[Event]
    facts: dict[str, Any]


def is_shard(name: str) -> bool:
    return name.endswith(".h5") and not name.startswith(".")


def write_shard(store: Location, videos: Sequence[Video], specs: Mapping[str, Spec]) -> tuple[str, int, Table]:
    """Write videos that have the same tracks and precision to a new shard. Returns its name, size and table."""
    starts = _offsets(len(video.times) for video in videos).tolist()
    entries = [structs.replace(video.entry, first_row=row) for video, row in zip(videos, starts, strict=False)]
    first = videos[0]
    precision = {name: first.precision[name] for name in first.tracks if first.precision.get(name)}
    # Built in memory: HDF5 cannot close a file cleanly on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        _write_rows(file, "videos", _to_table(entries))
        _write_rows(file, "times", np.concatenate([video.times for video in videos], dtype=np.float64))
        _write_rows(file, "damaged", np.concatenate([video.damaged for video in videos], dtype=bool))
        features, tracks = file.create_group("features"), file.create_group("tracks")
        for name in first.tracks:
            if name in first.features:
                rows = np.concatenate([video.features[name] for video in videos], dtype=np.float32)
                stored = _write_rows(features, _hdf5_name(name), rows)
            else:
                stored = tracks.create_group(_hdf5_name(name))
                _write_tracks(stored, [video.own_tracks[name] for video in videos], specs[name].width)
            stored.attrs["spec"] = np.bytes_(msgspec.json.encode(specs[name]))
            if name in precision:
                stored.attrs["precision"] = np.bytes_(precision[name])
    name = f"{time.time_ns():019d}-{uuid.uuid4().hex[:8]}.h5"
    storage_at(store).put(f"shards/{name}", image.getbuffer())
    return name, image.getbuffer().nbytes, Table(spec_keys({n: specs[n] for n in first.tracks}), precision, entries)


class Shard:
    """An open shard. With `whole`, each array is read in one piece, which is quicker if most videos are wanted."""

    def __init__(self, store: Location, name: str, whole: bool = False) -> None:
        # Shards never change, and cluster file systems often cannot lock.
        self._file = h5py.File(storage_at(store).readable(f"shards/{name}"), "r", locking=False)
        check_version(int(self._file.attrs["format_version"]), store / f"shards/{name}")
        self._whole = whole
        self._arrays: dict[str, h5py.Dataset | np.ndarray] = {}
        self._described: dict[str, tuple[str, str]] = {}

    def close(self) -> None:
        self._file.close()

    def specs(self) -> dict[str, Spec]:
        return {name: msgspec.json.decode(bytes(each.attrs["spec"]), type=Spec) for name, each in self._stored()}

    def table(self) -> Table:
        rows, entries = self._file["videos"][()], []
        for row in rows.tolist():
            values = (value.decode() if isinstance(value, bytes) else value for value in row)
            fields = _VERSION_1_DEFAULTS | dict(zip(rows.dtype.names, values, strict=True))
            source = Source(*(fields.pop(field) for field in Source.__struct_fields__))
            entries.append(Entry(source=source, **fields))
        precision = {
            name: each.attrs["precision"].decode() for name, each in self._stored() if "precision" in each.attrs
        }
        return Table(spec_keys(self.specs()), precision, entries)

    def read(self, place: Place, names: Iterable[str]) -> Video:
        start, end = place.entry.first_row, place.entry.first_row + place.entry.clips
        video = Video(place.entry, self._rows("times", start, end), {}, self._rows("damaged", start, end))
        for name in names:
            path, precision = self._describe(name)
            if path.startswith("features/"):
                video.features[name] = self._rows(path, start, end)
            else:
                video.own_tracks[name] = self._track(path, place.position)
            if precision:
                video.precision[name] = precision
        return video

    def _stored(self) -> list[tuple[str, Any]]:
        groups = [self._file[group] for group in ("features", "tracks") if group in self._file]
        return [(name.replace("|", "/"), each) for group in groups for name, each in group.items()]

    def _describe(self, name: str) -> tuple[str, str]:
        """A feature's path in the file, and its precision."""
        if name not in self._described:
            path = f"features/{_hdf5_name(name)}"
            try:
                stored = self._file[path]
                self._arrays[path] = stored[()] if self._whole else stored
            except KeyError:
                path = f"tracks/{_hdf5_name(name)}"
                stored = self._file[path]
            self._described[name] = path, stored.attrs["precision"].decode() if "precision" in stored.attrs else ""
        return self._described[name]

    def _track(self, path: str, position: int) -> Track:
        start, end = self._rows(f"{path}/offsets", position, position + 2).tolist()
        if f"{path}/json" in self._arrays or f"{path}/json" in self._file:
            stored = msgspec.json.decode(self._rows(f"{path}/json", start, end).tobytes(), type=_StoredEvents)
            return Events(stored.events, stored.facts)
        return Rows(self._rows(f"{path}/times", start, end), self._rows(f"{path}/vectors", start, end))

    def _rows(self, path: str, start: int, end: int) -> np.ndarray:
        if path not in self._arrays:
            self._arrays[path] = self._file[path][()] if self._whole else self._file[path]
        rows = self._arrays[path][start:end]
        return rows.copy() if self._whole else rows  # A view would keep the whole shard in memory.


def _hdf5_name(feature: str) -> str:
    return feature.replace("/", "|")  # HDF5 reads a slash as a folder.


def _offsets(lengths: Iterable[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int64)


def _to_table(entries: Sequence[Entry]) -> np.ndarray:
    """Text columns have a fixed width, which puts them under the checksum."""
    columns = {field: [getattr(entry, field) for entry in entries] for field in _ENTRY_FIELDS}
    columns |= {field: [getattr(entry.source, field) for entry in entries] for field in Source.__struct_fields__}
    arrays = [np.array([v.encode() if isinstance(v, str) else v for v in column]) for column in columns.values()]
    return np.rec.fromarrays(arrays, [(name, array.dtype) for name, array in zip(columns, arrays, strict=True)])


def _write_tracks(group: h5py.Group, tracks: Sequence[Any], width: int) -> None:
    """One track of each video, end to end. Video `i` has the part from `offsets[i]` up to `offsets[i + 1]`."""
    if isinstance(tracks[0], Events):
        encode = msgspec.json.Encoder(enc_hook=lambda number: number.tolist()).encode  # NumPy's numbers
        parts = [encode(_StoredEvents(list(track), track.facts)) for track in tracks]
        _write_rows(group, "offsets", _offsets(map(len, parts)))
        _write_rows(group, "json", np.frombuffer(b"".join(parts), np.uint8))
    else:
        _write_rows(group, "offsets", _offsets(map(len, tracks)))
        _write_rows(group, "times", np.concatenate([t.times.reshape(-1, 2) for t in tracks], dtype=np.float64))
        _write_rows(group, "vectors", np.concatenate([t.vectors.reshape(-1, width) for t in tracks], dtype=np.float32))


def _write_rows(group: h5py.Group, name: str, rows: np.ndarray) -> h5py.Dataset:
    if not rows.size:
        return group.create_dataset(name, data=rows)
    per_chunk = int(np.clip(_CHUNK_BYTES // (rows.nbytes // len(rows)), 1, len(rows)))
    return group.create_dataset(name, data=rows, chunks=(per_chunk, *rows.shape[1:]), fletcher32=True)
