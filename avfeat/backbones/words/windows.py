"""Packing speech into Whisper's 30 s windows, and putting the words back on the video's clock."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from avfeat.backbones.words.voice import RATE, Span
from avfeat.store import Event

WINDOW_SECONDS = 30.0
_MARGIN = 0.4  # seconds heard on each side of a span, since soft sounds begin and end words
_KEPT_PAUSE = 2.0  # A shorter pause is heard whole: it may hold words that the voice detector missed.
_GOOD_PAUSE = 0.3  # A full window is better ended in a pause this long, which is likely to end a phrase.
_SHORTEST_FULL_WINDOW = 18.0
_MAX_WORD_SECONDS = 3.0  # with the pause before it
_SNAP = 0.6  # A span's first and last words are stretched to its ends from at most this far.


@dataclass(frozen=True)
class Window:
    spans: list[Span]  # of speech
    pieces: list[Span]  # what Whisper hears, joined end to end: the spans, with margins and short pauses

    @property
    def seconds(self) -> float:
        return sum(piece.seconds for piece in self.pieces)

    @property
    def speech_seconds(self) -> float:
        return sum(span.seconds for span in self.spans)

    def part(self, first: int, stop: int) -> "Window":
        """A window for only some of the spans."""
        return _window(self.spans, first, stop, Span(self.pieces[0].start, self.pieces[-1].end))

    def before(self, seconds: float) -> "Window":
        return Window(*([span for span in spans if span.start < seconds] for spans in (self.spans, self.pieces)))

    def cut(self, samples: np.ndarray, offset: float) -> np.ndarray:
        """The window's sound, from `samples` that begin at `offset`."""
        bounds = [(round((start - offset) * RATE), round((end - offset) * RATE)) for start, end in self.pieces]
        return np.concatenate([samples[first:last] for first, last in bounds])

    def place(self, words: list[Event]) -> list[Event]:
        """Move words from the window's clock to the video's.

        Whisper's alignment gives a pause to the words beside it, so each word is also kept within a span of speech.
        """
        if words[-1].end - words[-1].start > _MAX_WORD_SECONDS:  # Whisper stopped early: the rest has no words.
            words = [*words[:-1], replace(words[-1], end=words[-1].start + _SNAP)]
        heard = [Span(self._on_own_clock(span.start), self._on_own_clock(span.end)) for span in self.spans]
        owners = list(accumulate((_owner(word, heard) for word in words), max))
        placed: list[Event] = []
        for number, (word, owner) in enumerate(zip(words, owners, strict=True)):
            span = self.spans[owner]
            start, end = (seconds + span.start - heard[owner].start for seconds in (word.start, word.end))
            if end > span.start and start < span.end:
                start, end = max(start, span.start), min(end, span.end)
                if (number == 0 or owners[number - 1] != owner) and start - span.start < _SNAP:
                    start = span.start
                if (number == len(words) - 1 or owners[number + 1] != owner) and span.end - end < _SNAP:
                    end = span.end
            else:  # too soft for the voice detector
                start = max(start, end - _SNAP, self.pieces[0].start)
            start = max(start, placed[-1].end) if placed else start
            placed.append(replace(word, start=round(start, 3), end=round(max(end, start + 0.02), 3)))
        return placed

    def _on_own_clock(self, seconds: float) -> float:
        return sum(min(max(seconds - start, 0), end - start) for start, end in self.pieces)


def _owner(word: Event, spans: list[Span]) -> int:
    """The span that a word overlaps most, or else the nearest. Its end counts for more, being timed better."""
    start = max(word.start, word.end - 2 * _SNAP)
    return int(np.argmax([min(word.end, span.end) - max(start, span.start) for span in spans]))


def pack(spans: list[Span], sound: Span) -> list[Window]:
    """Windows that hold all of `spans`, in order. `sound` is all that there is to hear."""
    windows, first = [], 0
    while first < len(spans):
        stop = best = first + 1
        while stop < len(spans) and _window(spans, first, stop + 1, sound).seconds <= WINDOW_SECONDS:
            stop += 1
            ends_phrase = stop == len(spans) or spans[stop].start - spans[stop - 1].end >= _GOOD_PAUSE
            best = stop if ends_phrase else best
        if _window(spans, first, best, sound).seconds < _SHORTEST_FULL_WINDOW:
            best = stop
        windows.append(_window(spans, first, best, sound))
        first = best
    return windows


def _window(spans: list[Span], first: int, stop: int, sound: Span) -> Window:
    """No margin reaches more than half way to another window's speech, so no word is heard twice."""
    earliest = (spans[first - 1].end + spans[first].start) / 2 if first else sound.start
    latest = (spans[stop - 1].end + spans[stop].start) / 2 if stop < len(spans) else sound.end
    pieces: list[Span] = []
    for start, end in spans[first:stop]:
        if pieces and start - pieces[-1].end < _KEPT_PAUSE - _MARGIN:
            pieces[-1] = Span(pieces[-1].start, min(end + _MARGIN, latest))
        else:
            pieces.append(Span(max(start - _MARGIN, earliest), min(end + _MARGIN, latest)))
    return Window(spans[first:stop], pieces)
