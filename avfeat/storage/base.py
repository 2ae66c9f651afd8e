"""What a store needs from the place that holds it."""

from pathlib import Path
from typing import BinaryIO, Protocol

from avfeat.errors import AvfeatError


class StorageError(AvfeatError):
    """The disk or the service failed or refused. This says nothing about the file's content."""


class Storage(Protocol):
    """Files under one root, named by relative paths such as `shards/1.h5`. Reading an absent one raises
    `FileNotFoundError`. A file appears whole or not at all."""

    def list(self, folder: str) -> dict[str, int]:
        """The name and size of each file directly in `folder`, unfinished ones included."""

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def get(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        """The whole file, or the bytes from `start` up to `end`."""

    def readable(self, name: str) -> Path | BinaryIO:
        """The file, for a library that reads parts of it."""

    def put(self, name: str, data: bytes | memoryview) -> None: ...

    def put_if_absent(self, name: str, data: bytes) -> None:
        """Write the file unless it exists. Of several writers one wins; read it back to learn which."""

    def delete(self, name: str) -> None:
        """Deleting an absent file is not an error."""
