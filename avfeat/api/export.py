import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

from avfeat.cards import feature_names
from avfeat.datasets import exporting
from avfeat.datasets.choice import choose_split
from avfeat.datasets.layouts import USUAL_LAYOUTS
from avfeat.datasets.registry import definition_of
from avfeat.datasets.streams import CONTENTS, UNFINISHED
from avfeat.errors import AvfeatError, UsageError, choose, some
from avfeat.files import PathLike, holds_other_files, write_json, writing
from avfeat.observer import Progress
from avfeat.storage import StorageError, locate
from avfeat.store import Source, Store, Video, open_store
from avfeat.store.sources import SourceError, check_source

LAYOUTS = (*USUAL_LAYOUTS, "parquet", "srt", "vtt")


@dataclass(frozen=True)
class Export:
    path: Path
    videos: int
    queries: int = 0
    advice: list[str] = field(default_factory=list)  # such as the settings to change in the other project
    failed: dict[str, str] = field(default_factory=dict)  # id to cause, of the videos that were left out
    missing: list[str] = field(default_factory=list)  # videos whose files are gone or changed; they were written


def export(
    store: PathLike,
    output: PathLike,
    *,
    layout: str,
    features: str | list[str] | None = None,
    split: str | None = None,
    weights: Mapping[str, PathLike] | None = None,
) -> Export:
    """Write a store as Moment-DETR, UMT or Lighthouse reads it, as Parquet tables, or its transcripts as subtitles."""
    choose("layout", layout, LAYOUTS)
    opened, root = open_store(store), locate(output)
    if not isinstance(root, Path):
        raise UsageError("export writes to a local folder. Copy that to the bucket afterwards.")
    if split and layout not in USUAL_LAYOUTS:
        raise UsageError(f"--split divides annotation files, and the {layout} layout has none.")
    names = [choose("feature", name, opened.specs) for name in feature_names(features)] or list(opened.specs)
    if holds_other_files(root) and not (root / CONTENTS).exists() and not (root / UNFINISHED).exists():
        raise AvfeatError(f"{root} exists and is not an earlier export. Give -o a new or empty folder.")
    if layout == "parquet":
        result = _as_tables(opened, root, names)
    elif layout in USUAL_LAYOUTS:
        result = _for_project(opened, root, layout, names, split, weights or {})
    else:
        result = _as_subtitles(opened, root, "srt" if layout == "srt" else "vtt")
    result.failed.update({f"shard {name}": reason for name, reason in opened.unreadable_shards.items()})
    result.missing.extend(entry.id for entry in opened.entries() if _is_gone_or_changed(entry.source))
    return result


def _for_project(
    store: Store, root: Path, project: str, names: list[str], split: str | None, weights: Mapping[str, PathLike]
) -> Export:
    dataset, specs = store.dataset, {name: store.specs[name] for name in names if store.specs[name].kind == "clips"}
    layouts = USUAL_LAYOUTS | dict(definition_of(dataset.name).layouts if dataset else {})
    pictures, sounds = (
        {name: spec.width for name, spec in specs.items() if spec.modality == kind} for kind in ("picture", "sound")
    )
    if not pictures:
        raise AvfeatError(f"The {project} layout needs picture features, and none of {some(names)} is one.")
    layout, lists = layouts[project], choose_split(dataset, split).videos if dataset or split else None
    arrangement = layout.arrange(pictures, sounds)
    queries, text_advice = 0, list[str]()
    with _staging(root) as folder:
        videos = _with_all(store, list(dataset.videos if dataset else store), list(arrangement.streams), folder.failed)
        times = exporting.write_features(videos, arrangement.streams, folder)
        if dataset and lists:
            exporting.write_annotations(layout, dataset, lists, times, folder.root)
        if dataset and layout.text:
            queries, text_advice = exporting.write_queries(layout.text, store, dataset, times, folder.root, weights)
        advice = [*arrangement.advice, *text_advice, *folder.list_shortened()]
    return Export(root, len(times), queries, advice, folder.failed)


def _as_tables(store: Store, root: Path, names: list[str]) -> Export:
    from avfeat.datasets.parquet import write_tables

    lacking = store.lacking(names)
    partial = (store.read(video, [name for name in names if name in store.places(video)]) for video in lacking)
    with _staging(root) as folder:
        videos = _with_progress(chain(store.scan(names), partial), len(store))
        count = write_tables(videos, {name: store.specs[name] for name in names}, folder.root)
        advice = _left_over(root, folder.root, ".parquet")
    if lacking:
        advice.append(f"Some tracks are lacking for {some(lacking, 3)}. videos.parquet lists those that each has.")
    return Export(root, count, advice=advice)


def _as_subtitles(store: Store, root: Path, format: Literal["srt", "vtt"]) -> Export:
    if exporting.WORDS not in store.specs:
        raise AvfeatError(f"{store.path} has no transcripts. Add them with `avfeat extract --features words`.")
    ids = list(store)
    with _staging(root) as folder:
        count = exporting.write_subtitles(_with_all(store, ids, [exporting.WORDS], folder.failed), ids, format, folder)
        advice = [*folder.list_shortened(), *_left_over(root, folder.root, f".{format}")]
    if silent := len(ids) - count - len(folder.failed):
        advice.append(f"Nothing is said in the other {silent}.")
    return Export(root, count, advice=advice, failed=folder.failed)


def _left_over(root: Path, staged: Path, suffix: str) -> list[str]:
    """A warning about files that could be taken for a part of this export."""
    earlier = (path.relative_to(root) for path in root.rglob(f"*{suffix}") if not path.is_relative_to(staged))
    left = sorted(path for path in earlier if not (staged / path).exists())
    return [f"Left from before, and no part of this export: {some(left)}."] if left else []


def _with_all(store: Store, videos: Sequence[str], names: list[str], failed: dict[str, str]) -> Iterator[Video]:
    """The videos that have all of `names`. The others are added to `failed`."""
    for video in videos:
        if video not in store:
            failed[video] = "it is no longer in the store"
        elif lacking := sorted(set(names) - store.places(video).keys()):
            failed[video] = f"it has no {some(lacking)} features; extract them, or choose with --features"
    whole = [video for video in videos if video not in failed]
    return _with_progress(store.scan(names, whole), len(whole))


def _with_progress(videos: Iterable[Video], total: int) -> Iterator[Video]:
    with Progress("Exporting", total) as progress:
        for done, video in enumerate(videos, 1):
            yield video
            progress.update(done, f"{done}/{total} videos")


def _is_gone_or_changed(source: Source) -> bool:
    try:
        if source.path:  # Imported features never had a file.
            check_source(source, quick=True)
    except (SourceError, StorageError):
        return True
    return False


@contextmanager
def _staging(root: Path) -> Iterator[exporting.Folder]:
    """A hidden folder to write in. Its files move into `root` once all are written, so a killed export shows none."""
    staged = root / ".avfeat-export"
    with writing(root):
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        (root / UNFINISHED).write_text("This export is running, or was interrupted. Run `avfeat export` again.\n")
        try:
            yield exporting.Folder(staged)
            if not (root / CONTENTS).exists() and not (staged / CONTENTS).exists():
                write_json(staged / CONTENTS, {})
            _move_into(staged, root)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
        (root / UNFINISHED).unlink()


def _move_into(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        if (target / path.name).is_dir():
            _move_into(path, target / path.name)
        else:
            path.replace(target / path.name)
