"""What a store holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from avfeat.errors import AvfeatError
from avfeat.files import key_of
from avfeat.storage import Location
from avfeat.store.tracks import Rows, Track

FORMAT_VERSION = 2
Modality = Literal["picture", "sound"]
Kind = Literal["clips", "rows", "events"]  # one vector per clip; vectors with their own times; events


class Spec(Struct, frozen=True):
    """Everything that decides a feature's values. Two specs are never mixed under one name."""

    backbone: str
    modality: Modality
    width: int  # 0 for events
    weights: str  # SHA-256 of the checkpoint; empty if imported
    preprocessing: dict[str, Any]
    clips: str  # "2 s", the name of a dataset with its own ranges, or "imported"
    decoder: str
    imported: bool = False
    kind: Kind = "clips"

    @property
    def key(self) -> str:
        fields = structs.asdict(self)
        if self.kind == "clips":
            del fields["kind"]  # Format version 1 had no kinds, and its keys must stay the same.
        return key_of(fields)

    def differences(self, other: "Spec") -> str:
        pairs = zip(self.__struct_fields__, structs.astuple(self), structs.astuple(other), strict=True)
        return "; ".join(f"{name} {mine!r}, not {theirs!r}" for name, mine, theirs in pairs if mine != theirs)


class Source(Struct, frozen=True, array_like=True, gc=False):
    """The file that features came from. Imported features have no path."""

    path: str
    size: int
    mtime_ns: int
    sha256: str
    ctime_ns: int = 0  # Unlike mtime, no program can set it back. 0 where it was not recorded.

    def looks_unchanged(self, path: Location) -> bool:
        stat = path.stat()
        return (str(path), stat.st_size, stat.st_mtime_ns) == (self.path, self.size, self.mtime_ns)

    def vouches_for(self, file: "Source") -> bool:
        """Whether `file`, as it is now, can be taken to have this hash without being read."""
        same = (file.path, file.size, file.mtime_ns) == (self.path, self.size, self.mtime_ns)
        return same and self.ctime_ns in (0, file.ctime_ns)


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """One video in one shard."""

    id: str
    source: Source
    ranges: str  # a key of the dataset's own clip ranges; empty for regular clips
    revision: int  # of the store when it was written; see `Writer` for a new entry's
    seconds: float
    has_audio: bool
    clips: int
    damaged_clips: int = 0
    first_row: int = 0
    format_version: int = FORMAT_VERSION  # of the release that computed the features, wherever they are copied to

    def same_clips(self, other: "Entry") -> bool:
        return (self.source.sha256, self.ranges, self.clips) == (other.source.sha256, other.ranges, other.clips)


@dataclass(frozen=True)
class Video:
    """A video's tracks. `times`, `features` and `damaged` have one row per clip."""

    entry: Entry
    times: np.ndarray  # (clips, 2) float64 seconds, [start, end)
    features: dict[str, np.ndarray]  # name to (clips, width) float32, raw
    damaged: np.ndarray  # (clips,) bool: the decoder met damaged data in this clip
    own_tracks: dict[str, Track] = field(default_factory=dict)  # the tracks that are not on the clip clock
    precision: dict[str, str] = field(default_factory=dict)  # by feature, where known: "fp32", "bf16" and so on

    @property
    def tracks(self) -> dict[str, Track]:
        """Every track by name. A feature on the clip clock appears as rows with the clips' times."""
        return {name: Rows(self.times, vectors) for name, vectors in self.features.items()} | self.own_tracks

    def embedding(self, feature: str) -> np.ndarray:
        """One unit vector for the whole video: the mean direction of a feature's rows, weighted by their lengths."""
        rows = self.tracks.get(feature)
        if not isinstance(rows, Rows) or not len(rows):
            names = [name for name, track in self.tracks.items() if isinstance(track, Rows) and len(track)]
            raise AvfeatError(f"{self.id} has no {feature} vectors. It has: {', '.join(names) or 'none'}.")
        tiny = np.finfo(np.float32).tiny
        directions = rows.vectors / np.maximum(np.linalg.norm(rows.vectors, axis=1, keepdims=True), tiny)
        mean = np.maximum(rows.times[:, 1] - rows.times[:, 0], 1e-6) @ directions
        return (mean / max(np.linalg.norm(mean), tiny)).astype(np.float32)

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def has_audio(self) -> bool:
        return self.entry.has_audio

    @property
    def seconds(self) -> float:
        return self.entry.seconds

    @property
    def source(self) -> str:
        """Where the file was last seen."""
        return self.entry.source.path


class NewerFormatError(AvfeatError):
    """A file from a later release."""


def check_version(version: int, path: Location, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{path} has format version {version}; this avfeat reads up to version {newest}. Upgrade avfeat."
        )
