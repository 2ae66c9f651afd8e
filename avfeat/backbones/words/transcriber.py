"""Transcribing one video's windows: choosing each one's language, and listening again where Whisper goes wrong."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from avfeat.backbones.words.recogniser import Recogniser
from avfeat.backbones.words.voice import Span
from avfeat.backbones.words.windows import Window
from avfeat.store import Event

_BRIEF_SECONDS = 3.0  # of speech: too little to tell a language by, or to trust a doubtful transcript
_SURE_LANGUAGE, _SURE_LANGUAGE_IF_BRIEF = 0.5, 0.9
_DOUBTFUL_PROBABILITY = 0.7  # of a piece's words, on average
_MIN_SECONDS_TO_REPEAT = 1.0


class Transcriber:
    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser
        self.seconds_spoken: dict[str, float] = defaultdict(float)  # by language

    @property
    def main_language(self) -> str | None:
        return max(self.seconds_spoken, key=self.seconds_spoken.__getitem__, default=None)

    def words(self, window: Window, samples: np.ndarray, offset: float) -> list[Event]:
        """The window's words on the video's clock. `samples` begin at `offset`.

        Whisper takes a window to be in one language, and translates whatever is in another. It also sometimes stops
        early. So pieces that it is unsure of, and speech that got no words, are given to it again by themselves.
        """
        heard = self._hear(window, samples, offset)
        if not heard:
            return []
        words, language = heard
        for part in _doubtful_parts(window, words):
            if again := self._hear(part, samples, offset, unless_language=language):
                words = _replaced(words, part, again[0])
                self.seconds_spoken[language] -= part.speech_seconds
        for part in _skipped_parts(window, words):
            if again := self._hear(part, samples, offset):
                words = _replaced(words, part, again[0])
                self.seconds_spoken[language] -= part.speech_seconds
        return words

    def _hear(
        self, window: Window, samples: np.ndarray, offset: float, unless_language: str | None = None
    ) -> tuple[list[Event], str] | None:
        encoded, brief = self.recogniser.encode(window.cut(samples, offset)), window.speech_seconds < _BRIEF_SECONDS
        language, probability = self.recogniser.language(encoded)
        sure = probability >= (_SURE_LANGUAGE_IF_BRIEF if brief else _SURE_LANGUAGE)
        if not sure and language not in self.seconds_spoken:
            language = self.main_language or language
        if language == unless_language or not (
            words := self.recogniser.words(encoded, language, window.seconds, brief)
        ):
            return None
        self.seconds_spoken[language] += window.speech_seconds
        return window.place(words), language


def _doubtful_parts(window: Window, words: list[Event]) -> Iterator[Window]:
    doubtful = []
    for piece in window.pieces:
        scores = [word.score for word in words if _within(word, piece)]
        if scores and np.mean(scores) < _DOUBTFUL_PROBABILITY:
            doubtful.append(piece)
    return _parts(window, [any(_within(span, piece) for piece in doubtful) for span in window.spans])


def _skipped_parts(window: Window, words: list[Event]) -> Iterator[Window]:
    return _parts(window, [not any(_within(word, span) for word in words) for span in window.spans])


def _parts(window: Window, chosen: list[bool]) -> Iterator[Window]:
    """A window for each run of chosen spans that is long enough, and is not the whole."""
    first = 0
    for is_chosen, run in groupby(chosen):
        stop = first + len(list(run))
        if (
            is_chosen
            and not all(chosen)
            and (part := window.part(first, stop)).speech_seconds >= _MIN_SECONDS_TO_REPEAT
        ):
            yield part
        first = stop


def _replaced(words: list[Event], part: Window, new: list[Event]) -> list[Event]:
    start, end = min(part.spans[0].start, new[0].start), max(part.spans[-1].end, new[-1].end)
    kept = [word for word in words if not _within(word, Span(start, end))]
    return sorted(kept + new, key=lambda word: word.start)


def _within(item: Event | Span, span: Span) -> bool:
    return span.start <= (item.start + item.end) / 2 < span.end
