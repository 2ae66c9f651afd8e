"""Folders of HDF5 shards. docs/store.md gives the schema."""

from avfeat.store.reader import Store, open_store
from avfeat.store.records import Entry, Source, Spec, Video

__all__ = ["Entry", "Source", "Spec", "Store", "Video", "open_store"]
