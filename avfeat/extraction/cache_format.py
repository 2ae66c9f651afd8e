"""One feature of one video as a file in the cache: a CRC-32, then MessagePack."""

import zlib
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from avfeat.store import Entry, Event, Events, Rows, Source, Spec, Video


class _Record(Struct):
    """Arrays are little-endian bytes."""

    seconds: float
    has_audio: bool
    clip_times: bytes
    damaged: bytes
    precision: str
    times: bytes = b""  # of rows that are not on the clip clock
    vectors: bytes = b""
    events: list[Event] = []
    facts: dict[str, Any] = {}


def encode(video: Video, name: str) -> bytes:
    record = _Record(
        seconds=video.seconds,
        has_audio=video.has_audio,
        clip_times=video.times.astype("<f8").tobytes(),
        damaged=video.damaged.astype(bool).tobytes(),
        precision=video.precision.get(name, ""),
    )
    track = video.tracks[name]
    if isinstance(track, Events):
        record.events = [Event(float(e.start), float(e.end), e.text, e.label, float(e.score)) for e in track]
        record.facts = track.facts
    else:
        record.times, record.vectors = track.times.astype("<f8").tobytes(), track.vectors.astype("<f4").tobytes()
    data = msgspec.msgpack.encode(record)
    return zlib.crc32(data).to_bytes(4) + data


def decode(data: bytes, source: Source, ranges: str, name: str, spec: Spec) -> Video | None:
    """A video with this one feature, and with no id. None if the data is damaged."""
    body = memoryview(data)[4:]
    if not body or zlib.crc32(body) != int.from_bytes(data[:4]):
        return None
    try:
        record = msgspec.msgpack.decode(body, type=_Record)
    except msgspec.DecodeError:
        return None

    def array(data: bytes, dtype: str, width: int) -> np.ndarray:
        return np.frombuffer(data, dtype).reshape(-1, width).copy()

    times, damaged = array(record.clip_times, "<f8", 2), np.frombuffer(record.damaged, bool).copy()
    entry = Entry(
        id="",
        source=source,
        ranges=ranges,
        revision=0,
        seconds=record.seconds,
        has_audio=record.has_audio,
        clips=len(times),
        damaged_clips=int(damaged.sum()),
    )
    video = Video(entry, times, {}, damaged, precision={name: record.precision})
    if spec.kind == "events":
        video.own_tracks[name] = Events(record.events, record.facts)
    elif spec.kind == "rows":
        video.own_tracks[name] = Rows(array(record.times, "<f8", 2), array(record.vectors, "<f4", spec.width))
    else:
        video.features[name] = array(record.vectors, "<f4", spec.width)
    return video
