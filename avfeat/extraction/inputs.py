"""From what a user names to video files and their ids."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from avfeat.console import printable
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.extraction.folders import FolderSearch
from avfeat.extraction.lists import LIST_SUFFIXES, read_list
from avfeat.extraction.shards import Shard
from avfeat.files import PathLike
from avfeat.observer import note
from avfeat.storage import Location, Url, locate

Parts = tuple[str, ...]  # of a path or URL; the first is its drive, root or bucket
_NEVER_FOOTAGE = {*LIST_SUFFIXES, ".edl", ".html", ".jpeg", ".jpg", ".json", ".otio", ".png", ".srt", ".vtt", ".xml"}


@dataclass(frozen=True)
class Inputs:
    files: dict[str, Location]  # by id
    passed_over: dict[str, int]  # how many other files the folders hold, by extension


@dataclass
class Group:
    """The files of one input, and the folder that their ids count from."""

    root: Parts
    files: list[Parts]


def find_videos(inputs: Iterable[PathLike | Url], sound_files: bool = False) -> dict[str, Location]:
    """For commands that have no summary in which to count the other files."""
    found = find_inputs(inputs, sound_files)
    if others := {suffix: count for suffix, count in found.passed_over.items() if suffix not in _NEVER_FOOTAGE}:
        note(f"Passed over other files: {describe_counts(others)}")
    return found.files


def find_inputs(
    inputs: Iterable[PathLike | Url],
    sound_files: bool = False,
    store: Location | None = None,
    shard: Shard | None = None,
) -> Inputs:
    """Search folders and read lists.

    With `sound_files`, folders are searched for recordings of sound too. The `store` to be written is not searched.
    Rows of manifests that lie outside `shard` are left out as they are read, to save memory.
    """
    named = [locate(item) for item in inputs]
    if not named:
        raise UsageError("Name at least one video, folder or list of paths.")
    search, groups = FolderSearch(sound_files, store), []
    chosen: dict[str, Location] = {}  # by the ids that manifests give
    locations: dict[Parts, Location] = {}
    for location in named:
        root, files = _expand(location, search, chosen, shard)
        new = {parts: file for file in files if (parts := parts_of(file)) not in locations}
        locations |= new  # A file named twice counts once, where it first appears.
        groups.append(Group(root, list(new)))
    found = {video: locations[parts] for video, parts in assign_ids(groups).items()}
    for video, file in chosen.items():
        _claim(found, video, file, "A manifest")
    if not found and not (shard and any(location.suffix.lower() in LIST_SUFFIXES for location in named)):
        others = f" Passed over: {describe_counts(search.passed_over)}." if search.passed_over else ""
        raise AvfeatError(
            f"No videos in {some(named)}. Folders are searched for .mp4, .mov, .mkv and the like.{others}"
        )
    return Inputs(found, dict(search.passed_over.most_common()))


def assign_ids(groups: Sequence[Group]) -> dict[str, Parts]:
    """An id is a path from its group's root. Groups whose ids would clash count from their common parent."""
    while True:
        ids = [[_id(file, group.root) for file in group.files] for group in groups]
        counts = Counter(video for own in ids for video in own)
        clashing = [group for group, own in zip(groups, ids, strict=True) if any(counts[video] > 1 for video in own)]
        if not clashing:
            files = (file for group in groups for file in group.files)
            return dict(zip(counts, files, strict=True))
        parent = common_parent(group.root for group in clashing)
        if all(group.root == parent for group in clashing):
            raise AvfeatError(f"Two files would share the id {counts.most_common(1)[0][0]}. Rename one.")
        for group in clashing:
            group.root = parent


def parts_of(location: PurePath | Url) -> Parts:
    if isinstance(location, Url):
        return (location.bucket, *location.key.split("/")) if location.key else (location.bucket,)
    return location.parts


def common_parent(folders: Iterable[Parts]) -> Parts:
    """Empty for folders on different drives or in different buckets."""
    return tuple(os.path.commonprefix(list(folders)))  # type: ignore[arg-type]  # noqa: RUF071


def describe_counts(passed_over: Mapping[str, int]) -> str:
    return some((f"{count:,} {suffix or 'with no extension'}" for suffix, count in passed_over.items()), 12)


def by_dataset_id(root: Path) -> Callable[[str], Path | None]:
    """Finds a dataset's video under `root`, as `<id>.mp4` or as the only video in a folder named `<id>`."""
    named, within = defaultdict(list), defaultdict(list)
    search = FolderSearch()
    for file in search.walk(root):
        if isinstance(file, Path) and file.suffix.lower() in search.suffixes:
            named[file.stem].append(file)
            within[file.parent.name].append(file)

    def find(video: str) -> Path | None:
        files = named.get(video) or within.get(video) or []
        if len(files) > 1:
            raise AvfeatError(f"More than one file could be the video {video}: {some(files)}. Keep one.")
        return files[0] if files else None

    return find


def _expand(
    location: Location, search: FolderSearch, chosen: dict[str, Location], shard: Shard | None
) -> tuple[Parts, list[Location]]:
    """The folder that ids count from, and the files. Files whose ids a manifest gives go into `chosen` instead."""
    if location.is_dir():
        return parts_of(location), search.walk(location)
    if not (location.exists() or (isinstance(location, Path) and location.is_symlink())):
        raise AvfeatError(f"{location} does not exist.")
    if location.suffix.lower() not in LIST_SUFFIXES:
        return parts_of(location.parent), [location]
    files: list[Location] = []
    for line in read_list(location, shard):
        if line.id is not None:
            _claim(chosen, line.id, line.location, line.where)
        elif line.location.suffix.lower() not in search.suffixes and line.location.is_dir():
            files += search.walk(line.location)
        else:
            files.append(line.location)
    folders = {parts_of(file)[:-1] for file in files}
    return common_parent({parts_of(location.parent), *folders}), files


def _claim(files: dict[str, Location], video: str, file: Location, where: str) -> None:
    if files.setdefault(video, file) != file:
        raise AvfeatError(f"{where}: the id {video!r} is given to {file} and to {files[video]}. Give each its own.")


def _id(file: Parts, root: Parts) -> str:
    parts = list(file[len(root) :] or file[-1:])
    if not root:  # The drive is part of the id: `C:\` as C, `\\server\share\` as server/share, and `/` not at all.
        parts[:1] = re.findall(r"[^\\/:?]+", parts[0])
    video = "/".join(parts)
    return video if video.isprintable() else printable(video)
