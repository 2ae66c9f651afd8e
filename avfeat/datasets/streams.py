"""Other projects' feature files: a NumPy file per video and feature, and one per query."""

import os
import zipfile
from pathlib import Path

import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError, VideoError
from avfeat.files import key_of, read_json
from avfeat.store.records import Modality

CONTENTS = "avfeat-export.json"  # names the features of an export, which may not be the layout's usual ones
UNFINISHED = "AVFEAT-EXPORT-UNFINISHED.txt"  # is there until an export is whole
LOAD_ERRORS = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
MOST_NAME_BYTES = 255


class Stream(Struct, frozen=True):
    """One feature's files. With several, each holds some of its columns."""

    modality: Modality
    files: list[str]  # with {} for the video's id

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(file.partition("/")[0] for file in self.files))

    def paths(self, root: Path, video: str) -> list[Path]:
        return [path_for(root, file, video) for file in self.files]

    def read(self, root: Path, video: str) -> np.ndarray:
        parts = [_load(path) for path in self.paths(root, video)]
        if len({len(part) for part in parts}) > 1:
            raise VideoError(f"its files {', '.join(self.files)} differ in length")
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def write(self, root: Path, video: str, rows: np.ndarray) -> None:
        for path, part in zip(self.paths(root, video), np.array_split(rows, len(self.files), axis=1), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".npz":
                np.savez(path, features=part.astype(np.float16))
            else:
                np.save(path, part)


def path_for(root: Path, pattern: str, name: str) -> Path:
    if ".." in Path(name).parts or Path(name).is_absolute():
        raise AvfeatError(f"The id {name!r} would lead out of {root}.")
    return root.joinpath(*map(_short_enough, Path(pattern.format(name)).parts))


def _short_enough(part: str) -> str:
    """A name past the file systems' limit keeps its start and end, around a key of the whole."""
    if len(data := os.fsencode(part)) <= MOST_NAME_BYTES:
        return part
    return f"{data[:200].decode(errors='ignore')}~{key_of(data)}~{data[-20:].decode(errors='ignore')}"


I3D_FILES = {"i3d_rgb": "{}_rgb.npy", "i3d_flow": "{}_opt.npy"}
_PUBLISHED = [
    # Moment-DETR, and UMT for QVHighlights
    ("slowfast", Stream("picture", ["slowfast_features/{}.npz"])),
    ("clip", Stream("picture", ["clip_features/{}.npz"])),
    ("panns", Stream("sound", ["pann_features/{}.npy"])),
    # UMT for TVSum and YouTube Highlights
    *((name, Stream("picture", [f"video_features/{file}"])) for name, file in I3D_FILES.items()),
    ("panns", Stream("sound", ["audio_features/{}.npy"])),
    # Lighthouse
    ("slowfast", Stream("picture", ["slowfast/{}.npz"])),
    ("clip", Stream("picture", ["clip/{}.npz"])),
    *((name, Stream("picture", [f"i3d/{file}"])) for name, file in I3D_FILES.items()),
    ("panns", Stream("sound", ["pann/{}.npy"])),
]


def find_streams(root: Path) -> dict[str, Stream]:
    """The features that a folder holds, in any of the three projects' layouts."""
    if (root / UNFINISHED).exists():
        raise AvfeatError(f"{root} is an export that was interrupted. Run `avfeat export` again.")
    if (root / CONTENTS).is_file():
        streams = read_json(root / CONTENTS, dict[str, Stream])
    else:
        streams = {name: stream for name, stream in _PUBLISHED if any(root.glob(stream.files[0].format("*")))}
    if not streams:
        folders = dict.fromkeys(stream.folders[0] for _, stream in _PUBLISHED)
        raise AvfeatError(f"{root} holds no published features. Expected some of these folders: {', '.join(folders)}.")
    return streams


def _load(path: Path) -> np.ndarray:
    try:
        if path.suffix == ".npz":
            with np.load(path) as archive:
                rows = archive["features"]
        else:
            rows = np.load(path)
    except LOAD_ERRORS as error:
        raise VideoError(f"cannot read {path}: {error}") from error
    if rows.ndim != 2 or not rows.size or rows.dtype.kind != "f" or not np.isfinite(rows).all():
        raise VideoError(f"{path} must hold finite numbers, one row per clip; its shape is {rows.shape}")
    return rows
