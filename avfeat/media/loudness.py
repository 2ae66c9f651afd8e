"""Bringing a piece of sound to one loudness (EBU R 128), with FFmpeg's meter and limiter."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from avfeat.media.filters import Filter, filtered

TARGET_LUFS = -16.0
_CEILING_DB = -2.5  # AAC overshoots, and true peaks must stay under -1 dB after it.
_BETWEEN_SAMPLES_DB = 3.0  # how far a true peak may lie above the samples'
# Quieter than the first is near-silence. Up to the second, so is a steady sound: hiss, hum or room tone.
_SILENT_LUFS, _FAINT_LUFS, _STEADY_LU = -55.0, -45.0, 6.0
_MOST_CORRECTIONS, _CLOSE_ENOUGH_LU = 3, 0.7
_MOST_CORRECTION_DB = 12.0
_PAUSE_LU = 20.0  # Room tone lies further than this below speech, and a quiet scene seldom does.

Read = Callable[[], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Loudness:
    lufs: float  # integrated
    spread: float  # LU between its quieter and its louder moments
    peak: float  # dB, of the samples

    @property
    def is_near_silence(self) -> bool:
        return self.lufs < (_FAINT_LUFS if self.spread < _STEADY_LU else _SILENT_LUFS)


def levelled(read: Read, read_around: Read, rate: int) -> Iterator[np.ndarray]:
    """The blocks of (2, n) float32 that `read` gives, at the target loudness. They are read more than once.

    One gain serves the whole piece, so its dynamics are kept. Near-silence is never raised, and faint hiss is lowered.
    `read_around` gives the piece with some of its recording on each side. A steady sound far below that is a pause, and
    is raised only as far as the recording would be.
    """
    loudness = measure(read(), rate)
    target = min(loudness.lufs, _SILENT_LUFS) if loudness.is_near_silence else TARGET_LUFS
    gain = target - loudness.lufs
    is_pause = False
    if gain > _PAUSE_LU and loudness.spread < _STEADY_LU:
        around = measure(read_around(), rate).lufs
        if is_pause := around > loudness.lufs + _PAUSE_LU:
            gain = TARGET_LUFS - around
    first_gain = gain
    if loudness.peak + gain + _BETWEEN_SAMPLES_DB < _CEILING_DB:
        return (block * np.float32(10 ** (gain / 20)) for block in read())
    corrections = 0 if loudness.is_near_silence or is_pause else _MOST_CORRECTIONS
    for _ in range(corrections):  # Limiting takes some loudness away.
        shortfall = TARGET_LUFS - measure(_limited(read(), gain, rate), rate).lufs
        if shortfall < _CLOSE_ENOUGH_LU:
            break
        gain = min(gain + 1.2 * shortfall, first_gain + _MOST_CORRECTION_DB)
    return _limited(read(), gain, rate)


def measure(blocks: Iterable[np.ndarray], rate: int) -> Loudness:
    lufs, momentary, peak = -70.0, [], 1e-10  # The meter reads no lower.
    for frame in filtered(_frames(blocks, rate), [("ebur128", "metadata=1")], Fraction(1, rate)):
        peak = max(peak, float(np.abs(frame.to_ndarray()).max()))
        if "lavfi.r128.I" in (readings := frame.metadata):
            lufs = float(readings["lavfi.r128.I"])
            momentary.append(max(-120.0, float(readings["lavfi.r128.M"])))
    settled = momentary[3:]  # The meter's window is four of its steps long.
    spread = float(np.ptp(np.percentile(settled, [10, 95]))) if settled else 0.0
    return Loudness(lufs=lufs, spread=spread, peak=20 * math.log10(peak))


def _limited(blocks: Iterable[np.ndarray], gain: float, rate: int) -> Iterator[np.ndarray]:
    """The limiter runs at four times the rate, where it sees the peaks between samples."""
    filters: list[Filter] = [
        ("volume", f"{gain}dB"),
        ("aresample", str(4 * rate)),
        ("alimiter", f"limit={10 ** (_CEILING_DB / 20)}:level=0:latency=1"),
        ("aresample", str(rate)),
        ("aformat", "sample_fmts=fltp"),
        ("apad", f"pad_len={rate // 10}"),  # Resampling may lose a sample, so add some and cut to length.
    ]
    owed = 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal owed
        for block in blocks:
            owed += block.shape[1]
            yield block

    for frame in filtered(_frames(counted(), rate), filters, Fraction(1, rate)):
        if (block := frame.to_ndarray()[:, :owed]).size:
            owed -= block.shape[1]
            yield block


def _frames(blocks: Iterable[np.ndarray], rate: int) -> Iterator[av.AudioFrame]:
    done = 0
    for block in blocks:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block, np.float32), "fltp", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = rate, done, Fraction(1, rate)
        done += block.shape[1]
        yield frame
