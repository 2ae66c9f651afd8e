"""Putting a video together from the shards that hold its features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from avfeat.errors import AvfeatError
from avfeat.storage import Location
from avfeat.store.places import Place, entry_of
from avfeat.store.records import Video
from avfeat.store.shard import DAMAGE, Shard


class ShardError(AvfeatError):
    """A shard is gone or damaged."""


class OpenShards:
    """Keeps the last video's shards open for the next. Those named in `whole` are read in one piece."""

    def __init__(self, store: Location, whole: Collection[str] = ()) -> None:
        self._store, self._whole = store, whole
        self._open: dict[str, Shard] = {}

    def read(self, places: Mapping[str, Place], names: Sequence[str]) -> Video:
        entry = entry_of(places)
        needed = {places[name].shard: places[name] for name in names or list(places)[-1:]}
        for shard in self._open.keys() - needed.keys():
            self._open.pop(shard).close()
        parts = [
            self._read_part(place, [name for name in names if places[name].shard == shard])
            for shard, place in needed.items()
        ]
        if len(parts) == 1 and parts[0].entry is entry:
            return parts[0]
        features = {name: rows for part in parts for name, rows in part.features.items()}
        oldest = min(part.entry.format_version for part in parts)
        return replace(
            max(parts, key=lambda part: part.entry.revision),
            entry=structs.replace(entry, format_version=oldest),
            features={name: features[name] for name in names if name in features},
            own_tracks={name: track for part in parts for name, track in part.own_tracks.items()},
            precision={name: precision for part in parts for name, precision in part.precision.items()},
        )

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _read_part(self, place: Place, names: Sequence[str]) -> Video:
        try:
            if place.shard not in self._open:
                self._open[place.shard] = Shard(self._store, place.shard, whole=place.shard in self._whole)
            return self._open[place.shard].read(place, names)
        except DAMAGE as error:
            reason = "the file is gone" if isinstance(error, FileNotFoundError) else error
            raise ShardError(
                f"Cannot read {place.entry.id} from shard {place.shard}: {reason}. "
                f"Run `avfeat info {self._store} --verify`, then extract again."
            ) from error
