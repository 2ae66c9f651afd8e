"""From decoded audio frames to one unbroken run of samples on the video's clock."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import av
import numpy as np

_DRIFT_SECONDS = 0.05  # Timestamps may wander this far from the count of samples before silence is added or cut.


class Soundtrack:
    """Gathers frames into blocks of about a second, at each of `rates`. Gaps become silence."""

    def __init__(self, rates: Iterable[int], stereo: bool = False) -> None:
        self._rates, self._stereo = list(rates), stereo
        self._source: tuple[Any, ...] = ()
        self._rate, self._seconds = 0, 0.0
        self._blocks: list[np.ndarray] = []
        self._flushed = 0.0

    def add(self, frame: av.AudioFrame, seconds: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (rate, (channels, samples) float32). Mono is the mean of the channels; stereo is FFmpeg's downmix."""
        if not self._rates:
            return
        tolerance = _DRIFT_SECONDS if self._source else 0
        if (source := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._source:
            yield from self.finish()
            self._source, self._rate = source, frame.sample_rate
            self._planar = av.AudioResampler("fltp", "stereo" if self._stereo else None)
            self._resamplers = {rate: av.AudioResampler("fltp", None, rate) for rate in self._rates}
        for planar in self._planar.resample(frame):
            samples = np.stack(
                [np.frombuffer(cast(bytes, plane), np.float32, planar.samples) for plane in planar.planes]
            )
            gap = round((seconds - self._seconds) * self._rate) if abs(seconds - self._seconds) > tolerance else 0
            for start in range(0, gap, self._rate):
                yield from self._append(np.zeros((len(samples), min(self._rate, gap - start)), np.float32))
            yield from self._append(samples[:, max(-gap, 0) :])

    def finish(self) -> Iterator[tuple[int, np.ndarray]]:
        if self._source:
            yield from self._flush()
            yield from self._resample(None)

    def _append(self, samples: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        if samples.size:
            self._blocks.append(samples)
            self._seconds += samples.shape[1] / self._rate
        if self._seconds - self._flushed >= 1:
            yield from self._flush()

    def _flush(self) -> Iterator[tuple[int, np.ndarray]]:
        if self._blocks:
            block = np.nan_to_num(np.concatenate(self._blocks, axis=1), posinf=0, neginf=0)
            self._blocks, self._flushed = [], self._seconds
            block = block if self._stereo else block.mean(axis=0, keepdims=True)
            frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo" if self._stereo else "mono")
            frame.sample_rate = self._rate
            yield from self._resample(frame)

    def _resample(self, frame: av.AudioFrame | None) -> Iterator[tuple[int, np.ndarray]]:
        for rate, resampler in self._resamplers.items():
            for resampled in resampler.resample(frame):
                yield rate, resampled.to_ndarray()
