"""The JSON Lines annotations of Moment-DETR, which Lighthouse uses for every dataset: a file per subset."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from avfeat.datasets.layouts import Exported
from avfeat.errors import AvfeatError
from avfeat.files import read_json, read_text
from avfeat.store.labels import SUBSETS, Split


def files_at(path: Path, *patterns: str) -> list[Path]:
    """The file itself, or a folder's files that fit the first pattern that any do."""
    if not path.is_dir():
        return [path]
    return next((found for pattern in patterns if (found := sorted(path.glob(pattern)))), [])


def first_record(path: Path) -> dict[str, Any]:
    """The first line of a .jsonl file or the first value of a .json file, by which a dataset knows its own."""
    try:
        if path.suffix.lower() == ".jsonl":
            return msgspec.json.decode(read_text(path).lstrip().partition("\n")[0], type=dict[str, Any])
        if path.suffix.lower() == ".json":
            return next(iter(read_json(path, dict[str, dict[str, Any]]).values()), {})
    except (AvfeatError, msgspec.DecodeError):
        pass
    return {}


class Subsets:
    """Gathers a split from files whose names say `train`, `val` or `test`."""

    def __init__(self) -> None:
        self._subset_of: dict[str, str | None] = {}

    def add(self, file: Path, videos: Iterable[str]) -> None:
        subset = next((word for word in re.split(r"[\W_]", file.stem.lower()) if word in SUBSETS), None)
        for video in videos:
            if self._subset_of.setdefault(video, subset) != subset:
                raise AvfeatError(f"{file}: {video} is in both {self._subset_of[video]} and {subset}.")

    def as_split(self, name: str, *, val_is_test: bool = False) -> dict[str, Split]:
        if not any(self._subset_of.values()):
            return {}
        train, val, test = ([video for video, own in self._subset_of.items() if own == subset] for subset in SUBSETS)
        return {name: Split(train, [], val) if val_is_test and not test else Split(train, val, test)}


def writer(
    pattern: str, rows_of: Callable[[str, Exported], list[dict[str, Any]]], *, test_is_val: bool = False
) -> Callable[[Exported], Mapping[str, object]]:
    """A layout's `annotations`. `pattern` has {} for the subset."""

    def annotations(exported: Exported) -> Mapping[str, object]:
        subsets = {subset: exported.split.subset(subset) for subset in SUBSETS}
        if test_is_val:
            subsets = {"train": exported.split.train + exported.split.val, "val": exported.split.test}
        return {
            pattern.format(subset): [row for video in videos for row in rows_of(video, exported)]
            for subset, videos in subsets.items()
            if videos
        }

    return annotations
