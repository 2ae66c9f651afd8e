"""The rules `frames`, `stills` and `sound`, which pass a stream to a track's extractor, in chunks."""

import math

import numpy as np

from avfeat.extraction.messages import TrackInput
from avfeat.extraction.sampling import Sampler
from avfeat.media.chunks import STILL_SECONDS, Frames, Samples
from avfeat.media.clock import INSTANT
from avfeat.media.reader import Picture

_CHUNK_BYTES = 1 << 20
_CHUNK_SECONDS = 10
_PAIR_SECONDS = 0.2


class EveryFrame(Sampler):
    def begin(self) -> None:
        self.times: list[float] = []
        self.frames: list[np.ndarray] = []

    def wants(self, start: float, end: float) -> bool:
        return True

    def show(self, picture: Picture, until: float) -> None:
        self.times.append(picture.seconds)
        self.frames.append(self.pixels(picture))
        if len(self.frames) * self.frames[0].nbytes >= _CHUNK_BYTES:
            self._flush()

    def finish(self, last: Picture | None, times: np.ndarray) -> None:
        self._flush()

    def _flush(self) -> None:
        if self.frames:
            self.send(TrackInput(self.feature, Frames(np.array(self.times), np.stack(self.frames))))
            self.begin()


class Stills(Sampler):
    """Two frames from every 2 s: the one that `midpoint` takes by default, and one a fifth of a second before."""

    def begin(self) -> None:
        self.taken = 0
        self.pair: list[np.ndarray] = []

    @staticmethod
    def _instant(number: int) -> float:
        middle = (number // 2 + 0.5) * STILL_SECONDS - INSTANT
        return middle if number % 2 else middle - _PAIR_SECONDS

    def wants(self, start: float, end: float) -> bool:
        first = 2 * math.floor(max(start, 0) / STILL_SECONDS)
        return any(start <= self._instant(number) < end for number in range(first, first + 3))

    def show(self, picture: Picture, until: float) -> None:
        while self._instant(self.taken) < until:
            self._take(picture)

    def finish(self, last: Picture | None, times: np.ndarray) -> None:
        while last and self.taken < 2:  # a video of under a second
            self._take(last)

    def _take(self, picture: Picture) -> None:
        self.pair.append(self.pixels(picture))
        self.taken += 1
        if len(self.pair) == 2:
            times = np.array([self._instant(self.taken - 2), self._instant(self.taken - 1)])
            self.send(TrackInput(self.feature, Frames(times, np.stack(self.pair))))
            self.pair = []


class AllSound(Sampler):
    def begin(self) -> None:
        self.blocks: list[np.ndarray] = []
        self.samples_sent = 0

    def hear(self, rate: int, samples: np.ndarray) -> None:
        if rate == self.rule.rate and len(samples):
            self.blocks.append(samples)
            if sum(map(len, self.blocks)) >= _CHUNK_SECONDS * rate:
                self._flush()

    def finish(self, last: Picture | None, times: np.ndarray) -> None:
        self._flush()

    def _flush(self) -> None:
        if self.blocks:
            samples, rate = np.concatenate(self.blocks), self.rule.rate
            self.send(TrackInput(self.feature, Samples(self.samples_sent / rate, rate, samples)))
            self.samples_sent += len(samples)
            self.blocks = []
