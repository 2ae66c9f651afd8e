"""A few bytes about each video's words or sounds: enough to say that most videos cannot match, without reading them."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from avfeat.search.scorer import Scorer
from avfeat.store import Video

_BLOCK_BYTES = 4 << 20


class DigestScorer(Scorer):
    """A scorer that can bound a video's score from its digest."""

    digest_version = 1  # Raise it when `digest` changes, so that indexes are made again.

    @abstractmethod
    def digest(self, video: Video) -> bytes:
        """It depends on the video's tracks alone, and not on the query."""

    @abstractmethod
    def video_ceilings(self, digests: Sequence[bytes]) -> np.ndarray:
        """The most that each of these videos can score."""


@dataclass(frozen=True)
class DigestTable:
    videos: list[str]
    digests: list[bytes]

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self.digests)

    @classmethod
    def from_bytes(cls, videos: list[str], data: memoryview) -> "DigestTable":
        return cls(videos, msgspec.msgpack.decode(data, type=list[bytes]))


def digest_tables(scorer: DigestScorer, videos: Iterable[Video]) -> Iterator[DigestTable]:
    table, size = DigestTable([], []), 0
    for video in videos:
        table.videos.append(video.id)
        table.digests.append(scorer.digest(video))
        size += len(table.digests[-1])
        if size >= _BLOCK_BYTES:
            yield table
            table, size = DigestTable([], []), 0
    if table.videos:
        yield table
