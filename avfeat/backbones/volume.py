"""The `volume` track: each second's RMS, in dB of full scale."""

from pathlib import Path

import numpy as np

from avfeat.cards import BackboneCard
from avfeat.media.chunks import Samples
from avfeat.store import Rows

SILENCE_DB = -100.0


class VolumeBuilder:
    def __init__(self) -> None:
        self.powers: list[float] = []  # of each whole second so far
        self.rest = np.zeros(0, np.float32)
        self.rate = 1

    def feed(self, chunk: Samples) -> None:
        samples, self.rate = np.concatenate([self.rest, chunk.samples]), chunk.rate
        whole, self.rest = np.split(samples, [len(samples) // self.rate * self.rate])
        self.powers += whole.reshape(-1, self.rate).var(axis=1).tolist()  # The variance leaves out any DC offset.

    def finish(self, seconds: float) -> Rows:
        powers = np.array([*self.powers, self.rest.var()] if len(self.rest) else self.powers)
        starts = np.arange(len(powers), dtype=float)
        ends = np.minimum(starts + 1, len(self.powers) + len(self.rest) / self.rate)
        decibels = 10 * np.log10(np.maximum(powers, 10 ** (SILENCE_DB / 10)))
        return Rows(np.column_stack([starts, ends]), decibels.astype(np.float32)[:, None])


class VolumeExtractor:
    def start(self) -> VolumeBuilder:
        return VolumeBuilder()


def load(card: BackboneCard, weights: Path, hardware: object) -> VolumeExtractor:
    return VolumeExtractor()
