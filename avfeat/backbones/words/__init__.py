"""The `words` track: one event per spoken word, with its punctuation and Whisper's probability for it.

The last word of each sentence has the label "end". `facts["language"]` is the language most spoken, as an ISO 639 code.
Whisper hears only what the voice detector takes for speech, since it invents words over music and noise.
"""

import numpy as np

from avfeat.backbones.words.recogniser import Recogniser
from avfeat.backbones.words.transcriber import Transcriber
from avfeat.backbones.words.voice import RATE, Span, speech_spans
from avfeat.backbones.words.windows import pack
from avfeat.media.chunks import Samples
from avfeat.store import Event, Events
from avfeat.subtitles import mark_sentences

__all__ = ["RATE", "WordsBuilder", "speech_spans"]

_BLOCK_SECONDS = 180  # of sound are searched for speech at a time, so that memory does not grow with the video
_MAX_WAIT_SECONDS = 120  # A window that is not full waits this long for more speech.
_OPEN_SECONDS = 2.0  # Speech this near a block's end may go on in the next.


class WordsBuilder:
    def __init__(self, recogniser: Recogniser) -> None:
        self.transcriber = Transcriber(recogniser)
        self.waiting: list[np.ndarray] = []  # sound that has not been transcribed
        self.waiting_from = 0.0
        self.words: list[Event] = []

    def feed(self, chunk: Samples) -> None:
        if not self.waiting:
            self.waiting_from = chunk.start
        self.waiting.append(np.nan_to_num(chunk.samples, posinf=0, neginf=0))
        if sum(map(len, self.waiting)) >= _BLOCK_SECONDS * RATE:
            self._transcribe(is_last=False)

    def finish(self, seconds: float) -> Events:
        if self.waiting:
            self._transcribe(is_last=True)
        return Events(mark_sentences(self.words), {"language": self.transcriber.main_language})

    def _transcribe(self, is_last: bool) -> None:
        samples = np.concatenate(self.waiting)
        sound = Span(self.waiting_from, self.waiting_from + len(samples) / RATE)
        windows, done = pack(speech_spans(samples, sound.start), sound), sound.end - _OPEN_SECONDS
        if windows and not is_last:
            if windows[-1].pieces[0].start > sound.end - _MAX_WAIT_SECONDS:
                done = windows.pop().pieces[0].start
            elif windows[-1].pieces[-1].end > done:  # Only its last piece waits, so that no word is cut in two.
                done = windows[-1].pieces[-1].start
                windows[-1] = windows[-1].before(done)
        self.words += self.transcriber.words(windows, samples, sound.start)
        kept_from = max(round((done - sound.start) * RATE), 0)
        self.waiting, self.waiting_from = [samples[kept_from:].copy()], sound.start + kept_from / RATE
