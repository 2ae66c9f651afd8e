"""Reading every array back, and marking what the next `extract` must redo."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import batched

import numpy as np

from avfeat.errors import AvfeatError, VideoError
from avfeat.observer import Progress, note
from avfeat.storage import Location, storage_at
from avfeat.store.catalog import Catalog
from avfeat.store.commits import commit
from avfeat.store.places import Place, entry_of
from avfeat.store.reader import Store
from avfeat.store.shard import DAMAGE, Shard
from avfeat.store.sources import SourceError, check_source
from avfeat.store.tracks import Rows

DAMAGED, NON_FINITE, STALE, SOUND_MISSED = "damaged", "non-finite", "stale", "sound missed"
_VIDEOS_PER_PASS = 50_000


@dataclass(frozen=True)
class Problem:
    video: str
    kind: str  # damaged, non-finite, stale, or sound missed
    where: str  # the shard, or for a stale entry the source file


def verify(store: Store, sound_was_missed: Callable[[Location], bool]) -> list[Problem]:
    """Damaged and non-finite features are set aside. Stale ones, and those whose sound was missed, stay readable.

    `sound_was_missed` tells whether a file has sound that format version 1 did not hear.
    """
    problems = _find_problems(store, sound_was_missed)
    if store.root.staged:  # An unfinished change of settings has features that readers do not see yet.
        staged = Store(store.path, store.root.staged, skip_damaged=True)
        problems = list(dict.fromkeys(problems + _find_problems(staged, sound_was_missed)))
    if any(problem.kind != STALE for problem in problems):  # `extract` notices a changed file by itself.
        try:
            return commit(store.path, lambda catalog: [each for each in problems if _mark(catalog, each)])
        except AvfeatError as error:
            note(f"The problems below are not marked for `extract` to redo. {error}")
    return problems


def _find_problems(store: Store, sound_was_missed: Callable[[Location], bool]) -> list[Problem]:
    problems: list[Problem] = []
    videos, done = store.all_places(), 0
    with Progress("Verifying", total := len(store)) as progress:
        for batch in batched(videos, _VIDEOS_PER_PASS):
            by_shard: dict[str, dict[str, Place]] = defaultdict(dict)
            for video, places in batch:
                for place in places.values():
                    by_shard[place.shard][video] = place
            for shard, held in by_shard.items():
                problems += _check_shard(store.path, shard, held)
                progress.update(done)
            for _, places in batch:
                problems += _check_file(store, places, sound_was_missed)
                done += 1
                progress.update(done, f"{done}/{total} videos")
    return problems


def _check_shard(store: Location, name: str, places: Mapping[str, Place]) -> Iterator[Problem]:
    try:
        shard = Shard(store, name)
    except DAMAGE:
        yield from (Problem(video, DAMAGED, name) for video in places)
        return
    with closing(shard):
        for video, place in places.items():
            try:
                tracks = shard.read(place, place.features).tracks.values()
            except DAMAGE:
                yield Problem(video, DAMAGED, name)
                continue
            if not all(np.isfinite(track.vectors).all() for track in tracks if isinstance(track, Rows)):
                yield Problem(video, NON_FINITE, name)


def _check_file(
    store: Store, places: Mapping[str, Place], sound_was_missed: Callable[[Location], bool]
) -> list[Problem]:
    entry = entry_of(places)
    try:
        location = check_source(entry.source)
    except SourceError as error:
        return [Problem(entry.id, STALE, entry.source.path)] if error.changed else []
    shards = {
        place.shard
        for name, place in places.items()
        if place.entry.format_version == 1 and store.specs[name].modality == "sound"
    }
    with suppress(VideoError):
        if shards and sound_was_missed(location):
            return [Problem(entry.id, SOUND_MISSED, shard) for shard in sorted(shards)]
    return []


def _mark(catalog: Catalog, problem: Problem) -> bool:
    """False if the problem is gone, because another run has replaced that shard."""
    if problem.kind == STALE:
        return True
    if not any(place.shard == problem.where for place in catalog.places(problem.video)):
        return False
    if problem.kind == SOUND_MISSED:
        heard = [name for name, spec in catalog.root.specs.items() if spec.modality == "sound"]
        catalog.mark_for_redoing(problem.video, problem.where, heard)
    else:
        catalog.drop(problem.video, problem.where)
    return True


def unreadable_shards(store: Store) -> dict[str, str]:
    """The shards that one listing shows to be gone or of the wrong size, if any video needs them, and why."""
    found, reasons = storage_at(store.path).list("shards"), {}
    for name, size in store.shards.items():
        if name not in found:
            reasons[name] = "the file is gone"
        elif found[name] != size:
            reasons[name] = f"it has {found[name]} bytes, and was written with {size}"
    if reasons:
        newest = Store(store.path, skip_damaged=True)  # Compaction may have deleted them since `store` was opened.
        needed = {place.shard for _, places in newest.all_places() for place in places.values()}
        reasons = {name: reason for name, reason in reasons.items() if name in needed}
    return store.unreadable_shards | reasons
