"""Transcribing one video's windows: choosing each one's language, and listening again where Whisper goes wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from avfeat.backbones.words.recogniser import Encoded, Recogniser
from avfeat.backbones.words.voice import Span
from avfeat.backbones.words.windows import Window
from avfeat.store import Event

_BRIEF_SECONDS = 3.0  # of speech: too little to tell a language by, or to trust a doubtful transcript
_SURE_LANGUAGE, _SURE_LANGUAGE_IF_BRIEF = 0.5, 0.9
_DOUBTFUL_PROBABILITY = 0.7  # of a piece's words, on average
_MIN_SECONDS_TO_REPEAT = 1.0


@dataclass(frozen=True)
class _Heard:
    words: list[Event]
    language: str


class Transcriber:
    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser
        self.seconds_spoken: dict[str, float] = defaultdict(float)  # by language

    @property
    def main_language(self) -> str | None:
        return max(self.seconds_spoken, key=self.seconds_spoken.__getitem__, default=None)

    def words(self, windows: Sequence[Window], samples: np.ndarray, offset: float) -> list[Event]:
        """The windows' words on the video's clock. `samples` begin at `offset`.

        Whisper takes a window to be in one language, and translates whatever is in another. It also sometimes stops
        early. So pieces that it is unsure of, and speech that got no words, are given to it again by themselves.
        """
        heard = self._hear(windows, [None] * len(windows), samples, offset)
        for parts_of, only_if_foreign in ((_doubtful_parts, True), (_skipped_parts, False)):
            parts = [(number, part) for number in heard for part in parts_of(windows[number], heard[number].words)]
            unless = [heard[number].language if only_if_foreign else None for number, _ in parts]
            for place, again in self._hear([part for _, part in parts], unless, samples, offset).items():
                number, part = parts[place]
                heard[number] = replace(heard[number], words=_replaced(heard[number].words, part, again.words))
                self.seconds_spoken[heard[number].language] -= part.speech_seconds
        return [word for each in heard.values() for word in each.words]

    def _hear(
        self, windows: Sequence[Window], unless_language: Sequence[str | None], samples: np.ndarray, offset: float
    ) -> dict[int, _Heard]:
        """By the number of each window that gives words. One that is in its `unless_language` is left out."""
        encoded = self._with_languages(windows, self.recogniser.encode([each.cut(samples, offset) for each in windows]))
        wanted = {number: each for number, each in enumerate(encoded) if each.language != unless_language[number]}
        heard = {}
        for number, words in zip(wanted, self.recogniser.words(list(wanted.values())), strict=True):
            if words:
                heard[number] = _Heard(windows[number].place(words), wanted[number].language)
                self.seconds_spoken[wanted[number].language] += windows[number].speech_seconds
        return heard

    def _with_languages(self, windows: Sequence[Window], encoded: Sequence[Encoded]) -> list[Encoded]:
        """A doubtful language that is spoken nowhere else gives way to the main one."""
        spoken = self.seconds_spoken.copy()
        for window, each in zip(windows, encoded, strict=True):
            if each.language_probability >= (_SURE_LANGUAGE_IF_BRIEF if _is_brief(window) else _SURE_LANGUAGE):
                spoken[each.language] += window.speech_seconds
        chosen = []
        for window, each in zip(windows, encoded, strict=True):
            language = each.language if each.language in spoken or not spoken else max(spoken, key=spoken.__getitem__)
            spoken[language] += window.speech_seconds
            chosen.append(replace(each, language=language, brief=_is_brief(window)))
        return chosen


def _is_brief(window: Window) -> bool:
    return window.speech_seconds < _BRIEF_SECONDS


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
