"""What the page shows of a video: thumbnails, the file itself where browsers play it right, and otherwise previews."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec import structs

from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError
from avfeat.highlights.cuts import Cut
from avfeat.highlights.render import render_preview
from avfeat.highlights.thumbnails import thumbnail
from avfeat.media.browsers import browser_type
from avfeat.media.footage import Footage
from avfeat.storage import Location
from avfeat.store import Entry, Source
from avfeat.store.sources import check_source, unhashed

PREVIEW_SECONDS = 6
_THUMBNAIL_PIXELS = 400
_MOST_PREVIEWS = 200


@dataclass(frozen=True)
class Facts:
    seconds: float
    frame_seconds: float
    plays_directly: bool
    preview_seconds: float = PREVIEW_SECONDS


class Media:
    def __init__(self, folder: Path) -> None:
        """Previews are written into `folder`, which the caller deletes."""
        self._folder = folder
        self._decoding = threading.Semaphore(usable_cores())
        self._rendering = threading.Lock()
        self._previews: OrderedDict[Path, None] = OrderedDict()  # the most recently used last
        self._current: dict[Source, Source] = {}  # a stored fingerprint, with the times that its file now has
        self.thumbnail = lru_cache(maxsize=2000)(self._thumbnail)

    def facts(self, entry: Entry) -> Facts:
        with Footage(self._checked(entry.source)) as footage:
            return Facts(entry.seconds, float(1 / footage.rate), plays_directly=bool(browser_type(footage)))

    def file(self, entry: Entry) -> tuple[Path, str]:
        """The video's own file and its media type."""
        location = self._checked(entry.source)
        with Footage(location) as footage:
            media_type = browser_type(footage)
        if not media_type or not isinstance(location, Path):
            raise AvfeatError(f"{entry.id} plays through previews.")
        return location, media_type

    def preview(self, entry: Entry, part: int) -> Path:
        """An MP4 of the video's `part`th stretch of `PREVIEW_SECONDS`."""
        start, path = part * PREVIEW_SECONDS, self._folder / f"{entry.source.sha256}-{part}.mp4"
        if not 0 <= start < entry.seconds:
            raise AvfeatError(f"{entry.id} ends at {entry.seconds:.1f} s.")
        with self._rendering:
            if path not in self._previews:
                end = min(start + PREVIEW_SECONDS, entry.seconds)
                render_preview(Cut(entry.id, str(self._checked(entry.source)), start, end), path)
                self._previews[path] = None
            self._previews.move_to_end(path)
            if len(self._previews) > _MOST_PREVIEWS:
                self._previews.popitem(last=False)[0].unlink()
        return path

    def _thumbnail(self, entry: Entry, seconds: float) -> bytes:
        with self._decoding, Footage(self._checked(entry.source)) as footage:
            return thumbnail(footage, min(seconds, entry.seconds), _THUMBNAIL_PIXELS)

    def _checked(self, source: Source) -> Location:
        """A file that was only touched or copied back is hashed once, and not for every request."""
        location = check_source(self._current.get(source, source))
        self._current[source] = structs.replace(unhashed(location), sha256=source.sha256)
        return location
