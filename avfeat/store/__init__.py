"""Folders of HDF5 shards. docs/store.md gives the schema."""

from avfeat.store.reader import Store, open_store
from avfeat.store.records import Entry, Source, Spec, Video
from avfeat.store.tracks import Event, Events, Rows, Track

__all__ = ["Entry", "Event", "Events", "Rows", "Source", "Spec", "Store", "Track", "Video", "open_store"]
