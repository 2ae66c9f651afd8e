"""`--shard I/N`: dividing videos by a hash of their ids that is the same on every machine."""

from collections.abc import Mapping
from dataclasses import dataclass

from avfeat.errors import UsageError
from avfeat.files import key_of


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, _, count = (part.strip() for part in text.partition("/"))
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise UsageError(f"--shard takes I/N, with I from 0 to N-1, such as 0/8; got {text!r}.")
        return cls(int(index), int(count))

    def __contains__(self, video: str) -> bool:
        return int(key_of(video), 16) % self.count == self.index


def take_shard[T](files: Mapping[str, T], shard: str) -> dict[str, T]:
    own = Shard.parse(shard)
    return {video: path for video, path in files.items() if video in own}
