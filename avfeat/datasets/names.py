"""Finding the video that a line of a user's file means."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from avfeat.errors import AvfeatError, some
from avfeat.tables import Row

Parts = tuple[str, ...]


class Names:
    """Takes other slashes, other case, no extension, and more or fewer folders, while only one video fits.

    An exact id wins, and a path that contradicts the video's own never matches. Nor does a row whose `bytes` is not the
    file's size: cameras give the same names to each card's files.
    """

    def __init__(self, sources: Mapping[str, str], folder: Path) -> None:
        """`sources` gives each id's file, or "" if unknown. Relative paths count from `folder`."""
        self.sources, self.folder = sources, folder
        self._found: dict[str, str | None] = {}
        self._sizes: dict[str, int | None] = {}

    def exact(self, row: Row) -> str | None:
        if (name := row.exact("video")) in self.sources or (name := row["video"]) in self.sources:
            return name
        return None

    def find(self, row: Row) -> str | None:
        video = self.named(row)
        if video and row.cells.get("bytes") and (size := self.size_of(video)) is not None:
            return video if _is_size(row, size) else None
        return video

    def size_of(self, video: str) -> int | None:
        """None unless its file is on a local disk."""
        if video not in self._sizes:
            file = Path(self.sources[video])
            self._sizes[video] = file.stat().st_size if _is_file(file) else None
        return self._sizes[video]

    def named(self, row: Row) -> str | None:
        """The video that a row names, whatever its size."""
        if video := self.exact(row):
            return video
        name = row["video"]
        if name not in self._found:
            matches = self._matches(name)
            if len(matches) > 1:
                raise AvfeatError(f"{row.where}: {name!r} could be {some(sorted(matches))}. Write the id in full.")
            self._found[name] = matches[0] if matches else None
        return self._found[name]

    def namesakes(self, name: str) -> list[str]:
        """The videos with this file name, in whatever folder."""
        parts = _parts(name)
        return self._by_file_name.get(parts[-1], []) if parts else []

    def _matches(self, name: str) -> list[str]:
        typed, candidates = _parts(name), self.namesakes(name)
        if whole := [video for video in candidates if typed in _forms(video)]:
            return [video for video in whole if not self._is_another_file(name, video)]
        if same := [video for video in candidates if _same_file(self.folder, name, self.sources[video])]:
            return same
        return [
            video
            for video in candidates
            if any(_ends_with(form, typed) for path in (video, self.sources[video]) for form in _forms(path))
            and not self._is_another_file(name, video)
        ]

    def _is_another_file(self, name: str, video: str) -> bool:
        """Whether `name`, read as an id, is another file in the folder that this video came from."""
        source, depth = Path(self.sources[video]), len(Path(video).parts)
        if len(source.parents) < depth or not self.sources[video]:
            return False
        root = source.parents[depth - 1]
        return _is_file(root / name) and not _same_file(root, name, self.sources[video])

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for video, source in self.sources.items():
            for file_name in {form[-1] for path in (video, source) for form in _forms(path)}:
                index[file_name].append(video)
        return index


def _is_size(row: Row, size: int) -> bool:
    """A spreadsheet may add thousands marks, or round a long number to such as 4.29E+09."""
    if "e" in row["bytes"].lower():
        return math.isclose(row.number("bytes"), size, rel_tol=0.005)
    without_decimals = re.sub(r"[.,]0{1,2}$", "", row["bytes"])
    return re.sub(r"\D", "", without_decimals) == str(size)


def _parts(path: str) -> Parts:
    """A path's folders and file name, without case, drive letter or root."""
    parts = (
        unicodedata.normalize("NFC", path).replace("\N{NO-BREAK SPACE}", " ").casefold().replace("\\", "/").split("/")
    )
    if len(parts) > 1 and len(parts[0]) == 2 and parts[0].endswith(":"):
        del parts[0]
    return tuple(part.strip() for part in parts if part not in ("", "."))


def _forms(path: str) -> Iterable[Parts]:
    """With its extension and without."""
    if not (parts := _parts(path)):
        return []
    return [parts, (*parts[:-1], parts[-1].rpartition(".")[0] or parts[-1])]


def _ends_with(path: Parts, tail: Parts) -> bool:
    return path[-len(tail) :] == tail


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # too long to be a name, for one
        return False


def _same_file(folder: Path, name: str, source: str) -> bool:
    try:
        return bool(source) and (folder / Path(name.replace("\\", "/")).expanduser()).samefile(source)
    except (OSError, ValueError, RuntimeError):
        return False
