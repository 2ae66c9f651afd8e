"""One video on its way through a worker: what has come back so far, and the finished video."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError, VideoError
from avfeat.extraction.messages import Decoded, Heartbeat
from avfeat.extraction.stage import Job, Status
from avfeat.extraction.tracks import TrackBuilder, TrackExtractor, check_finite, check_track
from avfeat.media.chunks import Chunk
from avfeat.store import Entry, Track, Video


@dataclass
class OpenTrack:
    builder: TrackBuilder | None = None  # made on a lane, by the first call
    chunks: deque[Chunk] = field(default_factory=deque)  # not yet fed to the builder
    busy: bool = False  # a call of the builder is running
    result: Track | None = None

    def feed(self, extractor: TrackExtractor, chunk: Chunk) -> Track | None:
        self._builder(extractor).feed(chunk)
        return None

    def finish(self, extractor: TrackExtractor, seconds: float) -> Track | None:
        track = self._builder(extractor).finish(seconds)
        if not isinstance(track, Track):
            raise AvfeatError(f"A track's finish() must return Rows or Events, not {type(track).__name__}.")
        return track

    def _builder(self, extractor: TrackExtractor) -> TrackBuilder:
        if self.builder is None:
            self.builder = extractor.start()
        return self.builder


@dataclass
class OpenVideo:
    job: Job
    tracks: dict[str, OpenTrack] = field(default_factory=dict)
    units: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # by feature, then by the input's position
    inputs: dict[str, int] = field(default_factory=dict)  # how many each feature has had
    heartbeat: Heartbeat | None = None
    decoded: Decoded | None = None
    active_at: float = 0.0  # when it was decoded, or when one of its inputs last joined a batch
    error: str = ""  # why a track's extractor refused it

    def next_position(self, feature: str) -> int:
        """Count one more input for `feature`, and return its position."""
        position = self.inputs.get(feature, 0)
        self.inputs[feature] = position + 1
        self.units.setdefault(feature, {})
        return position

    def drop_tracks(self) -> int:
        """Give up on the tracks. Returns the bytes that were waiting for them."""
        waiting = sum(chunk.nbytes for track in self.tracks.values() for chunk in track.chunks)
        self.tracks = {}
        return waiting

    def status(self) -> Status:
        if not self.heartbeat:
            return Status()
        seconds = min([self.heartbeat.seconds, *(t.chunks[0].start for t in self.tracks.values() if t.chunks)])
        return Status(decoded_seconds=seconds, opened_seconds=self.heartbeat.rough_length, opened_bytes=self.job.size)

    @property
    def awaits_tracks(self) -> bool:
        return any(track.result is None for track in self.tracks.values())

    @property
    def is_complete(self) -> bool:
        awaits_networks = any(len(self.units[feature]) < count for feature, count in self.inputs.items())
        return self.decoded is not None and not awaits_networks and not self.awaits_tracks

    def finish(self, cards: Mapping[str, BackboneCard], precision: Mapping[str, str]) -> Video:
        decoded = self.decoded
        assert decoded
        if self.error:
            raise VideoError(self.error)
        features = {}
        for name, pooling in decoded.poolings.items():
            units = [self.units[name][position] for position in range(self.inputs[name])]
            features[name] = pooling.apply(np.concatenate(units))
            check_finite(cards[name], features[name])
        tracks = {name: track.result for name, track in self.tracks.items() if track.result is not None}
        for name, track in tracks.items():
            check_track(cards[name], track)
        entry = Entry(
            id=self.job.id,
            source=decoded.source,
            ranges=self.job.ranges_key,
            revision=0,
            seconds=decoded.seconds,
            has_audio=decoded.has_audio,
            clips=len(decoded.times),
            damaged_clips=int(decoded.damaged.sum()),
        )
        own_precision = {name: precision[name] for name in self.job.features}
        return Video(entry, decoded.times, features, decoded.damaged, own_tracks=tracks, precision=own_precision)
