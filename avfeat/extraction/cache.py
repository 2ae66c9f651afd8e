"""The features that commands have computed without a store.

    features/SIZE/SHA256/KEY.track      one feature of one file's content
    features/SIZE/SHA256/KEY-KEY.seen   empty: a path, at one mtime and ctime, had this content
    features/index/KEY/                 what `find` scans for one store or set of folders

Folders are named by size first, so that a file need not be hashed to learn that nothing here matches it. No video's
name is kept. A file's modification time is when it was last used.
"""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction import cache_format
from avfeat.files import cache_dir, key_of, write_bytes
from avfeat.observer import note
from avfeat.store import Source, Spec, Video

LIMIT_GB = 10.0
STALE_GRAPH_DAYS = 30
_SECONDS_BETWEEN_TRIMS = 3600
_BLOCK_BYTES = 4096  # the least that a file or folder takes on disk


def limit_bytes() -> int:
    """Zero switches the cache of features off, and with it the search of other stores."""
    text = os.environ.get("AVFEAT_CACHE_GB") or str(LIMIT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise UsageError(f"AVFEAT_CACHE_GB must be a number of gigabytes, such as {LIMIT_GB:g}; got {text!r}.")


class FeatureCache:
    def __init__(self, keys: Mapping[str, str]) -> None:
        """`keys` are a recipe's `reuse_keys`."""
        self.keys = keys
        self.root, self.limit = cache_dir(), limit_bytes()
        self.folder = self.root / "features"
        self._writable = True
        self._written_bytes = 0  # since the last trim

    def holds_size(self, size: int) -> bool:
        return (self.folder / str(size)).is_dir()

    def known_hash(self, source: Source) -> str:
        """The SHA-256 of a file that has been seen and not touched since; empty for any other."""
        for seen in (self.folder / str(source.size)).glob(f"*/{_seen_name(source)}"):
            return seen.parent.name
        return ""

    def remember_hash(self, source: Source) -> None:
        with suppress(OSError):
            (self._folder_of(source) / _seen_name(source)).touch()

    def read(self, source: Source, ranges: str, name: str, spec: Spec) -> Video | None:
        """A video with this one feature, and with no id. A damaged file counts as absent."""
        path = self._path(source, ranges, name)
        try:
            data = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return cache_format.decode(data, source, ranges, name, spec)

    def write(self, video: Video) -> None:
        """Keep a video's features, if the cache can be written."""
        if not self._writable:
            return
        try:
            for name in video.tracks:
                data = cache_format.encode(video, name)
                write_bytes(self._path(video.entry.source, video.entry.ranges, name), data)
                self._written_bytes += len(data) + _BLOCK_BYTES
        except AvfeatError as error:
            self._writable = False
            reason = getattr(error.__cause__, "strerror", error)
            note(
                f"Cannot write to the cache {self.root} ({reason}), so these features will be computed again next "
                "time. Set AVFEAT_CACHE to a folder that you can write to."
            )
            return
        self.remember_hash(video.entry.source)
        if self._written_bytes > self.limit / 20:
            self.trim()

    def tidy(self) -> None:
        """After a job: drop stale graphs and, if it added features and it is time, trim."""
        for graph in (self.root / "graphs").glob("*"):
            with suppress(OSError):
                stat = graph.stat()
                if time.time() - max(stat.st_atime, stat.st_mtime) > STALE_GRAPH_DAYS * 86400:
                    graph.unlink()
        if not self._written_bytes:
            return
        with suppress(OSError):
            if time.time() - (self.root / ".trimmed").stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
                return
        self.trim()

    def trim(self) -> None:
        """Drop the least recently used videos until the rest are well within the limit."""
        self._written_bytes = 0
        try:
            (self.root / ".trimmed").touch()
        except OSError:
            return
        usage = sorted(_usage(folder) for folder in self.folder.glob("*/*/"))
        excess = sum(size for _, size, _ in usage) - 0.95 * self.limit
        for _, size, folder in usage:
            if excess <= 0:
                break
            _remove(folder)
            excess -= size
        _remove_old_stores(self.folder)

    def _folder_of(self, source: Source) -> Path:
        return self.folder / str(source.size) / source.sha256

    def _path(self, source: Source, ranges: str, name: str) -> Path:
        return self._folder_of(source) / f"{key_of(self.keys[name], ranges)}.track"


def index_folder(key: str) -> Path | None:
    """Where a search index is kept, within the cache's limit. None if the cache is switched off."""
    return cache_dir() / "features" / "index" / key if limit_bytes() else None


class Eraser:
    """Erases what the cache holds of some files' content, and of any other version that was seen at their paths."""

    def __init__(self) -> None:
        self._folder = cache_dir() / "features"

    def __call__(self, sources: Iterable[Source]) -> None:
        for source in sources:
            own = [self._folder / str(source.size) / source.sha256] if source.sha256.isalnum() else []
            for content in (*own, *self._seen_at.get(key_of(source.path), ())):
                _remove(content)
                if content.exists():
                    raise AvfeatError(f"Cannot erase {content} from the cache. Delete that folder.")
        shutil.rmtree(self._folder / "index", ignore_errors=True)  # Any may hold them, and all can be made again.
        _remove_old_stores(self._folder)

    @cached_property
    def _seen_at(self) -> dict[str, list[Path]]:
        """By the key of a path, the folders of the contents that it has had."""
        folders = defaultdict(list)
        for seen in self._folder.glob("*/*/*.seen"):
            folders[seen.name.partition("-")[0]].append(seen.parent)
        return folders


def _remove_old_stores(folder: Path) -> None:
    """Release 0.1.0 cached features as stores, which hold videos' names and are no longer read."""
    for manifest in folder.glob("*/store.json"):
        shutil.rmtree(manifest.parent, ignore_errors=True)


def _usage(folder: Path) -> tuple[float, int, Path]:
    """When a video's folder was last used, and its bytes."""
    used, size = 0.0, 2 * _BLOCK_BYTES
    with suppress(OSError):
        for file in folder.rglob("*"):
            stat = file.stat()
            used, size = max(used, stat.st_mtime), size + stat.st_size
    return used, size, folder


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()  # unless other files have this size


def _seen_name(source: Source) -> str:
    return f"{key_of(source.path)}-{key_of(source.mtime_ns, source.ctime_ns)}.seen"
