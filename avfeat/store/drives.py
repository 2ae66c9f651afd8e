"""Telling a deleted file from one whose drive is not there."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path


def drives_of(paths: Iterable[str]) -> set[str]:
    """The mount points that these local files are on. A store records them, to notice later that one is absent."""
    drives = set()
    for folder in {Path(path).parent for path in paths if Path(path).is_absolute()}:
        real = Path(os.path.realpath(folder))
        drives.add(str(next(each for each in (real, *real.parents) if os.path.ismount(each) or each == each.parent)))
    return drives


def is_out_of_reach(folder: Path, drives: Collection[str]) -> bool:
    """Whether a file that is not found in `folder` may still exist: behind a dangling link, in a folder that may not
    be read, or on one of `drives` that is not mounted now."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if _lexists(each))
        if not nearest.exists() or (nearest.is_dir() and not os.access(nearest, os.R_OK | os.X_OK)):
            return True
        real = Path(os.path.realpath(folder))
        return any(str(each) in drives and _is_unmounted(each) for each in (real, *real.parents))
    except (OSError, StopIteration):
        return True


def _lexists(path: Path) -> bool:
    """Unlike `os.path.lexists`, it does not take an error, such as a network drive's, for absence."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _is_unmounted(drive: Path) -> bool:
    return not os.path.ismount(drive) and not (drive.is_dir() and any(drive.iterdir()))
