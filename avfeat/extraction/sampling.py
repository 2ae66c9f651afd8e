"""Turning a stream of pictures and sound into a network's inputs, and its outputs into a row a clip.

Each input gives one or more *units*: vectors that the network returns. A clip's row is a weighted mean of units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from avfeat.cards import Input
from avfeat.media.clock import INSTANT, Clock
from avfeat.media.reader import Picture

# Takes an input, and for a network with many outputs, where each unit's run of them begins.
Send = Callable[[np.ndarray, list[int]], None]


@dataclass(frozen=True)
class Pooling:
    """Row i is the mean of `units[starts[i] : starts[i + 1]]`, weighted by `weights`."""

    starts: np.ndarray
    units: np.ndarray
    weights: np.ndarray

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        if len(self.units) == len(self.starts):
            return vectors[self.units]
        totals = np.add.reduceat(vectors[self.units] * self.weights[:, None], self.starts)
        return totals / np.add.reduceat(self.weights, self.starts)[:, None]


class Sampler:
    """Has the interface of every rule; each overrides what it uses."""

    def __init__(self, rule: Input, clock: Clock, frame_interval: float, send: Send) -> None:
        self.rule, self.clock, self.frame_interval, self._send = rule, clock, frame_interval, send
        self._last: tuple[np.ndarray, list[int]] | None = None
        self._sent = 0
        self.begin()

    def begin(self) -> None:
        pass

    def wants(self, start: float, end: float) -> bool:
        """Is a frame needed that is on screen during [start, end)?"""
        return False

    def show(self, picture: Picture, until: float) -> None:
        """`picture` is on screen from the previous call's `until` to this one's."""

    def hear(self, rate: int, samples: np.ndarray) -> None:
        pass

    def finish(self, last: Picture, times: np.ndarray) -> Pooling:
        raise NotImplementedError

    def send(self, data: np.ndarray, cuts: list[int]) -> range:
        """Return the input's units. A repeat of the last input (silence, a held frame) costs no second pass."""
        if not (self._last and self._last[1] == cuts and _same(self._last[0], data)):
            self._send(data, cuts)
            self._last, self._sent = (data, cuts), self._sent + len(cuts)
        return range(self._sent - len(cuts), self._sent)

    def pixels(self, picture: Picture) -> np.ndarray:
        return picture.pixels(self.rule.resize)


class ClipFrames(Sampler):
    """`midpoint`: the last frame before a clip's middle. `span`: frames at equal steps from its start."""

    def begin(self) -> None:
        self.frames: dict[int, list[np.ndarray]] = {}
        self.unit_of: dict[int, int] = {}
        self.shown_until = -math.inf

    def _before(self, clip: int, seconds: float) -> int:
        """How many of a clip's instants lie before `seconds`."""
        start, end = self.clock.span(clip)
        if self.rule.rule == "midpoint":
            return int((start + end) / 2 - INSTANT < seconds)
        return math.ceil(min(max((seconds - INSTANT - start) / (end - start), 0), 1) * self.rule.frames)

    def wants(self, start: float, end: float) -> bool:
        clips = self.clock.overlapping(start - 2 * INSTANT, end)
        return any(self._before(clip, end) > self._before(clip, start) for clip in clips)

    def show(self, picture: Picture, until: float) -> None:
        for clip in self.clock.overlapping(self.shown_until, until):
            if clip not in self.unit_of:
                self._fill(clip, picture, self._before(clip, until))
        self.shown_until = until - 2 * INSTANT

    def finish(self, last: Picture, times: np.ndarray) -> Pooling:
        for clip in range(len(times)):
            if clip not in self.unit_of:
                self._fill(clip, last, self.rule.frames)
        return _one_each([self.unit_of[clip] for clip in range(len(times))])

    def _fill(self, clip: int, picture: Picture, count: int) -> None:
        frames = self.frames.setdefault(clip, [])
        if count > len(frames):
            frames += [self.pixels(picture)] * (count - len(frames))
        if len(frames) == self.rule.frames:
            self.unit_of[clip] = self.send(np.stack(self.frames.pop(clip)), [0])[0]


