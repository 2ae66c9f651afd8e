"""Annotations and other projects' feature layouts, read into the store's records."""
