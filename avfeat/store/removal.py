"""Hiding videos. Their bytes stay in the shards until compaction erases them."""

import uuid
from collections.abc import Collection, Mapping

import msgspec

from avfeat.files import key_of
from avfeat.storage import Location, storage_at
from avfeat.store.catalog import Catalog
from avfeat.store.commits import commit, merge_recent_segments
from avfeat.store.failures import forget_failure
from avfeat.store.labels import read_dataset, write_dataset
from avfeat.store.rebuild import REMOVALS, Removal
from avfeat.store.records import Source


def remove_videos(store: Location, videos: Collection[str], only_from: Mapping[str, Source] | None = None) -> list[str]:
    """Remove these ids with their labels and failures, and return those that had features.

    With `only_from`, a video is kept if another run has meanwhile stored it from any other source.
    """

    def edit(catalog: Catalog) -> tuple[int, list[str]]:
        removed = []
        for video in videos:
            places = catalog.places(video)
            if places and (only_from is None or only_from[video] in (place.entry.source for place in places)):
                catalog.set_places(video, [])
                removed.append(video)
        if removed:
            catalog.root.last_removal = catalog.root.revision + 1
        return catalog.root.last_removal, removed

    # The features go last: until they have, a killed command can be run again.
    if dataset := read_dataset(store):
        write_dataset(store, dataset.without(videos))
    for video in videos:
        forget_failure(store, video)
    revision, removed = commit(store, edit)
    if removed:
        record = Removal(revision, [key_of(video) for video in removed])
        storage_at(store).put(f"{REMOVALS}/{uuid.uuid4().hex}.json", msgspec.json.encode(record))
        merge_recent_segments(store)
    return removed
