"""Leaving out the packets that no wanted frame depends on. Wanted frames come out bit for bit the same.

Packets arrive in decoding order, in groups that each begin with a keyframe. Two kinds can go:

- all that follow a group's last wanted frame, if the next group starts afresh;
- in H.264 and HEVC, any unwanted picture that no other refers to. The headers of its NAL units say so.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av

Wanted = Callable[[float, float], bool]  # is a frame needed that is on screen from one time until another?
_CONTAINERS = ("mov", "matroska", "mpegts", "flv")  # These give each packet its true presentation time.
_SELF_CONTAINED_GROUPS = ("vp8", "vp9", "av1", "mjpeg", "prores", "dnxhd")
_GROUP_PACKETS, _GROUP_BYTES = 600, 32 << 20  # the most that is held back at once
_START_CODE = re.compile(b"\0\0\x01")

# Types of NAL unit, from Table 7-1 of each standard
_IDR = {"h264": (5,), "hevc": (19, 20)}
_PARAMETER_SETS = {"h264": (7, 8), "hevc": (32, 33, 34)}
_H264_DROPPABLE = (1, 6, 9, 12)  # a slice of a picture other than an IDR, SEI, a delimiter, filler
_H264_REFERENCE_BITS = 0x60  # nal_ref_idc
_HEVC_PICTURES = range(32)
_HEVC_NON_REFERENCE = (0, 2, 4, 6, 8)
_HEVC_ENDS = (36, 37)  # of a sequence, and of the stream


class Skipper:
    """Plans one group of pictures at a time. Nothing is left out until `wanted` is set."""

    def __init__(self, stream: Any) -> None:
        self.wanted: Wanted | None = None
        self._codec, self._tick = stream.codec_context.codec.canonical_name, float(stream.time_base)
        self._has_nal_units = self._codec in ("h264", "hevc")
        known_codec = self._has_nal_units or self._codec in _SELF_CONTAINED_GROUPS
        self._can_skip = known_codec and stream.container.format.name.startswith(_CONTAINERS)
        self._length_bytes = _length_bytes(self._codec, stream.codec_context.extradata or b"")
        self._parameter_sets: list[bytes] = []

    def select(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet | None]:
        """Yield the packets to decode, and None where the decoder must be drained before it goes on."""
        if not self._can_skip:
            yield from packets
            return
        group: list[av.Packet] = []
        size = 0
        for packet in packets:
            if group and (packet.is_keyframe or len(group) >= _GROUP_PACKETS or size > _GROUP_BYTES):
                yield from self._select_in_group(group, packet)
                group, size = [], 0
            group.append(packet)
            size += packet.size
        yield from self._select_in_group(group, None)

    def _select_in_group(self, group: list[Any], following: Any) -> Iterator[av.Packet | None]:
        """`following` is the next group's first packet, or None at the end of the stream."""
        first = 0
        # The caller may set `wanted` between any two of these packets.
        while first < len(group) and (not self.wanted or group[first].pts is None):
            yield group[first]
            first += 1
        if first == len(group) or not self.wanted or any(packet.pts is None for packet in group):
            yield from group[first:]
            return

        # A frame is on screen until the next is shown. The last one's end is known only before a fresh start.
        fresh_start = following is not None and self._starts_afresh(following)
        shown = sorted(
            (packet.pts * self._tick, number) for number, packet in enumerate(group) if not packet.is_discard
        )
        last_end = following.pts * self._tick if fresh_start else math.inf
        ends = [seconds for seconds, _ in shown[1:]] + [last_end]
        needed = {number for (start, number), end in zip(shown, ends, strict=False) if self.wanted(start, end)}
        units = [self._units(packet) for packet in group]
        needed |= {number for number, packet in enumerate(group) if self._reconfigures(packet, units[number])}

        stop = max(needed, default=-1) + 1 if fresh_start else len(group)
        top_layer = max((_temporal_layer(unit) for each in units for unit in each), default=0)
        for number in range(first, stop):
            if number in needed or not self._unreferenced(units[number], top_layer):
                yield group[number]
        began, cut_short = first > 0 or stop > 0, stop < len(group)
        if self._has_nal_units and began and cut_short:
            yield None  # The decoder still holds frames that it was reordering.

    def _starts_afresh(self, packet: Any) -> bool:
        """Is all that came before this packet done with? A keyframe in an open group does not promise that."""
        if not packet.is_keyframe or packet.pts is None or packet.is_discard:
            return False
        if not self._has_nal_units:
            return True
        return any(self._type(unit) in _IDR[self._codec] for unit in self._units(packet))

    def _unreferenced(self, units: list[memoryview], top_layer: int) -> bool:
        """Can all other packets be decoded without this one? The end of a sequence must always reach the decoder."""
        if self._codec == "h264":
            return bool(units) and all(
                not unit[0] & _H264_REFERENCE_BITS and self._type(unit) in _H264_DROPPABLE for unit in units
            )
        # HEVC's "non-reference" pictures may still serve higher temporal layers.
        deciding = [unit for unit in units if self._type(unit) in _HEVC_PICTURES or self._type(unit) in _HEVC_ENDS]
        return bool(deciding) and all(
            self._type(unit) in _HEVC_NON_REFERENCE and _temporal_layer(unit) == top_layer for unit in deciding
        )

    def _reconfigures(self, packet: Any, units: list[memoryview]) -> bool:
        """Must the decoder see this packet, for its new parameters or its damage? Remembers the parameters."""
        sets = [bytes(unit) for unit in units if self._type(unit) in _PARAMETER_SETS[self._codec]]
        changed = bool(sets) and sets != self._parameter_sets
        if changed:
            self._parameter_sets = sets
        return changed or packet.is_corrupt or packet.has_sidedata("new_extradata")

    def _type(self, unit: memoryview) -> int:
        return unit[0] & 0x1F if self._codec == "h264" else (unit[0] >> 1) & 0x3F

    def _units(self, packet: Any) -> list[memoryview]:
        """The NAL units of an H.264 or HEVC packet, each padded to at least a header's two bytes."""
        if not self._has_nal_units:
            return []
        data = memoryview(packet)
        units = _split_by_lengths(data, self._length_bytes) if self._length_bytes else _split_at_start_codes(data)
        return [unit if len(unit) > 1 else memoryview(bytes(unit).ljust(2, b"\0")) for unit in units]


def _temporal_layer(unit: memoryview) -> int:
    """HEVC's nuh_temporal_id_plus1."""
    return unit[1] & 7


def _length_bytes(codec: str, extradata: bytes) -> int:
    """The size of the length before each NAL unit, from an avcC or hvcC record. 0 if units follow start codes."""
    if codec == "h264" and len(extradata) > 1 and extradata[0] == 1:
        return (extradata[4] & 3) + 1
    if codec == "hevc" and len(extradata) > 22 and extradata[0] == 1:
        return (extradata[21] & 3) + 1
    return 0


def _split_by_lengths(data: memoryview, length_bytes: int) -> list[memoryview]:
    units, position = [], 0
    while position < len(data):
        start = position + length_bytes
        position = start + max(int.from_bytes(data[position:start]), 1)
        units.append(data[start:position])
    return units


def _split_at_start_codes(data: memoryview) -> list[memoryview]:
    codes = list(_START_CODE.finditer(data))
    ends = [code.start() for code in codes[1:]] + [len(data)]
    return [data[code.end() : end] for code, end in zip(codes, ends, strict=False)]
