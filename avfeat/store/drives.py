"""Telling a deleted file from one whose drive is not there."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from avfeat.store.catalog import Catalog, FolderInfo


def record_folders(catalog: Catalog, paths: Iterable[str]) -> None:
    """Note what the folders above these local files are now, while their drive is there."""
    folders = {
        Path(os.path.realpath(parent)) for parent in {Path(path).parent for path in paths} if parent.is_absolute()
    }
    for folder in folders.union(*(each.parents for each in folders)):
        with suppress(OSError):
            catalog.set_folder(folder, _describe(folder))


def is_out_of_reach(catalog: Catalog, folder: Path) -> bool:
    """Whether a file that is not found in `folder` may still exist: behind a dangling link, in a folder that may not
    be read, or on a drive that is not mounted."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if _lexists(each))
        if not nearest.exists() or (nearest.is_dir() and not os.access(nearest, os.R_OK | os.X_OK)):
            return True
        real = Path(os.path.realpath(folder))
        return any(_has_lost_its_drive(each, catalog.folder(each)) for each in (real, *real.parents))
    except (OSError, StopIteration):
        return True


def _has_lost_its_drive(folder: Path, recorded: FolderInfo | None) -> bool:
    """Without its drive, a mount point is either gone, or empty and another folder than before."""
    if recorded is None:
        return False
    if not folder.is_dir():
        return recorded.mounted
    changed = recorded != _describe(folder)
    return changed and not any(folder.iterdir())


def _describe(folder: Path) -> FolderInfo:
    return FolderInfo(inode=folder.stat().st_ino % 2**63, mounted=os.path.ismount(folder))  # Windows has 128-bit ones.


def _lexists(path: Path) -> bool:
    """Unlike `os.path.lexists`, it does not take an error, such as a network drive's, for absence."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
