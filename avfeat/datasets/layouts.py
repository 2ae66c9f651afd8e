"""Where the loaders of Moment-DETR, UMT and Lighthouse look for features, and what to tell them of other widths."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from avfeat.datasets.streams import I3D_FILES, Stream
from avfeat.errors import AvfeatError
from avfeat.store.labels import Labels, Split

Widths = Mapping[str, int]  # by feature


@dataclass(frozen=True)
class Arrangement:
    streams: dict[str, Stream]
    advice: list[str]  # what to set in the other project


@dataclass(frozen=True)
class Exported:
    """What annotation files are written from."""

    labels: Mapping[str, Labels]
    times: Mapping[str, np.ndarray]
    split: Split


@dataclass(frozen=True)
class TextFiles:
    pattern: str  # with {} for the query's id
    key: str = "last_hidden_state"  # of the tokens' array
    advice_without: str = ""  # for a store that has no text to encode


@dataclass(frozen=True)
class Layout:
    """How one project keeps one dataset."""

    arrange: Callable[[Widths, Widths], Arrangement]  # from the picture and the sound features
    text: TextFiles | None = None
    # File names, and their rows (.jsonl) or content (.json).
    annotations: Callable[[Exported], Mapping[str, object]] = field(default=lambda exported: {})


def for_moment_detr(pictures: Widths, sounds: Widths) -> Arrangement:
    streams = {name: Stream("picture", [f"{_folder(name)}/{{}}.npz"]) for name in pictures}
    advice = [f"Moment-DETR reads no sound, so {name} is left out." for name in sounds]
    if dict(pictures) != {"slowfast": 2304, "clip": 512}:  # It adds its two columns of time to v_feat_dim itself.
        folders = " ".join(map(_folder, pictures))
        advice.append(f"Set v_feat_dirs to {folders} and v_feat_dim to {sum(pictures.values())}.")
    return Arrangement(streams, advice)


def for_umt_with_queries(pictures: Widths, sounds: Widths) -> Arrangement:
    """UMT's QVHighlights loader needs two picture folders or more, so a lone feature is written in halves."""
    halves = ["_1", "_2"] if len(pictures) == 1 else [""]
    streams = {name: Stream("picture", [f"{_folder(name)}{half}/{{}}.npz" for half in halves]) for name in pictures}
    advice = []
    if dict(pictures) != {"slowfast": 2304, "clip": 512}:
        folders = [folder for stream in streams.values() for folder in stream.folders]
        advice.append(f"Set video_path to {folders} and the first of model.video_enc.dims to {sum(pictures.values())}.")
    return _with_umt_sound(streams, advice, sounds, "pann_features")


def for_umt_highlights(pictures: Widths, sounds: Widths) -> Arrangement:
    """UMT's TVSum and YouTube loaders join exactly two picture files."""
    names = sorted(pictures, key=lambda name: name == "i3d_flow")
    streams = _into_pair("umt", names, [f"video_features/{file}" for file in I3D_FILES.values()])
    width = sum(pictures.values())
    advice = [] if width == 2048 else [f"Set the first of model.video_enc.dims to {width}."]
    return _with_umt_sound(streams, advice, sounds, "audio_features")


def for_lighthouse(pictures: Widths, sounds: Widths, *, hears: bool = False, has_i3d: bool = False) -> Arrangement:
    """Lighthouse's `--feature` fixes its folders, so other features go where CLIP's and SlowFast's would."""
    names = sorted(pictures, key=lambda name: (name != "clip", name in ("slowfast", "i3d_flow")))
    heard = bool(sounds) and hears
    if has_i3d and pictures.keys() == I3D_FILES.keys():
        preset, usual_width, files = "i3d_clip", 2048, [f"i3d/{file}" for file in I3D_FILES.values()]
    elif len(names) == 1 and not heard:
        preset, usual_width, files = "clip", 512, ["clip/{}.npz"]
    else:
        preset = "clip_slowfast_pann" if heard else "clip_slowfast"
        usual_width, files = 2816, ["clip/{}.npz", "slowfast/{}.npz"]
    streams = _into_pair("lighthouse", names, files)
    advice = [
        f"Put these folders in features/DATASET and any .jsonl files in data/DATASET, and pass --feature {preset}."
    ]
    for name, stream in streams.items():
        if preset != "i3d_clip" and stream.folders != [name]:
            advice.append(f"Lighthouse reads only its own folders, so {name} is in {' and '.join(stream.folders)}.")
    if (width := sum(pictures.values())) != usual_width:
        advice.append(
            f"In configs/feature/{preset}.yml, set v_feat_dim to {width + 2}, which counts 2 columns of time."
        )
    if heard:
        name = _one_sound("lighthouse", sounds)
        streams[name] = Stream("sound", ["pann/{}.npy"])
        if sounds[name] != 2048:
            advice.append(f"In configs/feature/{preset}.yml, set a_feat_dim to {sounds[name]}.")
    else:
        advice += [f"Lighthouse reads no sound for this dataset, so {name} is left out." for name in sounds]
    return Arrangement(streams, advice)


def _with_umt_sound(streams: dict[str, Stream], advice: list[str], sounds: Widths, folder: str) -> Arrangement:
    if not sounds:
        return Arrangement(streams, [*advice, f"UMT's loader also needs {folder}. Extract panns, and export again."])
    name = _one_sound("umt", sounds)
    if sounds[name] != 2048:
        advice = [*advice, f"Set the first of model.audio_enc.dims to {sounds[name]}."]
    return Arrangement(streams | {name: Stream("sound", [f"{folder}/{{}}.npy"])}, advice)


def _into_pair(layout: str, names: list[str], files: list[str]) -> dict[str, Stream]:
    """Two features take a file each, and one is spread over all."""
    if len(names) > 2:
        raise AvfeatError(f"The {layout} layout cannot hold all of {', '.join(names)}. Choose two with --features.")
    if len(names) == 1:
        return {names[0]: Stream("picture", files)}
    return {name: Stream("picture", [file]) for name, file in zip(names, files, strict=False)}


def _one_sound(layout: str, sounds: Widths) -> str:
    if len(sounds) > 1:
        raise AvfeatError(f"The {layout} layout cannot hold all of {', '.join(sounds)}. Choose one with --features.")
    return next(iter(sounds))


def _folder(feature: str) -> str:
    return feature.replace(":", "_").replace("/", "_") + "_features"


# For a plain store, and for a dataset that a project does not know.
USUAL_LAYOUTS = {
    "moment-detr": Layout(for_moment_detr, TextFiles("clip_text_features/qid{}.npz")),
    "umt": Layout(for_umt_with_queries, TextFiles("clip_text_features/qid{}.npz")),
    "lighthouse": Layout(
        lambda pictures, sounds: for_lighthouse(pictures, sounds, hears=True), TextFiles("clip_text/qid{}.npz")
    ),
}
