"""Whisper (Radford et al., 2023) in CTranslate2, through faster-whisper: from one window of sound to timed words."""

import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.backbones.downloads import no_hub_telemetry
from avfeat.backbones.words.voice import louder
from avfeat.store import Event
from avfeat.subtitles import is_unspaced

_FRAMES, _HOP = 3000, 160  # of a window's spectrogram
_THREADS_PER_WINDOW = 4  # More gain little on so small a network.
_SURE_LANGUAGE = 0.8
# Whisper's own tests of a failed decoding.
_MAX_COMPRESSION, _MIN_LOG_PROBABILITY, _NO_SPEECH = 2.4, -1.0, 0.6
_OPENING_MARKS = "\"'“‘¿¡([{-«「"  # noqa: RUF001


@dataclass(frozen=True)
class _Decoding:
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float
    loops: bool

    @property
    def failed(self) -> bool:
        return self.loops or self.log_probability < _MIN_LOG_PROBABILITY


class Recogniser:
    """Threads may share one."""

    def __init__(self, folder: Path, cores: int, beams: int) -> None:
        no_hub_telemetry()
        from faster_whisper import WhisperModel

        threads = min(cores, _THREADS_PER_WINDOW)
        self.whisper = WhisperModel(
            str(folder), "cpu", compute_type="int8", cpu_threads=threads, num_workers=cores // threads
        )
        self.beams = beams

    def recognise(self, samples: np.ndarray, languages: Counter[str]) -> tuple[list[Event], str]:
        """The words in up to 30 s of sound, timed from its start, and their language.

        `languages` holds the seconds of each heard so far in this video. It decides for a window that is unclear.
        """
        from faster_whisper.tokenizer import Tokenizer

        padded = np.pad(louder(samples), (0, max(_FRAMES * _HOP - len(samples), 0)))  # with silence, as in training
        encoded = self.whisper.encode(self.whisper.feature_extractor(padded)[:, :_FRAMES])
        language = self._language(encoded, languages)
        tokenizer = Tokenizer(self.whisper.hf_tokenizer, self.whisper.model.is_multilingual, "transcribe", language)
        decoding = self._decode(encoded, tokenizer)
        if not decoding:
            return [], language
        (pieces,) = self.whisper.find_alignment(tokenizer, [decoding.tokens], encoded, len(samples) // _HOP)
        return _join_pieces(pieces), language

    def _language(self, encoded: Any, languages: Counter[str]) -> str:
        if not self.whisper.model.is_multilingual:
            return "en"
        token, probability = self.whisper.model.detect_language(encoded)[0][0]
        if probability < _SURE_LANGUAGE and languages.total() > 10:
            return languages.most_common(1)[0][0]
        return token.strip("<|>")

    def _decode(self, encoded: Any, tokenizer: Any) -> _Decoding | None:
        """None where the sound seems not to be speech. Nothing is sampled, so a file always gives the same words."""
        first = self._generate(encoded, tokenizer, beam_size=self.beams)
        if not first.failed:
            return first if first.tokens else None
        if first.no_speech > _NO_SPEECH:
            return None
        second = self._generate(encoded, tokenizer, beam_size=5, no_repeat_ngram_size=5)
        usable = [decoding for decoding in (first, second) if decoding.tokens and not decoding.loops]
        return max(usable, key=lambda decoding: decoding.log_probability, default=None)

    def _generate(self, encoded: Any, tokenizer: Any, **search: int) -> _Decoding:
        controls = [tokenizer.transcribe, tokenizer.translate, tokenizer.sot, tokenizer.sot_prev, tokenizer.sot_lm]
        (result,) = self.whisper.model.generate(
            encoded,
            [[*tokenizer.sot_sequence, tokenizer.no_timestamps]],
            suppress_tokens=[*tokenizer.non_speech_tokens, *controls, tokenizer.no_speech],
            return_scores=True,
            return_no_speech_prob=True,
            **search,
        )
        tokens = [token for token in result.sequences_ids[0] if token < tokenizer.eot]
        text = tokenizer.decode(tokens).encode()
        loops = len(text) > _MAX_COMPRESSION * len(zlib.compress(text))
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
