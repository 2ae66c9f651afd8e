"""Copying stores with equal specs into one."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from msgspec import structs

from avfeat.errors import AvfeatError, counted, some
from avfeat.observer import Progress
from avfeat.storage import Location
from avfeat.store.failures import read_failures, record_failure
from avfeat.store.labels import SUBSETS, Dataset, Split, write_dataset
from avfeat.store.manifest import check_place
from avfeat.store.places import conflicts
from avfeat.store.reader import Store
from avfeat.store.records import Entry
from avfeat.store.update import Update
from avfeat.store.writer import Writer


@dataclass(frozen=True)
class Merge:
    path: Location
    copied: int
    skipped: int  # already in the output, from the same file
    failed: dict[str, str]  # id to cause


def merge_stores(stores: Sequence[Store], output: Location) -> Merge:
    """Nothing is written unless all agree. Called again, it resumes."""
    check_place(output)
    target = Store(output)
    everything = [*stores, target] if target.specs else list(stores)
    for other in everything[1:]:
        _check_specs(everything[0], other)
    if clashes := list(_clashes(everything)):
        raise AvfeatError(
            f"The stores hold different videos under {counted(len(clashes), 'id')}: {some(clashes)}. Remove one of "
            "each with `avfeat store remove`, or extract a folder above both so that their ids differ."
        )
    dataset = _joined_dataset(everything)
    specs, copied, failed = stores[0].specs, 0, dict[str, str]()
    with Progress("Merging", total := sum(map(len, stores))) as progress:
        for store in stores:
            update = Update(output, specs, videos=())
            update.begin(target.settings or stores[0].settings)
            wanted = (video for video, places in store.all_places() if places.keys() & set(update.missing(video)))
            with Writer(output, specs) as writer:
                for video in store.scan(videos=wanted):
                    writer.add(replace(video, entry=structs.replace(video.entry, revision=update.revision)))
                    copied += 1
                    progress.update(copied, f"{copied}/{total} videos")
            failed |= writer.refused
    merged = Store(output)
    for store in stores:
        for failure in read_failures(store.path, skip_deleted=True).values():
            if failure.id not in merged:
                record_failure(output, failure)
    if dataset:
        write_dataset(output, dataset)
    return Merge(output, copied=copied - len(failed), skipped=total - copied, failed=failed)


def _check_specs(first: Store, other: Store) -> None:
    if reasons := conflicts(other.specs, first.specs):
        found = "; ".join(f"its {name} features have {reason}" for name, reason in reasons.items())
    elif other.specs.keys() != first.specs.keys():
        found = f"it has {', '.join(other.specs) or 'no'} features, not {', '.join(first.specs) or 'none'}"
    else:
        return
    raise AvfeatError(f"{other.path} cannot be merged with {first.path}: {found}. Extract both with the same settings.")


def _clashes(stores: Sequence[Store]) -> Iterator[str]:
    """The ids that mean different videos in two stores."""

    def listing(store: Store) -> Iterator[tuple[Entry, Store]]:
        return ((entry, store) for entry in store.entries())

    in_order = heapq.merge(*map(listing, stores), key=lambda item: item[0].id)
    for video, group in groupby(in_order, key=lambda item: item[0].id):
        (entry, store), *others = group
        for other_entry, other in others:
            if not entry.same_clips(other_entry) or not (entry.source.sha256 or _same_values(video, store, other)):
                yield f"{video} (in {store.path} and {other.path})"
                break


def _same_values(video: str, store: Store, other: Store) -> bool:
    """Imported features have no file to compare."""
    mine, theirs = store[video].features, other[video].features
    return all(np.array_equal(mine[name], theirs[name]) for name in mine.keys() & theirs.keys())


def _joined_dataset(stores: Sequence[Store]) -> Dataset | None:
    datasets = [store.dataset for store in stores if store.dataset]
    if not datasets:
        return None
    if len(names := {dataset.name for dataset in datasets}) > 1:
        raise AvfeatError(f"The stores hold different datasets ({some(sorted(names))}), which cannot share a store.")
    videos = {video: labels for dataset in datasets for video, labels in dataset.videos.items()}
    if differing := [video for dataset in datasets for video, row in dataset.videos.items() if videos[video] != row]:
        raise AvfeatError(f"The stores label {some(differing)} differently. Prepare them from the same annotations.")
    splits = {}
    for name in dict.fromkeys(name for dataset in datasets for name in dataset.splits):
        parts = [dataset.splits[name] for dataset in datasets if name in dataset.splits]
        train, val, test = (list(dict.fromkeys(v for part in parts for v in part.subset(each))) for each in SUBSETS)
        if len(set(train) & set(test)) > max(len(set(part.train) & set(part.test)) for part in parts):
            raise AvfeatError(f"The stores' {name} splits disagree. Prepare them from the same annotations and splits.")
        splits[name] = Split(train, val, test)
    left_out = {video: why for dataset in datasets for video, why in dataset.left_out.items() if video not in videos}
    return structs.replace(datasets[0], videos=videos, splits=splits, left_out=left_out)
