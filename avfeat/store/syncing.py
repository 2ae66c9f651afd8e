"""Working out which stored videos have left the folders that a store follows."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from avfeat.storage import Location, Url, locate
from avfeat.store.drives import is_out_of_reach
from avfeat.store.reader import Store
from avfeat.store.records import Entry, Source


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
    followed = named + _moved_folders(store, plan.files)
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
    return file.is_file() if isinstance(file, Url) else os.path.lexists(file)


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


def _moved_folders(store: Store, files: Mapping[str, Location]) -> tuple[str, ...]:
    """Folders that are gone, and most of whose videos are among `files` under the same ids."""
    stored, found = Counter[str](), Counter[str]()
    for entry in store.entries():
        stored[base := _base(entry)] += 1
        if entry.id in files and str(files[entry.id]) != entry.source.path:
            found[base] += 1
    return tuple(base for base in found if base and 2 * found[base] >= stored[base] and not locate(base).exists())


def _renamed(store: Store, plan: SyncPlan) -> dict[str, str]:
    """Only a forecast for the user. Extraction compares the content."""
    by_stat = defaultdict(list)
    for video, source in plan.gone.items():
        by_stat[source.size, source.mtime_ns].append(video)
    renamed = {}
    for video, file in plan.files.items() if plan.gone else ():
        with suppress(OSError):
            if video not in store and (olds := by_stat.get((file.stat().st_size, file.stat().st_mtime_ns))):
                renamed[olds.pop()] = video
    return renamed
