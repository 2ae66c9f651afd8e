"""One HDF5 file: a table of videos, and their rows end to end."""

import io
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np
from msgspec import Struct, structs

from avfeat.files import write_bytes
from avfeat.store.records import FORMAT_VERSION, Entry, Source, Spec, Video, check_version

# What h5py and msgspec raise on a damaged file.
DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, msgspec.MsgspecError)
_CHUNK_BYTES = 128 << 10
_ENTRY_FIELDS = tuple(field for field in Entry.__struct_fields__ if field != "source")


class Table(Struct, array_like=True, gc=False):
    """What a shard holds, without the arrays."""

    features: dict[str, str]  # name to the key of its spec
    entries: list[Entry]


def write_shard(folder: Path, videos: Sequence[Video], specs: Mapping[str, Spec]) -> Path:
    """Write videos that all have the same features to a new shard."""
    starts = np.cumsum([0, *(len(video.times) for video in videos)]).tolist()
    entries = [structs.replace(video.entry, first_row=row) for video, row in zip(videos, starts, strict=False)]
    # Built in memory: HDF5 cannot close a file cleanly on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        _write_rows(file, "videos", _to_table(entries))
        _write_rows(file, "times", np.concatenate([video.times for video in videos], dtype=np.float64))
        _write_rows(file, "damaged", np.concatenate([video.damaged for video in videos], dtype=bool))
        group = file.create_group("features")
        for name in videos[0].features:
            rows = np.concatenate([video.features[name] for video in videos], dtype=np.float32)
            _write_rows(group, _dataset_name(name), rows).attrs["spec"] = np.bytes_(msgspec.json.encode(specs[name]))
    path = folder / f"{time.time_ns():019d}-{uuid.uuid4().hex[:8]}.h5"
    write_bytes(path, image.getbuffer())
    return path


def read_table(path: Path) -> Table:
    with _open(path) as file:
        entries = []
        for row in file["videos"][()].tolist():
            values: list[Any] = [value.decode() if isinstance(value, bytes) else value for value in row]
            source = Source(*values[len(_ENTRY_FIELDS) :])
            entries.append(Entry(source=source, **dict(zip(_ENTRY_FIELDS, values, strict=False))))
        return Table({name: spec.key for name, spec in _specs(file).items()}, entries)


def read_specs(path: Path) -> dict[str, Spec]:
    with _open(path) as file:
        return _specs(file)


class Shard:
    """An open shard."""

    def __init__(self, path: Path) -> None:
        self._file = _open(path)
        self._datasets: dict[str, h5py.Dataset] = {}

    def read(self, entry: Entry, features: Iterable[str]) -> Video:
        def rows(name: str) -> np.ndarray:
            if name not in self._datasets:
                self._datasets[name] = self._file[name]
            return self._datasets[name][entry.first_row : entry.first_row + entry.clips]

        return Video(
            entry, rows("times"), {name: rows(f"features/{_dataset_name(name)}") for name in features}, rows("damaged")
        )

    def close(self) -> None:
        self._file.close()


def _open(path: Path) -> h5py.File:
    file = h5py.File(path, "r", locking=False)  # Shards never change, and cluster file systems often cannot lock.
    check_version(int(file.attrs["format_version"]), path)
    return file


def _specs(file: h5py.File) -> dict[str, Spec]:
    return {
        name.replace("|", "/"): msgspec.json.decode(bytes(data.attrs["spec"]), type=Spec)
        for name, data in file["features"].items()
    }


def _dataset_name(feature: str) -> str:
    return feature.replace("/", "|")  # HDF5 reads a slash as a folder.


def _to_table(entries: Sequence[Entry]) -> np.ndarray:
    """Text columns have a fixed width, which puts them under the checksum."""
    columns = {field: [getattr(entry, field) for entry in entries] for field in _ENTRY_FIELDS}
    columns |= {field: [getattr(entry.source, field) for entry in entries] for field in Source.__struct_fields__}
    arrays = [np.array([v.encode() if isinstance(v, str) else v for v in column]) for column in columns.values()]
    return np.rec.fromarrays(arrays, [(name, array.dtype) for name, array in zip(columns, arrays, strict=True)])


def _write_rows(group: h5py.Group, name: str, rows: np.ndarray) -> h5py.Dataset:
    per_chunk = int(np.clip(_CHUNK_BYTES // (rows.nbytes // len(rows)), 1, len(rows)))
    return group.create_dataset(name, data=rows, chunks=(per_chunk, *rows.shape[1:]), fletcher32=True)
