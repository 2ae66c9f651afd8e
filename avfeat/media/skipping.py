"""Leaving out the packets that no wanted frame depends on. Wanted frames come out bit for bit the same."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av

Wanted = Callable[[float, float], bool]  # is a frame needed that is on screen from one time until another?
_CONTAINERS = ("mov", "matroska", "mpegts", "flv")  # These give each packet its true presentation time.
_SELF_CONTAINED_GROUPS = ("vp8", "vp9", "av1", "mjpeg", "prores", "dnxhd")
_GROUP_PACKETS, _GROUP_BYTES = 600, 32 << 20
_START_CODE = re.compile(b"\0\0\x01")


class Skipper:
    """Plans one group of pictures at a time. Nothing is left out until `wanted` is set."""

    def __init__(self, stream: Any) -> None:
        self.wanted: Wanted | None = None
        self._codec, self._tick = stream.codec_context.codec.canonical_name, float(stream.time_base)
        self._nal = self._codec in ("h264", "hevc")
        self._able = stream.container.format.name.startswith(_CONTAINERS) and (
            self._nal or self._codec in _SELF_CONTAINED_GROUPS
        )
        extra, self._length_bytes = stream.codec_context.extradata or b"", 0  # 0: units follow start codes
        if self._nal and len(extra) > 21 * (self._codec == "hevc") + 1 and extra[0] == 1:
            self._length_bytes = (extra[21 if self._codec == "hevc" else 4] & 3) + 1
        self._parameter_sets: list[bytes] = []

    def select(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet | None]:
        """Yield the packets to decode, and None where the decoder must be drained before it goes on."""
        if not self._able:
            yield from packets
            return
        group: list[av.Packet] = []
        size = 0
        for packet in packets:
            if group and (packet.is_keyframe or len(group) >= _GROUP_PACKETS or size > _GROUP_BYTES):
                yield from self._select(group, packet)
                group, size = [], 0
            group.append(packet)
            size += packet.size
        yield from self._select(group, None)

    def _select(self, group: list[Any], following: Any) -> Iterator[av.Packet | None]:
        first = 0
        while first < len(group) and (not self.wanted or group[first].pts is None):
            yield group[first]
            first += 1
        if first == len(group) or not self.wanted or any(packet.pts is None for packet in group):
            yield from group[first:]
            return
        fresh_start = following is not None and self._starts_afresh(following)
        shown = sorted(
            (packet.pts * self._tick, number) for number, packet in enumerate(group) if not packet.is_discard
        )
        ends = [seconds for seconds, _ in shown[1:]] + [following.pts * self._tick if fresh_start else math.inf]
        needed = {number for (start, number), end in zip(shown, ends, strict=False) if self.wanted(start, end)}
        units = [self._units(packet) for packet in group]
        needed |= {number for number, packet in enumerate(group) if self._reconfigures(packet, units[number])}
        stop = max(needed, default=-1) + 1 if fresh_start else len(group)
        top_layer = max((unit[1] & 7 for each in units for unit in each), default=0)
        for number in range(first, stop):
            if number in needed or not self._unreferenced(units[number], top_layer):
                yield group[number]
        if self._nal and (first or stop) and stop < len(group):
            yield None

    def _starts_afresh(self, packet: Any) -> bool:
        """Is all that came before this packet done with? A keyframe in an open group does not promise that."""
        if not packet.is_keyframe or packet.pts is None or packet.is_discard:
            return False
        idr = (5,) if self._codec == "h264" else (19, 20)
        return not self._nal or any(self._type(unit) in idr for unit in self._units(packet))

    def _unreferenced(self, units: list[memoryview], top_layer: int) -> bool:
        if self._codec == "h264":  # nal_ref_idc is 0; an end-of-sequence unit must still reach the decoder
            return bool(units) and all(not unit[0] & 0x60 and self._type(unit) in (1, 6, 9, 12) for unit in units)
        # HEVC's "non-reference" pictures may still serve higher temporal layers.
        pictures = [unit for unit in units if self._type(unit) < 32 or self._type(unit) in (36, 37)]
        return bool(pictures) and all(self._type(u) in (0, 2, 4, 6, 8) and u[1] & 7 == top_layer for u in pictures)

    def _reconfigures(self, packet: Any, units: list[memoryview]) -> bool:
        kinds = (7, 8) if self._codec == "h264" else (32, 33, 34)
        sets = [bytes(unit) for unit in units if self._type(unit) in kinds]
        changed = bool(sets) and sets != self._parameter_sets
        self._parameter_sets = sets or self._parameter_sets
        return changed or packet.is_corrupt or packet.has_sidedata("new_extradata")

    def _type(self, unit: memoryview) -> int:
        return unit[0] & 0x1F if self._codec == "h264" else unit[0] >> 1 & 0x3F

    def _units(self, packet: Any) -> list[memoryview]:
        """The NAL units of an H.264 or HEVC packet."""
        if not self._nal:
            return []
        data, units, position = memoryview(packet), [], 0
        if not self._length_bytes:
            marks = [match.span() for match in _START_CODE.finditer(data)] + [(len(data), 0)]
            units = [data[start:end] for (_, start), (end, _) in zip(marks, marks[1:], strict=False)]  # noqa: RUF007
        while self._length_bytes and position < len(data):
            start = position + self._length_bytes
            position = start + max(int.from_bytes(data[position:start]), 1)
            units.append(data[start:position])
        return [unit if len(unit) > 1 else memoryview(bytes(unit).ljust(2, b"\0")) for unit in units]
