"""Working out which stored videos have left the folders that a store follows."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from avfeat.errors import VideoError
from avfeat.storage import Location, Url, locate
from avfeat.store.drives import is_out_of_reach
from avfeat.store.reader import Store
from avfeat.store.records import Entry, Source
from avfeat.store.sources import fingerprint, same_place


@dataclass
class SyncPlan:
    files: dict[str, Location]  # by id: what the store should hold
    gone: dict[str, Source] = field(default_factory=dict)  # the ids to remove, and their files
    renamed: dict[str, str] = field(default_factory=dict)  # ids in `gone` whose size and time a new id's file has
    relocated: set[str] = field(default_factory=set)  # ids in `files` whose stored file has left its old place
    out_of_reach: list[str] = field(default_factory=list)  # kept: their drive or folder is not there
    elsewhere: list[str] = field(default_factory=list)  # kept: their files are not in the folders named


def plan_sync(store: Store, files: Mapping[str, Location], folders: Sequence[Location], whole: bool) -> SyncPlan:
    """`files` were found in `folders`. With `whole`, they came from a list, which stands for the whole store."""
    plan = SyncPlan(_with_stored_prefixes(store, files, folders))
    paths = {str(file) for file in plan.files.values()}
    named = tuple(map(_prefix, folders))
    # A folder without any video is more likely a mount point without its drive than an emptied archive.
    empty = tuple(prefix for prefix in named if not any(path.startswith(prefix) for path in paths))
    followed = named + _former_folders(store, plan.files, folders)
    out_of_reach = cache(lambda folder: isinstance(folder, Path) and store.ask(partial(is_out_of_reach, folder=folder)))
    for entry in store.entries():
        path = entry.source.path
        if path == str(plan.files.get(entry.id)):
            continue
        if not path or not (whole or path.startswith(followed) or path in paths):
            if entry.id not in plan.files:
                plan.elsewhere.append(entry.id)
        elif path.startswith(empty) or out_of_reach(locate(path).parent):
            if entry.id not in plan.files:
                plan.out_of_reach.append(entry.id)
        elif entry.id in plan.files:
            plan.relocated.add(entry.id)
        elif whole or path in paths or not _exists(locate(path)):  # A search of a folder passes over some files.
            plan.gone[entry.id] = entry.source
    plan.renamed = _renamed(store, plan)
    return plan


def _prefix(folder: Location) -> str:
    return f"{folder}/" if isinstance(folder, Url) else os.path.join(folder, "")  # noqa: PTH118


def _exists(file: Location) -> bool:
    if isinstance(file, Url):
        return file.is_file()
    # A disk that ignores case would also find a file under its name from before a rename.
    return os.path.lexists(file) and any(each.name == file.name for each in file.parent.iterdir())


def _base(entry: Entry) -> str:
    """The folder that an id counts from, with its separator; empty if the id is not the end of the path."""
    path = entry.source.path
    return path[: -len(entry.id)] if path.replace(os.sep, "/").endswith(f"/{entry.id}") else ""


def _with_stored_prefixes(
    store: Store, files: Mapping[str, Location], folders: Sequence[Location]
) -> dict[str, Location]:
    """Syncing `archive/2024` keeps ids such as `2024/a.mp4`, if all of its stored videos count from `archive`."""
    bases: dict[str, set[str]] = {_prefix(folder): set() for folder in folders}
    for entry in store.entries():
        for prefix, found in bases.items():
            if entry.source.path.startswith(prefix):
                found.add(_base(entry))
    above = {prefix: base for prefix, found in bases.items() if len(found) == 1 for base in found if base}
    above = {prefix: base for prefix, base in above.items() if len(base) < len(prefix)}
    result = {}
    for video, file in files.items():
        for prefix, base in above.items():
            if str(file).replace(os.sep, "/") == prefix.replace(os.sep, "/") + video:
                video = prefix[len(base) :].replace(os.sep, "/") + video
        result[video] = file
    return result if len(result) == len(files) else dict(files)


def _former_folders(store: Store, files: Mapping[str, Location], folders: Sequence[Location]) -> tuple[str, ...]:
    """Other paths by which the store knows the named folders: links to them, and where they were before a move."""
    stored, found = Counter[str](), defaultdict(list)
    for entry in store.entries():
        stored[base := _base(entry)] += 1
        file = files.get(entry.id)
        with suppress(OSError):
            if base and file and str(file) != entry.source.path and file.stat().st_size == entry.source.size:
                found[base].append((entry.source, file))
    former = [base for base in stored if base and any(same_place(folder, base) for folder in folders)]
    for base, pairs in found.items():
        if 2 * len(pairs) >= stored[base] and not locate(base).exists():
            # Cameras repeat names and even sizes, so one file must prove it by its content.
            source, file = min(pairs, key=lambda pair: pair[0].size)
            with suppress(OSError, VideoError):
                if fingerprint(file).sha256 == source.sha256:
                    former.append(base)
    return tuple(former)


def _renamed(store: Store, plan: SyncPlan) -> dict[str, str]:
    """Only a forecast for the user. Extraction compares the content."""
    by_stat = defaultdict(list)
    for video, source in plan.gone.items():
        by_stat[source.size, source.mtime_ns].append(video)
    renamed = {}
    for video, file in plan.files.items() if plan.gone else ():
        with suppress(OSError):
            stat = file.stat()
            olds = by_stat.get((stat.st_size, stat.st_mtime_ns))
            if olds and not (video in store and store.entry(video).source.looks_unchanged(file)):
                renamed[olds.pop()] = video
    return renamed
