"""What is said around a cut: from the store where it has words, and otherwise found just there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from avfeat.backbones import words as recognition
from avfeat.engines import words as whisper
from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError, Cancelled, VideoError
from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.remembered import Arrays, remembered
from avfeat.observer import note
from avfeat.store import Event
from avfeat.subtitles import SENTENCE_END

CONTEXT_SECONDS = 8.0  # on each side of a span: enough to reach the ends of most sentences
_LEAST_CONTEXT_SECONDS = 3.0  # With this much, words that were found for another span serve again.
_NEAR_SECONDS = 1.5
_SENTENCE_PAUSE = 0.5  # Without words, a pause this long is taken for the end of a sentence.

StoredWords = Callable[[str], Sequence[Event] | None]  # a video's words, if its store has them


def no_stored_words(video: str) -> None:
    return None


@dataclass(frozen=True)
class Speech:
    words: Sequence[Event] = ()
    voice: Sequence[tuple[float, float]] = ()  # when someone speaks, by the voice detector


class Listener:
    def __init__(self, sources: Sources, stored: StoredWords = no_stored_words) -> None:
        self._sources, self._stored = sources, cache(stored)
        self._heard: list[tuple[Cut, Sequence[Event]]] = []
        self._failure: AvfeatError | None = None

    def around(self, span: Cut) -> Speech:
        """Whisper runs only if someone speaks in or near the span."""
        wide = replace(span, start=max(span.start - CONTEXT_SECONDS, 0.0), end=span.end + CONTEXT_SECONDS)
        voice = self._voice(wide)
        if self._stored(span.video) is not None:
            return Speech(self._words(wide), voice)
        if not any(start < span.end + _NEAR_SECONDS and span.start - _NEAR_SECONDS < end for start, end in voice):
            return Speech(_phrases(voice), voice)
        if (words := self._heard_already(span, _LEAST_CONTEXT_SECONDS)) is not None:
            return Speech(words, voice)
        if not self._failure:
            try:
                return Speech(self._words(wide), voice)
            except (VideoError, Cancelled):
                raise
            except AvfeatError as error:
                self._failure = error
                note(f"Cutting at pauses, not at sentences, because speech cannot be transcribed. {error}")
        return Speech(_phrases(voice), voice)

    def words_in(self, cut: Cut) -> list[Event]:
        """The words whose middles lie in the cut."""
        words = self._heard_already(cut)
        if words is None:
            words = self._words(replace(cut, start=max(cut.start - _NEAR_SECONDS, 0.0), end=cut.end + _NEAR_SECONDS))
        return [word for word in words if cut.start <= (word.start + word.end) / 2 < cut.end]

    def _heard_already(self, cut: Cut, context: float = 0.0) -> Sequence[Event] | None:
        """The words of an earlier span that holds the cut, and `context` seconds on each side of it."""
        start, end = max(cut.start - context, 0.0), cut.end + context
        own = ((span, words) for span, words in self._heard if span.source == cut.source)
        return next((words for span, words in own if span.start <= start and end <= span.end), None)

    def _voice(self, span: Cut) -> list[tuple[float, float]]:
        def compute() -> Arrays:
            samples = self._samples(span)
            return {"spans": np.array(recognition.speech_spans(samples, span.start) if samples.any() else [], float)}

        return [(start, end) for start, end in remembered("voice 1", span, compute)["spans"].tolist()]

    def _words(self, span: Cut) -> Sequence[Event]:
        if (stored := self._stored(span.video)) is not None:
            return [word for word in stored if span.start < word.end and word.start < span.end]

        def compute() -> Arrays:
            found = whisper.transcribe(self._samples(span), span.start, usable_cores()) if self._voice(span) else []
            return {
                "times": np.array([(word.start, word.end) for word in found], float),
                "texts": np.array([(word.text, word.label) for word in found], str),
            }

        arrays = remembered("words 2", span, compute)
        rows = zip(arrays["times"].tolist(), arrays["texts"].tolist(), strict=True)
        words = [Event(start, end, text=text, label=label) for (start, end), (text, label) in rows]
        self._heard.append((span, words))
        return words

    def _samples(self, span: Cut) -> np.ndarray:
        return self._sources.open(span).mono(span.start, span.end, recognition.RATE)


def _phrases(voice: Sequence[tuple[float, float]]) -> list[Event]:
    """Runs of speech, standing in for words."""
    return [
        Event(start, end, label=SENTENCE_END if following - end >= _SENTENCE_PAUSE else "")
        for (start, end), (following, _) in pairwise([*voice, (np.inf, np.inf)])
    ]
