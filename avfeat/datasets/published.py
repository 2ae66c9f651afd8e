"""Importing features that another project extracted."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avfeat.datasets.definition import Annotations, Definition
from avfeat.datasets.streams import Stream, find_streams
from avfeat.errors import AvfeatError, VideoError
from avfeat.files import key_of
from avfeat.observer import Progress, note
from avfeat.storage import Location
from avfeat.store import Entry, Source, Spec, Store, Video, writer
from avfeat.store.update import Update

MISSING = "missing"
# Extractors round a video's length up, down or to the nearest clip, so their rows differ from the labels' by design.
MOST_ROWS_APART = 2


@dataclass(frozen=True)
class Imported:
    left_out: dict[str, str]  # id to cause
    aligned: list[str]  # videos that gained or lost a row or two to fit their labels


def import_features(
    definition: Definition, read: Annotations, root: Path, path: Location, overwrite: bool, drop_conflicting: bool
) -> Imported:
    streams = find_streams(root)
    specs = {name: _spec(root, name, stream, list(read.labels)) for name, stream in streams.items()}
    update = Update(path, specs, list(read.labels), overwrite=overwrite, drop_conflicting=drop_conflicting)
    update.begin({"published": str(root)})
    store, result = update.store, Imported({}, [])
    with writer.Writer(path, specs) as shards, Progress("Importing", len(read.labels)) as progress:
        for done, video in enumerate(read.labels):
            progress.update(done, f"{done}/{len(read.labels)} videos")
            times = read.ranges.get(video)
            stored = holds(store, video, times) and specs.keys() <= store.places(video).keys()
            if not any(file.exists() for stream in streams.values() for file in stream.paths(root, video)):
                if not stored:
                    result.left_out[video] = MISSING
                continue
            try:
                raw = {name: stream.read(root, video) for name, stream in streams.items()}
                if times is None:
                    times = _clips_of_features(definition, raw, read.labels[video].seconds)
                imported = _as_video(video, raw, specs, times, store.revision + 1)
            except VideoError as error:
                result.left_out[video] = str(error)
                continue
            if any(len(rows) != len(times) for rows in raw.values()):
                result.aligned.append(video)
            old = store.read(video, specs).features if stored else {}
            if not all(np.array_equal(rows, old.get(name, ())) for name, rows in imported.features.items()):
                shards.add(imported)
    if dropped := update.finish(succeeded=len(result.left_out) < len(read.labels)):
        note(f"Dropped {dropped}.")
    return result


def holds(store: Store, video: str, times: np.ndarray | None) -> bool:
    """Whether the store has a video on these clips, or with None on any."""
    return video in store and (times is None or store.entry(video).ranges == key_of(times.tolist()))


def _clips_of_features(definition: Definition, raw: Mapping[str, np.ndarray], seconds: float) -> np.ndarray:
    """For annotations that give no clips. A length, if they give one, shows up features of another rate."""
    rows = min(map(len, raw.values()))
    if seconds and abs(rows - seconds / definition.clip_seconds) > MOST_ROWS_APART:
        raise VideoError(f"it lasts {seconds:g} s, but its features have {rows} rows of {definition.clip_seconds:g} s")
    return definition.regular_ranges(rows)


def _spec(root: Path, name: str, stream: Stream, videos: list[str]) -> Spec:
    for video in videos:
        try:
            width = stream.read(root, video).shape[1]
        except VideoError:
            continue
        return Spec(
            backbone=name,
            modality=stream.modality,
            width=width,
            weights="",
            preprocessing={},
            clips="imported",
            decoder="imported",
            imported=True,
        )
    raise AvfeatError(f"{root} has no readable {stream.files[0].format('<id>')} for any annotated video.")


def _as_video(
    video: str, raw: Mapping[str, np.ndarray], specs: Mapping[str, Spec], times: np.ndarray, revision: int
) -> Video:
    """With one row for each of `times`: spare rows are cut, and the last is repeated for those that are lacking."""
    features = {}
    for name, rows in raw.items():
        if abs(len(rows) - len(times)) > MOST_ROWS_APART:
            raise VideoError(f"its {name} features have {len(rows)} rows, but it has {len(times)} clips")
        if rows.shape[1] != specs[name].width:
            raise VideoError(f"its {name} features are {rows.shape[1]} wide, not {specs[name].width}")
        features[name] = rows[np.minimum(np.arange(len(times)), len(rows) - 1)]
    entry = Entry(
        id=video,
        source=Source(path="", size=0, mtime_ns=0, sha256=""),
        ranges=key_of(times.tolist()),
        revision=revision,
        seconds=float(times[:, 1].max()),
        has_audio=any(rows.any() for name, rows in features.items() if specs[name].modality == "sound"),
        clips=len(times),
    )
    return Video(entry, times, features, damaged=np.zeros(len(times), bool))
