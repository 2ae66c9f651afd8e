"""From decoded audio frames to one unbroken run of samples on the video's clock."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import av
import numpy as np

_DRIFT_SECONDS = 0.05  # Timestamps may wander this far from the count of samples before silence is added or cut.
_CANCELLED = 0.1  # of the energy; a sum that keeps less has a channel wired the wrong way round

Block = tuple[int, np.ndarray]  # a rate, and (channels, samples) float32


class Soundtrack:
    """Gathers frames into blocks of about a second, at each of `rates`. Gaps become silence."""

    def __init__(self, rates: Iterable[int], stereo: bool = False) -> None:
        self._rates, self._stereo = list(rates), stereo
        self._source: tuple[Any, ...] = ()
        self._rate, self._seconds = 0, 0.0
        self._blocks: list[np.ndarray] = []
        self._flushed = 0.0
        self.flipped = False  # whether the last block had a channel of reversed polarity

    def blocks(self, frames: Iterable[tuple[float, av.AudioFrame]]) -> Iterator[Block]:
        """Sound from time zero on. Mono is the mean of the channels; stereo is FFmpeg's downmix."""
        for seconds, frame in frames:
            yield from self._add(frame, seconds)
        yield from self._finish()

    def _add(self, frame: av.AudioFrame, seconds: float) -> Iterator[Block]:
        tolerance = _DRIFT_SECONDS if self._source else 0
        if (source := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._source:
            yield from self._finish()
            self._source, self._rate = source, frame.sample_rate
            # A recorder's numbered channels have no places, and FFmpeg's guess at them would drop one as the LFE.
            placed = not frame.layout.name.endswith("channels")
            # Recorders also tag six microphones as 5.1. They write PCM, which films' compressed sound is not.
            options = {} if frame.format.is_planar else {"lfe_mix_level": "1"}
            self._planar = av.AudioResampler("fltp", "stereo" if self._stereo and placed else None, options=options)
            self._resamplers = {rate: av.AudioResampler("fltp", None, rate) for rate in self._rates}
        for planar in self._planar.resample(frame):
            samples = np.array(
                [np.frombuffer(cast(bytes, plane), np.float32, planar.samples) for plane in planar.planes]
            )
            gap = round((seconds - self._seconds) * self._rate) if abs(seconds - self._seconds) > tolerance else 0
            for start in range(0, gap, self._rate):
                yield from self._append(np.zeros((len(samples), min(self._rate, gap - start)), np.float32))
            yield from self._append(samples[:, max(-gap, 0) :])

    def _finish(self) -> Iterator[Block]:
        if self._source:
            yield from self._flush()
            yield from self._resample(None)

    def _append(self, samples: np.ndarray) -> Iterator[Block]:
        if samples.size:
            self._blocks.append(samples)
            self._seconds += samples.shape[1] / self._rate
        if self._seconds - self._flushed >= 1:
            yield from self._flush()

    def _flush(self) -> Iterator[Block]:
        if self._blocks:
            block = np.nan_to_num(np.concatenate(self._blocks, axis=1), posinf=0, neginf=0)
            self._blocks, self._flushed = [], self._seconds
            aligned = align_polarity(block)
            self.flipped, block = aligned is not block, aligned
            if not self._stereo:
                block = block.mean(axis=0, keepdims=True)
            elif len(block) != 2:
                block = block.mean(axis=0, keepdims=True).repeat(2, axis=0)
            frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo" if self._stereo else "mono")
            frame.sample_rate = self._rate
            yield from self._resample(frame)

    def _resample(self, frame: av.AudioFrame | None) -> Iterator[Block]:
        for rate, resampler in self._resamplers.items():
            for resampled in resampler.resample(frame):
                yield rate, resampled.to_ndarray()


def align_polarity(channels: np.ndarray) -> np.ndarray:
    """(channels, ...): where the channels would cancel each other, those that oppose the first loud one are flipped."""
    if len(channels) < 2:
        return channels
    flat = channels.reshape(len(channels), -1)
    products = np.einsum("in,jn->ij", flat, flat)
    energies = products.diagonal()
    reference = np.argmax(energies >= energies.max() / 2)
    signs = np.where(products[reference] < 0, -1, 1).astype(np.float32)
    if products.sum() < _CANCELLED * (signs @ products @ signs):
        return (flat * signs[:, None]).reshape(channels.shape)
    return channels


def mix(tracks: Sequence[Iterator[Block]], rates: Sequence[int]) -> Iterator[Block]:
    """The sum of several tracks, as on a mixing desk, so that a silent track changes nothing."""
    if len(tracks) == 1:
        yield from tracks[0]
        return
    pending: list[dict[int, np.ndarray]] = [{} for _ in tracks]
    while True:
        for track, held in zip(tracks, pending, strict=True):
            _read_ahead(track, held, rates)
        if not any(pending):
            return
        for rate in rates:
            if seconds := [_take_second(held, rate) for held in pending if rate in held]:
                length = max(samples.shape[1] for samples in seconds)
                padded = np.stack([np.pad(samples, ((0, 0), (0, length - samples.shape[1]))) for samples in seconds])
                yield rate, align_polarity(padded).sum(axis=0)


def _read_ahead(track: Iterator[Block], held: dict[int, np.ndarray], rates: Sequence[int]) -> None:
    """Fill `held` with at least one second at each rate, or with all that is left."""
    while any(rate not in held or held[rate].shape[1] < rate for rate in rates):
        if (block := next(track, None)) is None:
            return
        rate, samples = block
        held[rate] = np.concatenate([held[rate], samples], axis=1) if rate in held else samples


def _take_second(held: dict[int, np.ndarray], rate: int) -> np.ndarray:
    samples = held.pop(rate)
    if samples.shape[1] > rate:
        held[rate] = samples[:, rate:]
    return samples[:, :rate]
