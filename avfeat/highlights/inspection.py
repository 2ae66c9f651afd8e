"""The last look at a span before it is cut: its frames, shots and flaws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from avfeat.backbones.shots import RESIZE, find_shots
from avfeat.errors import VideoError
from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.flaws import SIDE, SMALL_SIDE, Flaw, flaw_of, may_be_flawed
from avfeat.highlights.looks import looks_of
from avfeat.highlights.remembered import Arrays, remembered
from avfeat.media.footage import Footage

ENVELOPE_RATE = 50
_VERSION = "inspection 4"
_SOUND_RATE = 16_000
_HELD_SECONDS = 0.5
_UNCHANGED_LEVELS = 4
_LONGEST_STEP = 0.1  # seconds. A frame that is held for longer can be cut into.


@dataclass(frozen=True)
class Inspection:
    """Most arrays have one row per frame. A frame that stays on screen for long is repeated."""

    edges: np.ndarray  # (frames + 1,) when each frame begins, and when the last ends
    flaws: np.ndarray  # (frames,) a `Flaw` each
    looks: np.ndarray  # what `looks_of` gives for each
    boundaries: np.ndarray  # the times at which a new shot begins
    transitions: np.ndarray  # (n, 2) the start and end of each fade or dissolve
    envelope: np.ndarray  # the sound's RMS, ENVELOPE_RATE times per second from `edges[0]`
    whole: np.ndarray  # (2,) bool: whether it reaches the picture's start, and its end

    @cached_property
    def middles(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @cached_property
    def shots(self) -> np.ndarray:
        """(frames,) the number of each frame's shot."""
        return np.searchsorted(self.boundaries, self.middles)

    def during(self, start: float, end: float) -> np.ndarray:
        """(frames,) bool."""
        return (start <= self.middles) & (self.middles < end)


def inspect(span: Cut, sources: Sources) -> Inspection:
    return Inspection(**remembered(_VERSION, span, lambda: _inspect(sources.open(span), span.start, span.end)))


def glance(span: Cut, seconds: float, sources: Sources) -> Inspection:
    """Far quicker: only the frame at `seconds`, taken to fill the span, and the span's sound."""

    def compute() -> Arrays:
        footage = sources.open(span)
        arrays = _inspect(footage, seconds, seconds + 0.002, envelope=False)
        arrays |= {
            "flaws": arrays["flaws"][:1],
            "looks": arrays["looks"][:1],
            "edges": np.array([span.start, span.end]),
        }
        return arrays | {"envelope": _envelope(footage, span.start, span.end)}

    return Inspection(**remembered(f"{_VERSION} at {seconds:.3f}", span, compute))


def _inspect(footage: Footage, start: float, end: float, envelope: bool = True) -> Arrays:
    times: list[float] = []
    flaws, looks, tiny = [], [], []
    flaw, judged = Flaw.NONE, None  # of the last frame that was looked at closely
    stop, reached_end = end, True
    for seconds, frame in footage.frames(start):
        if times and seconds >= end:
            stop, reached_end = seconds, False
            break
        if times and seconds <= times[-1]:
            continue
        small = np.ascontiguousarray(footage.scaler.rgb(frame, SMALL_SIDE, SMALL_SIDE, "area"))
        width, height = footage.scaler.display_size(frame)
        if not may_be_flawed(small):
            flaw = Flaw.NONE
            judged = None
        elif judged is None or np.abs(small - judged).max() > _UNCHANGED_LEVELS:
            flaw = flaw_of(footage.scaler.rgb(frame, SIDE, SIDE, "area"))
            judged = small.astype(np.int16)
        times.append(seconds)
        flaws.append(flaw)
        looks.append(looks_of(small, float(width / height)))
        tiny.append(np.asarray(Image.fromarray(small).reduce(SMALL_SIDE // RESIZE.crop)))
    if not times:
        raise VideoError(f"no frame decodes at {start:.1f} s")
    if reached_end:
        stop = max(footage.video.end - footage.zero, times[-1] + 0.001)
    shown = times[0], stop
    # Where the sound begins well before the picture, or goes on well after it, a frame is held, as in extraction.
    if reached_end and end > stop and (length := footage.length(end + _HELD_SECONDS)) > stop + _HELD_SECONDS:
        stop = length
    if footage.clock.start > _HELD_SECONDS:
        times[0] = min(times[0], start)
    shots = find_shots(np.array(times), np.array(tiny), stop)
    edges, rows = _finer(np.array([*times, stop]), start, end)
    is_held = (edges[1:] <= shown[0]) | (edges[:-1] >= shown[1])
    return {
        "edges": edges,
        "flaws": np.where(is_held, Flaw.HELD, np.array(flaws)[rows]).astype(np.uint8),
        "looks": np.array(looks)[rows],
        "boundaries": np.array([shot.start for shot in shots][1:]),
        "transitions": np.reshape(shots.facts["transitions"], (-1, 2)),
        "envelope": _envelope(footage, edges[0], edges[-1]) if envelope else np.zeros(0),
        "whole": np.array(
            [edges[0] <= min(footage.clock.start, _HELD_SECONDS) + 0.002, reached_end and edges[-1] == stop]
        ),
    }


def _finer(edges: np.ndarray, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Edges at most `_LONGEST_STEP` apart that run no further than they must, and the frame after each."""
    first = max(edges[0], min(start, edges[-1]) - _LONGEST_STEP)
    kept = np.unique(edges.clip(first, max(end, first) + _LONGEST_STEP))
    pieces = np.maximum(np.ceil(np.diff(kept) / _LONGEST_STEP - 0.05), 1)
    finer = np.interp(np.arange(pieces.sum() + 1), np.cumsum([0, *pieces]), kept)
    return finer, np.searchsorted(edges, (finer[:-1] + finer[1:]) / 2) - 1


def _envelope(footage: Footage, start: float, end: float) -> np.ndarray:
    samples, step = footage.mono(start, end, _SOUND_RATE), _SOUND_RATE // ENVELOPE_RATE
    return np.sqrt(np.mean(samples[: len(samples) // step * step].reshape(-1, step) ** 2, axis=1))
