import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from avfeat.cards import feature_names
from avfeat.datasets import exporting
from avfeat.datasets.choice import choose_split
from avfeat.datasets.layouts import USUAL_LAYOUTS
from avfeat.datasets.registry import definition_of
from avfeat.datasets.streams import CONTENTS, UNFINISHED
from avfeat.errors import AvfeatError, choose, some
from avfeat.files import PathLike, as_path, holds_other_files, writing
from avfeat.observer import Progress
from avfeat.store import Store, Video, open_store

LAYOUTS = tuple(USUAL_LAYOUTS)


@dataclass(frozen=True)
class Export:
    path: Path
    videos: int
    queries: int = 0
    advice: list[str] = field(default_factory=list)  # settings to change in the other project
    failed: dict[str, str] = field(default_factory=dict)  # id to cause


def export(
    store: PathLike,
    output: PathLike,
    *,
    layout: str,
    features: str | list[str] | None = None,
    split: str | None = None,
    weights: Mapping[str, PathLike] | None = None,
) -> Export:
    """Write a store's features in the layout that Moment-DETR, UMT or Lighthouse reads."""
    choose("layout", layout, LAYOUTS)
    opened, root = open_store(store), as_path(output)
    names = [choose("feature", name, opened.specs) for name in feature_names(features)] or list(opened.specs)
    if holds_other_files(root) and not (root / CONTENTS).exists() and not (root / UNFINISHED).exists():
        raise AvfeatError(f"{root} exists and is not an earlier export. Give -o a new or empty folder.")
    return _for_project(opened, root, layout, names, split, weights or {})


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
    failed, queries, text_advice = dict[str, str](), 0, list[str]()
    with _staging(root) as staged:
        videos = _read(store, list(dataset.videos if dataset else store), list(arrangement.streams), failed)
        times, advice = exporting.write_features(videos, arrangement.streams, staged, failed)
        if dataset and lists:
            exporting.write_annotations(layout, dataset, lists, times, staged)
        if dataset and layout.text:
            queries, text_advice = exporting.write_queries(layout.text, store, dataset, times, staged, weights)
    return Export(root, len(times), queries, advice=[*arrangement.advice, *advice, *text_advice], failed=failed)


def _read(store: Store, videos: Sequence[str], names: list[str], failed: dict[str, str]) -> Iterator[Video]:
    """The videos that have all of `names`. The others are added to `failed`."""
    for video in videos:
        if video not in store:
            failed[video] = "it is no longer in the store"
        elif lacking := [name for name in names if name not in store.places(video)]:
            failed[video] = f"it has no {some(lacking)} features"
    whole = [video for video in videos if video not in failed]
    with Progress("Exporting", len(whole)) as progress:
        for done, read in enumerate(store.read_all(whole, names), 1):
            yield read
            progress.update(done, f"{done}/{len(whole)} videos")


@contextmanager
def _staging(root: Path) -> Iterator[Path]:
    """A hidden folder to write in. Its files move into `root` once all are written, so a killed export shows none."""
    staged = root / ".avfeat-export"
    with writing(root):
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        (root / UNFINISHED).write_text("This export is running, or was interrupted. Run `avfeat export` again.\n")
        try:
            yield staged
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
