"""The rules `frames` and `sound`, which pass a whole stream to a track's extractor, in chunks."""

import numpy as np

from avfeat.extraction.messages import TrackInput
from avfeat.extraction.sampling import Sampler
from avfeat.media.chunks import Frames, Samples
from avfeat.media.reader import Picture

_CHUNK_BYTES = 1 << 20
_CHUNK_SECONDS = 10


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
