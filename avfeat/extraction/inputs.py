"""From what a user names to video files and their ids."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from avfeat.console import printable
from avfeat.errors import AvfeatError, UsageError, some
from avfeat.files import PathLike, as_path, read_text
from avfeat.observer import note

VIDEO_SUFFIXES = frozenset(
    [
        ".3g2",
        ".3gp",
        ".asf",
        ".avi",
        ".dv",
        ".f4v",
        ".flv",
        ".gif",
        ".h264",
        ".hevc",
        ".ivf",
        ".m2t",
        ".m2ts",
        ".m2v",
        ".m4v",
        ".mkv",
        ".mod",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".nut",
        ".ogv",
        ".qt",
        ".rm",
        ".rmvb",
        ".tod",
        ".ts",
        ".vob",
        ".webm",
        ".wmv",
        ".wtv",
        ".y4m",
    ]
)
LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv")
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def find_videos(inputs: Iterable[PathLike]) -> dict[str, Path]:
    """Ids to files. An id is a path from the folder given; inputs whose ids would clash take their common parent."""
    groups = [_expand(as_path(item)) for item in inputs]
    if not groups:
        raise UsageError("Name at least one video, folder or list of paths.")
    seen: set[str] = set()
    for _, files in groups:  # A file named twice counts once, where it first appears.
        files[:] = [file for file in dict.fromkeys(files) if file not in seen]
        seen.update(files)
    roots = [root for root, _ in groups]
    while True:
        ids = [[_id(file, root) for file in files] for root, (_, files) in zip(roots, groups, strict=True)]
        counts = Counter(video for group in ids for video in group)
        clashing = [place for place, group in enumerate(ids) if any(counts[video] > 1 for video in group)]
        if not clashing:
            break
        parent = os.path.commonpath([roots[place] for place in clashing])
        if all(roots[place] == parent for place in clashing):
            raise AvfeatError(f"Two files under {parent} would share the id {counts.most_common(1)[0][0]}. Rename one.")
        roots = [parent if place in clashing else root for place, root in enumerate(roots)]
    found = {
        v: Path(f) for group, (_, files) in zip(ids, groups, strict=True) for v, f in zip(group, files, strict=True)
    }
    if not found:
        raise AvfeatError(f"No videos in {some(roots)}. Folders are searched for .mp4, .mov, .mkv and the like.")
    return found


def by_dataset_id(root: Path) -> Callable[[str], Path | None]:
    """Finds a dataset's video under `root`, as `<id>.mp4` or as the only video in a folder named `<id>`."""
    named, within = defaultdict(list), defaultdict(list)
    for file in map(Path, _walk(str(root))):
        named[file.stem].append(file)
        within[file.parent.name].append(file)

    def find(video: str) -> Path | None:
        files = named.get(video) or within.get(video) or []
        if len(files) > 1:
            raise AvfeatError(f"More than one file could be the video {video}: {some(files)}. Keep one.")
        return files[0] if files else None

    return find


def _expand(path: Path) -> tuple[str, list[str]]:
    """The folder that ids count from, and the files."""
    if path.is_dir():
        return str(path), list(_walk(str(path)))
    if not path.exists():
        raise AvfeatError(f"{path} does not exist. avfeat reads local files only.")
    if path.suffix.lower() not in LIST_SUFFIXES:
        return str(path.parent), [str(path)]
    files = [file for line in read_text(path).split("\n") for file in _listed(line, path.parent)]
    return os.path.commonpath([path.parent, *{os.path.dirname(file) for file in files}]), files  # noqa: PTH120


def _listed(line: str, folder: Path) -> Iterable[str]:
    """The files that a line of a list means. One that does not exist goes on, to fail as a video."""
    text = line.strip()
    text = text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
    text = url2pathname(urlparse(text).path) if text.startswith("file://") else text
    for form in filter(None, (line, text, text.replace("\\", "/"))):
        path = os.path.normpath(os.path.join(folder, os.path.expanduser(form)))  # noqa: PTH111, PTH118
        if os.path.isfile(path):  # noqa: PTH113
            return [path]
        if os.path.isdir(path) and text:  # noqa: PTH112
            return _walk(path)
    return [path] if text and not text.startswith("#") else []


def _walk(root: str) -> Iterator[str]:
    """Follows links, but enters no folder twice."""
    entered = set()

    def unreadable(error: OSError) -> None:
        note(f"Cannot search {error.filename}: {error.strerror}.")

    for folder, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _LITTER]
        folders.sort(key=lambda name: (Path(folder, name).is_symlink(), name))
        for name in sorted(files):
            if not name.startswith(".") and name[name.rfind(".") :].lower() in VIDEO_SUFFIXES:
                yield os.path.join(folder, name)  # noqa: PTH118


def _id(file: str, root: str) -> str:
    video = file[len(root) :].lstrip(os.sep).replace(os.sep, "/")
    return video if video.isprintable() else printable(video)
