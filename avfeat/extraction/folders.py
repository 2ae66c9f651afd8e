"""Searching a folder, or a prefix in a bucket, for videos."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from avfeat.storage import Location, Url

_VIDEO = """264 265 360 3g2 3gp 3gpp asf avi divx dv f4v flv gif h264 h265 hevc insv ivf m1v m2t m2ts m2v m4v mkv mod
    mov mp4 mpe mpeg mpg mts mxf nut ogm ogv osv qt rm rmvb tod trp ts vob vro webm wmv wtv y4m"""
_SOUND = "aac ac3 aif aiff amr bwf caf eac3 flac m4a m4b mka mp2 mp3 oga ogg opus w64 wav wma wv"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _VIDEO.split())
SOUND_SUFFIXES = frozenset(f".{name}" for name in _SOUND.split())
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class FolderSearch:
    """Finds files by their extension, and counts the others. Hidden files and systems' litter are not counted."""

    def __init__(self, sound_files: bool = False, store: Location | None = None) -> None:
        self._store = store
        self.suffixes = VIDEO_SUFFIXES | SOUND_SUFFIXES if sound_files else VIDEO_SUFFIXES
        self.passed_over = Counter[str]()  # by extension

    def walk(self, root: Location) -> list[Location]:
        """Dangling links and unreadable folders are listed too, so that they fail by name."""
        return list(self._walk_bucket(root) if isinstance(root, Url) else self._walk_disk(root))

    def _takes(self, name: str) -> bool:
        suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
        if suffix not in self.suffixes:
            self.passed_over[suffix] += 1
        return suffix in self.suffixes

    def _walk_disk(self, root: Path) -> Iterator[Path]:
        """Follows links, but enters no folder twice."""
        entered: set[str] = set()
        unreadable: list[OSError] = []
        for folder, folders, files in os.walk(root, onerror=unreadable.append, followlinks=True):
            real = os.path.realpath(folder)
            if real in entered:
                folders.clear()
                continue
            entered.add(real)
            here = Path(folder)
            folders[:] = [name for name in folders if not _is_litter(name) and here / name != self._store]
            folders.sort(key=lambda name: ((here / name).is_symlink(), name))
            for name in sorted(name for name in files if not _is_litter(name)):
                file = here / name
                if file.suffix.lower() not in self.suffixes and not os.path.exists(file):  # noqa: PTH110
                    yield file  # It may be a link to a folder on an absent drive.
                elif self._takes(name):
                    yield file
        yield from (Path(error.filename) for error in unreadable)

    def _walk_bucket(self, root: Url) -> Iterator[Url]:
        for url in root.walk():
            parts = url.key.removeprefix(root.key).split("/")
            in_store = self._store not in (None, root) and str(url).startswith(f"{self._store}/")
            if url.name and not in_store and not any(map(_is_litter, parts)) and self._takes(url.name):
                yield url


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER
