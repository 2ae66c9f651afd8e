"""Reading every array back, and setting aside the entries that the next `extract` must redo."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avfeat.files import sha256
from avfeat.store import shard
from avfeat.store.manifest import editing_manifest
from avfeat.store.reader import Store
from avfeat.store.records import Entry


@dataclass(frozen=True)
class Problem:
    video: str
    kind: str  # damaged, non-finite or stale
    where: str  # the shard, or for a stale entry the source file


def verify(store: Store) -> list[Problem]:
    held: dict[str, dict[Entry, list[str]]] = defaultdict(dict)
    for video in store:
        for feature, (name, entry) in store.places(video).items():
            held[name].setdefault(entry, []).append(feature)
    problems = [problem for name, entries in held.items() for problem in _check(store.path / "shards" / name, entries)]
    if problems:
        with editing_manifest(store.path) as manifest:
            for problem in problems:
                manifest.rejected.setdefault(problem.where, []).append(problem.video)
    # Stale entries stay readable: `extract` notices them by itself.
    return problems + [Problem(v, "stale", store.entry(v).source.path) for v in store if _stale(store.entry(v))]


def _check(path: Path, entries: dict[Entry, list[str]]) -> Iterator[Problem]:
    try:
        videos = shard.read_videos(path, entries, {name for names in entries.values() for name in names})
        bad = [v.id for v in videos if not all(np.isfinite(v.features[name]).all() for name in entries[v.entry])]
        yield from (Problem(video, "non-finite", path.name) for video in bad)
    except shard.DAMAGE:
        if len(entries) == 1:
            yield Problem(next(iter(entries)).id, "damaged", path.name)
        else:  # Find which videos the damage touches.
            for entry, names in entries.items():
                yield from _check(path, {entry: names})


def _stale(entry: Entry) -> bool:
    path = Path(entry.source.path)
    try:
        return path.is_file() and not entry.source.looks_unchanged(path) and sha256(path) != entry.source.sha256
    except OSError:
        return False
