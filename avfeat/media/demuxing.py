"""Reading one stream's packets, from its start or from a keyframe."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av

from avfeat.errors import VideoError
from avfeat.media.container import may_jump, open_container, packet_span, packets, read_only
from avfeat.media.integrity import cut_short

_BOOKMARK_SECONDS = 2.0
_LOST_SECONDS = 0.2  # A shorter gap after an error is ordinary jitter.


class _Bookmark(NamedTuple):
    seconds: float
    position: int  # in bytes
    dts: int


class Demuxer:
    def __init__(self, path: Path, index: int, heartbeat: Callable[[], None], **options: Any) -> None:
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
        errors, previous = av.logging.get_last_error()[0], None
        try:
            for packet in packets(self.container, self.stream, first_dts):
                self._heartbeat()
                if previous is not None and av.logging.get_last_error()[0] > errors:
                    self._note_loss(previous, packet)
                if bookmarked and packet.is_keyframe:
                    self._bookmark(packet)
                yield packet
                errors, previous = av.logging.get_last_error()[0], packet
        except av.FFmpegError as error:
            raise VideoError(f"cannot read its {self.stream.type} stream to the end: {error.strerror}") from error

    def from_start(self) -> Iterator[av.Packet]:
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
        self.container.close()

    def _open(self) -> None:
        self.container = open_container(self._path, **self._options)
        self.stream: Any = read_only(self.container, self._index)

    def _seek(self, seconds: float) -> Iterator[av.Packet]:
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
