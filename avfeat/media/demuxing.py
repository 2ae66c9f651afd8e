"""Reading one stream's packets, from its start or from a keyframe."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import av

from avfeat.errors import VideoError
from avfeat.media.container import may_jump, open_container, packet_span, packets, read_only
from avfeat.media.integrity import cut_short
from avfeat.media.interleaving import SharedContainer
from avfeat.storage import Location

_BOOKMARK_SECONDS = 2.0
_LOST_SECONDS = 0.2  # A shorter gap after an error is ordinary jitter.


class _Bookmark(NamedTuple):
    seconds: float
    position: int  # in bytes
    dts: int


class Demuxer:
    """It opens a container of its own, unless it is given a `shared` one, which is read once and cannot seek."""

    def __init__(
        self,
        path: Location,
        index: int,
        heartbeat: Callable[[], None],
        shared: SharedContainer | None = None,
        **options: Any,
    ) -> None:
        self._shared = shared
        self._path, self._index, self._heartbeat, self._options = path, index, heartbeat, options
        self.lost: list[list[float]] = []  # [start, end] seconds that the container skipped as unreadable
        # A transport stream has no index and its timestamps may start afresh, so keyframes are noted as they pass.
        self._bookmarks: list[_Bookmark] = []
        self._open()
        self.tick = float(self.stream.time_base)
        entries, size = self.stream.index_entries, path.stat().st_size
        if len(entries) and (declared := entries[len(entries) - 1].pos + entries[len(entries) - 1].size) > size:
            self.close()
            raise cut_short(size, declared)

    def read(self, first_dts: int | None = None) -> Iterator[av.Packet]:
        """Packets from where the container stands."""
        bookmarked = self.container.format.name == "mpegts"
        source = self._shared.packets(self._index) if self._shared else None
        errors, previous = self._errors(), None
        try:
            for packet in packets(self.container, self.stream, first_dts, source):
                self._heartbeat()
                if previous is not None and self._errors() > errors:
                    self._note_loss(previous, packet)
                if bookmarked and packet.is_keyframe:
                    self._bookmark(packet)
                yield packet
                errors, previous = self._errors(), packet
        except av.FFmpegError as error:
            raise VideoError(f"cannot read its {self.stream.type} stream to the end: {error.strerror}") from error

    def from_start(self) -> Iterator[av.Packet]:
        assert not self._shared
        self.close()  # Opening afresh is the one way to the start that every container has.
        self._open()
        return self.read()

    def from_keyframe(self, seconds: float) -> Iterator[av.Packet]:
        """Packets from the last keyframe at or before `seconds`, found by seeking and then reading on."""
        source, group = self._seek(seconds), list[av.Packet]()
        for packet in source:
            if packet.pts is None or packet.pts * self.tick > seconds:
                return chain(group, [packet], source)
            if packet.is_keyframe:
                group = []
            group.append(packet)
        return iter(group)

    def close(self) -> None:
        if self.stream.codec_context.is_open:
            self.stream.codec_context.flush_buffers()  # waits for the decoder's threads, which may need the GIL to log
        if not self._shared:
            self.container.close()

    def _open(self) -> None:
        self.container = self._shared.container if self._shared else open_container(self._path, **self._options)
        self.stream: Any = self.container.streams[self._index]
        if not self._shared:
            read_only(self.container, self._index)

    def _errors(self) -> int:
        """A count that rises when FFmpeg logs an error."""
        return self._shared.errors[self._index] if self._shared else av.logging.get_last_error()[0]

    def _seek(self, seconds: float) -> Iterator[av.Packet]:
        assert not self._shared
        try:
            if not may_jump(self.container):
                self.container.seek(math.floor(seconds / self.tick + 1e-6), stream=self.stream)
                return self.read()
            if place := bisect_right(self._bookmarks, seconds, key=lambda bookmark: bookmark.seconds):
                bookmark = self._bookmarks[place - 1]
                self.container.seek(bookmark.position, unsupported_byte_offset=True)
                source = self.read(bookmark.dts)
                if (first := next(source, None)) is not None and first.pos == bookmark.position:
                    return chain([first], source)
        except av.FFmpegError:
            pass
        return self.from_start()

    def _bookmark(self, packet: Any) -> None:
        if packet.pts is None or packet.dts is None or packet.pos is None:
            return
        seconds = packet.pts * self.tick
        if not self._bookmarks or seconds > self._bookmarks[-1].seconds + _BOOKMARK_SECONDS:
            self._bookmarks.append(_Bookmark(seconds=seconds, position=packet.pos, dts=packet.dts))

    def _note_loss(self, before: av.Packet, after: av.Packet) -> None:
        start, end = packet_span(before)[1], packet_span(after)[0]
        if end - start > _LOST_SECONDS:
            self.lost.append([start, end])