class FrameWindows(Sampler):
    """Consecutive windows of the video's own frames, or of those on a grid if they come faster than `rate`."""

    def begin(self) -> None:
        self.on_grid = self.frame_interval * self.rule.rate < 0.98  # Millisecond timestamps make 30 fps look like 30.3.
        self.window: list[np.ndarray] = []
        self.times: list[float] = []  # of the frames in the window
        self.taken = 0
        self.centres: list[float] = []
        self.units: list[int] = []

    def _before(self, seconds: float) -> int:
        return math.ceil((seconds - INSTANT) * self.rule.rate)

    def wants(self, start: float, end: float) -> bool:
        return not self.on_grid or self._before(end) > self._before(start)

    def show(self, picture: Picture, until: float) -> None:
        if not self.on_grid:
            self._take(picture, picture.seconds)
        while self.on_grid and self.taken < self._before(until):
            self._take(picture, self.taken / self.rule.rate)

    def finish(self, last: Picture, times: np.ndarray) -> Pooling:
        while self.window or not self.units:
            step = 1 / self.rule.rate if self.on_grid else self.frame_interval
            self._take(last, self.times[-1] + step if self.times else 0.0)
        return _by_time(np.array(self.centres), self.units, np.ones(len(self.units)), times)

    def _take(self, picture: Picture, seconds: float) -> None:
        self.window.append(self.pixels(picture))
        self.times.append(seconds)
        self.taken += 1
        if len(self.window) == self.rule.frames:
            self.units += self.send(np.stack(self.window), [0])
            self.centres.append(self.times[self.rule.frames // 2] + INSTANT)
            self.window, self.times = [], []


class ClipSamples(Sampler):
    """Each clip's own samples, padded with silence to its full length and to the network's least."""

    def begin(self) -> None:
        self.heard = 0
        self.open: dict[int, np.ndarray] = {}
        self.unit_of: dict[int, int] = {}

    def _bounds(self, clip: int) -> tuple[int, int]:
        start, end = self.clock.span(clip)
        return round(start * self.rule.rate), round((end - start) * self.rule.rate)

    def _buffer(self, clip: int) -> np.ndarray:
        if clip not in self.open:
            self.open[clip] = np.zeros(max(self._bounds(clip)[1], self.rule.samples), np.float32)
        return self.open[clip]

    def hear(self, rate: int, samples: np.ndarray) -> None:
        if rate != self.rule.rate:
            return
        first, self.heard = self.heard, self.heard + len(samples)
        for clip in self.clock.overlapping((first - 1) / rate, (self.heard + 1) / rate):
            start, length = self._bounds(clip)
            low, high = max(start, first), min(start + length, self.heard)
            if low < high:
                self._buffer(clip)[low - start : high - start] = samples[low - first : high - first]
                if high == start + length:
                    self.unit_of[clip] = self.send(self.open.pop(clip), [0])[0]

    def finish(self, last: Picture, times: np.ndarray) -> Pooling:
        for clip in range(len(times)):
            if clip not in self.unit_of:
                self.unit_of[clip] = self.send(self._buffer(clip), [0])[0]
                del self.open[clip]
        return _one_each([self.unit_of[clip] for clip in range(len(times))])


class SoundWindows(Sampler):
    """Consecutive windows, each giving `states` outputs at equal steps. A clip averages those whose middle it holds."""

    def begin(self) -> None:
        self.window, self.filled, self.sent = np.zeros(self.rule.samples, np.float32), 0, 0
        self.length = self.rule.samples / self.rule.rate
        self.centres: list[float] = []
        self.units: list[int] = []
        self.weights: list[int] = []

    def hear(self, rate: int, samples: np.ndarray) -> None:
        while rate == self.rule.rate and len(samples):
            if self.filled == len(self.window):
                self._close(math.inf)
            taken, samples = np.split(samples, [len(self.window) - self.filled])
            self.window[self.filled : self.filled + len(taken)] = taken
            self.filled += len(taken)

    def finish(self, last: Picture, times: np.ndarray) -> Pooling:
        end = times[:, 1].max()
        while not self.sent or self.sent * self.length < end - INSTANT:
            self._close(end)
        return _by_time(np.array(self.centres), self.units, np.array(self.weights), times)

    def _close(self, end: float) -> None:
        start, states = self.sent * self.length, self.rule.states
        middles = start + (np.arange(states) + 0.5) * self.length / states + INSTANT
        edges = [edge for clip in self.clock.overlapping(start, start + self.length) for edge in self.clock.span(clip)]
        cuts = sorted({0, *np.searchsorted(middles, [*edges, end]).tolist()} - {states})
        self.units += self.send(self.window, cuts)
        self.centres += middles[cuts].tolist()
        self.weights += np.diff([*cuts, states]).tolist()
        self.window, self.filled, self.sent = np.zeros_like(self.window), 0, self.sent + 1


SAMPLERS: dict[str, type[Sampler]] = {
    "midpoint": ClipFrames,
    "span": ClipFrames,
    "frame-windows": FrameWindows,
    "samples": ClipSamples,
    "sound-windows": SoundWindows,
}


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """The last row settles it at once for nearly all inputs."""
    return one.shape == other.shape and np.array_equal(one[-1], other[-1]) and np.array_equal(one, other)


def _one_each(units: list[int]) -> Pooling:
    return Pooling(np.arange(len(units)), np.array(units), np.ones(len(units), np.float32))


def _by_time(centres: np.ndarray, units: list[int], weights: np.ndarray, times: np.ndarray) -> Pooling:
    """Each clip takes the units whose centres it holds, or else the one nearest its middle."""
    low, high = np.searchsorted(centres, times).T
    nearest = np.searchsorted((centres[:-1] + centres[1:]) / 2, times.mean(axis=1))
    low, high = np.where(low < high, [low, high], [nearest, nearest + 1])
    chosen = np.concatenate([np.arange(first, last) for first, last in zip(low, high, strict=True)])
    return Pooling(np.cumsum(high - low) - (high - low), np.array(units)[chosen], weights[chosen].astype(np.float32))
