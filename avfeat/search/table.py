"""Many videos' clips, end to end, so that a query is put to all of them with one matrix product."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

BLOCK_CLIPS = 4096


class _Packed(msgspec.Struct):
    """A table as an index keeps it, with one byte per number of its vectors. Arrays are little-endian bytes."""

    counts: list[int]
    scales: memoryview  # (width,) float32
    vectors: memoryview  # (clips, width) int8, to be multiplied by the scales
    hubness: memoryview
    filler: memoryview
    subjects: memoryview


@dataclass(frozen=True, eq=False)
class ClipTable:
    """What is known about clips before any query."""

    videos: list[str]
    counts: np.ndarray  # (videos,) how many clips each has
    vectors: np.ndarray  # (clips, width) float32 of unit length, each blended with its neighbours
    hubness: np.ndarray  # (clips,) how much the clip resembles any text
    filler: np.ndarray  # (clips,) 0 for real footage; above 0 for blank frames and title cards
    subjects: np.ndarray  # (clips,) the number of the bank's sentence that describes it best

    @classmethod
    def joined(cls, tables: Sequence["ClipTable"]) -> "ClipTable":
        return cls(
            videos=[video for table in tables for video in table.videos],
            counts=np.concatenate([table.counts for table in tables]),
            vectors=np.concatenate([table.vectors for table in tables]),
            hubness=np.concatenate([table.hubness for table in tables]),
            filler=np.concatenate([table.filler for table in tables]),
            subjects=np.concatenate([table.subjects for table in tables]),
        )

    def to_bytes(self) -> bytes:
        scales = np.maximum(np.abs(self.vectors).max(axis=0), 1e-12) / 127
        packed = _Packed(
            counts=self.counts.tolist(),
            scales=scales.astype("<f4").data,
            vectors=np.round(self.vectors / scales).astype(np.int8).ravel().data,
            hubness=self.hubness.astype("<f4").data,
            filler=self.filler.astype("<f4").data,
            subjects=self.subjects.astype("<i2").data,
        )
        return msgspec.msgpack.encode(packed)

    @classmethod
    def from_bytes(cls, videos: list[str], data: memoryview) -> "ClipTable":
        packed = msgspec.msgpack.decode(data, type=_Packed)
        scales = np.frombuffer(packed.scales, "<f4")
        return cls(
            videos=videos,
            counts=np.array(packed.counts),
            vectors=np.frombuffer(packed.vectors, np.int8).reshape(-1, len(scales)) * scales,
            hubness=np.frombuffer(packed.hubness, "<f4"),
            filler=np.frombuffer(packed.filler, "<f4"),
            subjects=np.frombuffer(packed.subjects, "<i2"),
        )

    def best_per_video(self, scores: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(scores, np.cumsum(self.counts) - self.counts)


def in_blocks(tables: Iterable[ClipTable]) -> Iterator[ClipTable]:
    """Join small tables into ones of about `BLOCK_CLIPS` clips."""
    waiting: list[ClipTable] = []
    clips = 0
    for table in tables:
        waiting.append(table)
        clips += len(table.vectors)
        if clips >= BLOCK_CLIPS:
            yield ClipTable.joined(waiting)
            waiting, clips = [], 0
    if waiting:
        yield ClipTable.joined(waiting)
