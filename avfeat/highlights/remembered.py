"""Keeping what was found out about a span of a file, so that the next reel need not decode it again."""

import io
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, key_of, write_bytes
from avfeat.highlights.cuts import Cut

Arrays = dict[str, np.ndarray]


def remembered(what: str, span: Cut, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays lie beside the file's cached features, and are evicted and erased with them.

    `what` must change whenever `compute` would give something else.
    """
    if not (file := span.fingerprint) or not file.sha256.isalnum():
        return compute()
    name = key_of(what, round(span.start, 3), round(span.end, 3), span.audio_track)
    path = cache_dir() / "features" / str(file.size) / file.sha256 / f"{name}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
        return dict(kept)
    arrays, buffer = compute(), io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    with suppress(AvfeatError):  # A read-only cache only costs time.
        write_bytes(path, buffer.getbuffer())
    return arrays
