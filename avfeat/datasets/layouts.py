"""Where Moment-DETR, UMT and Lighthouse keep features: read by `prepare --published`, written by `export`."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec import Struct

from avfeat.errors import AvfeatError, VideoError
from avfeat.files import read_json
from avfeat.store.records import Modality, Spec

LAYOUTS = ("moment-detr", "umt", "lighthouse")
TEXT_FOLDERS = {"moment-detr": "clip_text_features", "umt": "clip_text_features", "lighthouse": "clip_text"}
CONTENTS = "avfeat-export.json"  # names the features of an export, which may not be the layout's usual ones


class Stream(Struct, frozen=True):
    """One feature's files. With several, each holds some of its columns."""

    modality: Modality
    files: list[str]  # with {} for the video's id

    def paths(self, root: Path, video: str) -> list[Path]:
        if ".." in Path(video).parts or Path(video).is_absolute():
            raise AvfeatError(f"The id {video!r} would lead out of {root}.")
        return [root / file.format(video) for file in self.files]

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


_SLOWFAST, _CLIP = (Stream("picture", [f"{name}_features/{{}}.npz"]) for name in ("slowfast", "clip"))
_I3D_FILES = {"i3d_rgb": "{}_rgb.npy", "i3d_flow": "{}_opt.npy"}
_PUBLISHED: list[dict[str, Stream]] = [
    {"slowfast": _SLOWFAST, "clip": _CLIP, "panns": Stream("sound", ["pann_features/{}.npy"])},
    {name: Stream("picture", [f"video_features/{file}"]) for name, file in _I3D_FILES.items()}
    | {"panns": Stream("sound", ["audio_features/{}.npy"])},
    {name: Stream("picture", [f"{name}/{{}}.npz"]) for name in ("slowfast", "clip")}
    | {name: Stream("picture", [f"i3d/{file}"]) for name, file in _I3D_FILES.items()}
    | {"panns": Stream("sound", ["pann/{}.npy"])},
]


def find_streams(root: Path) -> dict[str, Stream]:
    """The features that a folder holds, in any of the three layouts."""
    if (root / CONTENTS).is_file():
        return read_json(root / CONTENTS, dict[str, Stream])
    streams = {
        name: stream
        for layout in _PUBLISHED
        for name, stream in layout.items()
        if any(root.glob(stream.files[0].format("*")))
    }
    if not streams:
        folders = dict.fromkeys(stream.files[0].split("/")[0] for layout in _PUBLISHED for stream in layout.values())
        raise AvfeatError(f"{root} holds no published features. Expected some of these folders: {', '.join(folders)}.")
    return streams


def plan_export(layout: str, dataset: str, specs: Mapping[str, Spec]) -> tuple[dict[str, Stream], list[str]]:
    """The files for each feature, and the settings to change in the other project."""
    pictures, sounds = ([name for name, spec in specs.items() if spec.modality == m] for m in ("picture", "sound"))
    paired = layout == "umt" and dataset in ("tvsum", "youtube")  # Those loaders join exactly two picture files.
    if (paired and len(pictures) > 2) or (len(sounds) > 1 and layout != "moment-detr"):
        raise AvfeatError(f"The {layout} layout cannot hold all of {', '.join(specs)}. Choose some with --features.")
    streams, advice = {}, []
    if paired:
        pictures.sort(key=lambda name: name == "i3d_flow")
        pair = [f"video_features/{file}" for file in _I3D_FILES.values()]
        for place, name in enumerate(pictures):
            streams[name] = Stream("picture", pair if len(pictures) == 1 else [pair[place]])
    else:
        for name in pictures:
            folder = name.replace(":", "_").replace("/", "_") + ("" if layout == "lighthouse" else "_features")
            usual = _PUBLISHED[2].get(name) if layout == "lighthouse" else None
            streams[name] = usual or Stream("picture", [f"{folder}/{{}}.npz"])
    if layout == "moment-detr":
        advice += [f"Moment-DETR reads no sound, so {name} is left out." for name in sounds]
    else:
        folder = "pann" if layout == "lighthouse" else "audio_features" if paired else "pann_features"
        streams |= {name: Stream("sound", [f"{folder}/{{}}.npy"]) for name in sounds}
    folders = " ".join(dict.fromkeys(streams[name].files[0].split("/")[0] for name in pictures))
    picture, sound = (sum(specs[name].width for name in names) for names in (pictures, sounds))
    if picture != (2048 if paired else 2816) or not (paired or set(pictures) == {"slowfast", "clip"}):
        if layout == "umt":
            advice.append(f"Set video_path to {folders} and the first of model.video_enc.dims to {picture}.")
        else:
            advice.append(f"Set v_feat_dirs to {folders} and v_feat_dim to {picture}.")
    if sounds and sound != 2048 and layout != "moment-detr":
        advice.append(f"Set {'the first of model.audio_enc.dims' if layout == 'umt' else 'a_feat_dim'} to {sound}.")
    return streams, advice


def _load(path: Path) -> np.ndarray:
    try:
        if path.suffix == ".npz":
            with np.load(path) as archive:
                rows = archive["features"]
        else:
            rows = np.load(path)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise VideoError(f"cannot read {path}: {error}") from error
    if rows.ndim != 2 or not rows.size or rows.dtype.kind != "f" or not np.isfinite(rows).all():
        raise VideoError(f"{path} must hold finite numbers, a row a clip; its shape is {rows.shape}")
    return rows
