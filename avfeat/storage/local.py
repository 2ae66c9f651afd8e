"""Storage in a folder on a local or network disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from avfeat.errors import AvfeatError
from avfeat.files import write_bytes, writing
from avfeat.storage.base import StorageError

_WRITE_ATTEMPTS = 5


class LocalStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    def list(self, folder: str) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError), self._reading(folder) as path, os.scandir(path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # Another run has just deleted it.
                    if entry.is_file():
                        sizes[entry.name] = entry.stat().st_size
        return sizes

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError), self._reading(name) as path:
            return path.stat().st_size
        return None

    def get(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        with self._reading(name) as path, path.open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def readable(self, name: str) -> Path:
        with self._reading(name) as path, path.open("rb"):
            return path

    def put(self, name: str, data: bytes | memoryview) -> None:
        for _ in range(_WRITE_ATTEMPTS - 1):
            try:
                return write_bytes(self._root / name, data)
            except AvfeatError as error:
                # Compaction deletes unfinished files, since it cannot tell a killed writer's from a live one's.
                if not isinstance(error.__cause__, FileNotFoundError):
                    raise
        return write_bytes(self._root / name, data)

    def put_if_absent(self, name: str, data: bytes) -> None:
        from filelock import FileLock

        # A lock, not a hard link: the exFAT of external drives has no links.
        with writing(self._root), FileLock(self._root / ".lock"):
            if self.size(name) is None:
                self.put(name, data)

    def delete(self, name: str) -> None:
        with writing(self._root / name):
            (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self._root / name
        try:
            yield path
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FileNotFoundError(error.errno, error.strerror, str(path)) from None
        except OSError as error:
            raise StorageError(f"Cannot read {path}: {error.strerror}. Fix that and run again.") from error
