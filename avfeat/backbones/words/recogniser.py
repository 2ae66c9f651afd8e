"""Whisper (Radford et al., 2023), decoded through faster-whisper: from windows of sound to timed words."""

import math
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.backbones.downloads import prepare_hub
from avfeat.backbones.words.voice import RATE, louder
from avfeat.errors import AvfeatError
from avfeat.store import Event
from avfeat.subtitles import is_unspaced

_FRAMES, _HOP = 3000, 160  # of a window's spectrogram
_MOST_THREADS = 4  # per lane. More gain little on so small a network.
_LARGEST_BATCH = 4  # Each token reads all of the decoder's weights, so three windows take under twice the time of one.
# Whisper's own tests of a failed decoding.
_MAX_COMPRESSION, _MIN_LOG_PROBABILITY, _NO_SPEECH = 2.4, -1.0, 0.6
_MAX_TOKENS = 200
_OPENING_MARKS = "\"'“‘¿¡([{-«「"  # noqa: RUF001

Encoder = Callable[[Sequence[np.ndarray]], np.ndarray]  # from 30 s windows to (windows, states, width)


@dataclass(frozen=True)
class Encoded:
    """A window of sound, ready to be decoded."""

    states: np.ndarray  # (states, width)
    seconds: float
    language: str  # the likeliest, unless the caller replaces it
    language_probability: float
    brief: bool = False  # whether it holds too little speech to trust a doubtful transcript


@dataclass(frozen=True)
class _Decoding:
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float
    loops: bool


class Recogniser:
    """Threads may share one. It works on `lanes` windows, or batches of them, at once."""

    def __init__(self, encoder: Encoder, folder: Path, beams: int, lanes: int, threads: int) -> None:
        prepare_hub()
        from faster_whisper import WhisperModel

        threads = min(threads, _MOST_THREADS)
        try:
            self.whisper = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=threads, num_workers=lanes)
        except RuntimeError as error:
            raise AvfeatError(f"Cannot load the converted Whisper ({error}). Delete {folder} and run again.") from error
        self.encoder, self.beams, self.lanes = encoder, beams, lanes
        self._pool = ThreadPoolExecutor(lanes)

    def encode(self, sounds: Sequence[np.ndarray]) -> list[Encoded]:
        """Each sound lasts up to 30 s."""
        return list(self._pool.map(self._encode, sounds))

    def words(self, windows: Sequence[Encoded]) -> list[list[Event]]:
        """Each window's words, timed from its start. Nothing is sampled, so a file always gives the same words."""
        size = min(max(math.ceil(len(windows) / self.lanes), 1), _LARGEST_BATCH)
        batches = [windows[start : start + size] for start in range(0, len(windows), size)]
        return [words for batch in self._pool.map(self._words_of_batch, batches) for words in batch]

    def _encode(self, samples: np.ndarray) -> Encoded:
        size = _FRAMES * _HOP
        padded = np.pad(louder(samples), (0, max(size - len(samples), 0)))[:size]  # with silence, as in training
        states, token, probability = self.encoder([padded])[0], "en", 1.0
        if self.whisper.model.is_multilingual:
            token, probability = self.whisper.model.detect_language(_storage([states]))[0][0]
        return Encoded(states, len(samples) / RATE, token.strip("<|>"), probability)

    def _words_of_batch(self, windows: Sequence[Encoded]) -> list[list[Event]]:
        return [self._timed_words(*each) for each in zip(windows, self._generate(windows), strict=True)]

    def _timed_words(self, window: Encoded, decoding: _Decoding) -> list[Event]:
        """There are none where Whisper is only guessing."""
        if decoding.loops:
            (decoding,) = self._generate([window], no_repeat_ngram_size=5)
        unsure = decoding.log_probability < _MIN_LOG_PROBABILITY
        if not decoding.tokens or (unsure and (window.brief or decoding.no_speech > _NO_SPEECH)):
            return []
        tokenizer, frames = self._tokenizer(window.language), min(int(window.seconds * RATE) // _HOP, _FRAMES)
        (pieces,) = self.whisper.find_alignment(tokenizer, [decoding.tokens], _storage([window.states]), frames)
        return _join_pieces(pieces)

    def _generate(self, windows: Sequence[Encoded], **search: int) -> list[_Decoding]:
        tokenizers = [self._tokenizer(window.language) for window in windows]
        tokenizer = tokenizers[0]  # They differ only in the tokens that begin a transcript.
        controls = [tokenizer.transcribe, tokenizer.translate, tokenizer.sot, tokenizer.sot_prev, tokenizer.sot_lm]
        results = self.whisper.model.generate(
            _storage([window.states for window in windows]),
            [[*each.sot_sequence, each.no_timestamps] for each in tokenizers],
            suppress_tokens=[*tokenizer.non_speech_tokens, *controls, tokenizer.no_speech],
            beam_size=self.beams,
            return_scores=True,
            return_no_speech_prob=True,
            **search,
        )
        return [_decoding(result, tokenizer) for result in results]

    def _tokenizer(self, language: str) -> Any:
        from faster_whisper.tokenizer import Tokenizer

        return Tokenizer(self.whisper.hf_tokenizer, self.whisper.model.is_multilingual, "transcribe", language)


def _storage(states: Sequence[np.ndarray]) -> Any:
    import ctranslate2

    return ctranslate2.StorageView.from_array(np.stack(states))


def _decoding(result: Any, tokenizer: Any) -> _Decoding:
    tokens = [token for token in result.sequences_ids[0] if token < tokenizer.eot]
    text = tokenizer.decode(tokens).encode()
    # People repeat themselves too, but only a decoder that is stuck goes on until it runs out of room.
    loops = len(tokens) > _MAX_TOKENS and len(text) > _MAX_COMPRESSION * len(zlib.compress(text))
    return _Decoding(tokens, result.scores[0], result.no_speech_prob, loops)


def _join_pieces(pieces: list[dict[str, Any]]) -> list[Event]:
    """Attach punctuation to its word, and rejoin what it split, as in "3.5" and "well-known"."""
    words: list[Event] = []
    for piece in pieces:
        raw = piece["word"]
        word = Event(
            float(piece["start"]), float(piece["end"]), raw.strip(), score=round(float(piece["probability"]), 3)
        )
        if not word.text:
            continue
        spoken = any(character.isalnum() for character in word.text)
        stands_alone = raw[0].isspace() or (spoken and bool(words) and is_unspaced(words[-1].text + word.text))
        if words and not words[-1].text.strip(_OPENING_MARKS):
            words[-1] = replace(word, text=words[-1].text + word.text)
        elif not words or (stands_alone and (spoken or not word.text.strip(_OPENING_MARKS))):
            words.append(word)
        else:  # Punctuation takes no time: the alignment gives it the pause that follows.
            words[-1] = replace(words[-1], text=words[-1].text + raw, end=word.end if spoken else words[-1].end)
    return [word for word in words if any(character.isalnum() for character in word.text)]
