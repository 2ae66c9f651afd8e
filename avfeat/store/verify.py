"""Reading every array back, and setting aside the entries that the next `extract` must redo."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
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
        opened = shard.Shard(path)
    except shard.DAMAGE:
        yield from (Problem(entry.id, "damaged", path.name) for entry in entries)
        return
    with closing(opened):
        for entry, names in entries.items():
            try:
                if not all(np.isfinite(rows).all() for rows in opened.read(entry, names).features.values()):
                    yield Problem(entry.id, "non-finite", path.name)
            except shard.DAMAGE:
                yield Problem(entry.id, "damaged", path.name)


def _stale(entry: Entry) -> bool:
    path = Path(entry.source.path)
    try:
        return path.is_file() and not entry.source.looks_unchanged(path) and sha256(path) != entry.source.sha256
    except OSError:
        return False
