"""Turning a stream of pictures and sound into a network's inputs, by the rule that its card names."""

import math
from collections.abc import Callable

import numpy as np

from avfeat.cards import Input
from avfeat.extraction.messages import NetworkInput, TrackInput
from avfeat.extraction.pooling import Pooling
from avfeat.media.clock import INSTANT, Clock
from avfeat.media.reader import Picture

Send = Callable[[NetworkInput | TrackInput], None]
_NEAR = 1e-3  # seconds; some containers round times to this


class Sampler:
    """Has the interface of every rule; each overrides what it uses."""

    def __init__(self, feature: str, rule: Input, clock: Clock, frame_interval: float, send: Send) -> None:
        self.feature, self.rule, self.clock = feature, rule, clock
        self.frame_interval, self.send = frame_interval, send
        self._previous: NetworkInput | None = None
        self._units_sent = 0
        self.begin()

    def begin(self) -> None:
        """Set up the rule's own state."""

    def wants(self, start: float, end: float) -> bool:
        """Is a frame needed that is on screen during [start, end)?"""
        return False

    def show(self, picture: Picture, until: float) -> None:
        """`picture` is on screen from the previous call's `until` to this one's."""

    def hear(self, rate: int, samples: np.ndarray) -> None:
        """The next samples at one of the rates that the features need."""

    def end_early(self, times: np.ndarray, picture_end: float, picture_at: Callable[[float], Picture]) -> None:
        """Called before the last picture is shown: some of the clips in `times` may reach past `picture_end`."""

    def finish(self, last: Picture | None, times: np.ndarray) -> Pooling | None:
        """Send what is left. Returns how the network's outputs become rows, for a feature on the clip clock."""
        raise NotImplementedError

    def send_input(self, data: np.ndarray, cuts: list[int]) -> range:
        """Return the numbers of the input's units. A repeat (silence, a held frame) costs no second pass."""
        previous = self._previous
        if not (previous and previous.cuts == cuts and _same(previous.data, data)):
            self._previous = NetworkInput(self.feature, data, cuts)
            self.send(self._previous)
            self._units_sent += len(cuts)
        return range(self._units_sent - len(cuts), self._units_sent)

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

    def end_early(self, times: np.ndarray, picture_end: float, picture_at: Callable[[float], Picture]) -> None:
        """A clip whose middle the picture never reaches takes the middle of what exists, not the last frame."""
        if self.rule.rule != "midpoint":
            return
        for clip in self.clock.overlapping(self.shown_until, picture_end):
            if clip < len(times) and clip not in self.unit_of and sum(self.clock.span(clip)) / 2 > picture_end - _NEAR:
                self._fill(clip, picture_at(times[clip].mean()), 1)

    def finish(self, last: Picture | None, times: np.ndarray) -> Pooling:
        assert last
        for clip in range(len(times)):
            if clip not in self.unit_of:
                self._fill(clip, last, self.rule.frames)
        return Pooling.one_each([self.unit_of[clip] for clip in range(len(times))])

    def _fill(self, clip: int, picture: Picture, count: int) -> None:
        frames = self.frames.setdefault(clip, [])
        if count > len(frames):
            frames += [self.pixels(picture)] * (count - len(frames))
        if len(frames) == self.rule.frames:
            self.unit_of[clip] = self.send_input(np.stack(self.frames.pop(clip)), [0])[0]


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

    def finish(self, last: Picture | None, times: np.ndarray) -> Pooling:
        assert last
        while self.window or not self.units:
            step = 1 / self.rule.rate if self.on_grid else self.frame_interval
            self._take(last, self.times[-1] + step if self.times else 0.0)
        return Pooling.by_time(np.array(self.centres), self.units, np.ones(len(self.units)), times)

    def _take(self, picture: Picture, seconds: float) -> None:
        self.window.append(self.pixels(picture))
        self.times.append(seconds)
        self.taken += 1
        if len(self.window) == self.rule.frames:
            self.units += self.send_input(np.stack(self.window), [0])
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
                    self.unit_of[clip] = self.send_input(self.open.pop(clip), [0])[0]

    def finish(self, last: Picture | None, times: np.ndarray) -> Pooling:
        for clip in range(len(times)):
            if clip not in self.unit_of:
                self.unit_of[clip] = self.send_input(self._buffer(clip), [0])[0]
                del self.open[clip]
        return Pooling.one_each([self.unit_of[clip] for clip in range(len(times))])


class SoundWindows(Sampler):
    """Consecutive windows, each giving `states` outputs at equal steps. A clip averages those whose middle it holds."""

    def begin(self) -> None:
        self.window = np.zeros(self.rule.samples, np.float32)
        self.filled = self.windows_sent = 0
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

    def finish(self, last: Picture | None, times: np.ndarray) -> Pooling:
        end = times[:, 1].max()
        while not self.windows_sent or self.windows_sent * self.length < end - INSTANT:
            self._close(end)
        return Pooling.by_time(np.array(self.centres), self.units, np.array(self.weights), times)

    def _close(self, end: float) -> None:
        """Send the window, with its outputs cut into runs at each clip's edge and at the video's `end`."""
        start, states = self.windows_sent * self.length, self.rule.states
        middles = start + (np.arange(states) + 0.5) * self.length / states + INSTANT
        edges = [edge for clip in self.clock.overlapping(start, start + self.length) for edge in self.clock.span(clip)]
        cuts = sorted({0, *np.searchsorted(middles, [*edges, end]).tolist()} - {states})
        self.units += self.send_input(self.window, cuts)
        self.centres += middles[cuts].tolist()
        self.weights += np.diff([*cuts, states]).tolist()
        self.window, self.filled = np.zeros_like(self.window), 0
        self.windows_sent += 1


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """The last row settles it at once for nearly all inputs. Frames on a GPU are not compared, which would stall it."""
    if not isinstance(one, np.ndarray):
        return False
    return one.shape == other.shape and np.array_equal(one[-1], other[-1]) and np.array_equal(one, other)
