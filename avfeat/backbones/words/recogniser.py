"""Whisper (Radford et al., 2023) in CTranslate2, through faster-whisper: from one window of sound to timed words."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.backbones.downloads import no_hub_telemetry
from avfeat.backbones.words.voice import RATE, louder
from avfeat.errors import AvfeatError
from avfeat.store import Event
from avfeat.subtitles import is_unspaced

_FRAMES, _HOP = 3000, 160  # of a window's spectrogram
_THREADS_PER_WINDOW = 4  # More gain little on so small a network.
# Whisper's own tests of a failed decoding.
_MAX_COMPRESSION, _MIN_LOG_PROBABILITY, _NO_SPEECH = 2.4, -1.0, 0.6
_MAX_TOKENS = 200
_OPENING_MARKS = "\"'“‘¿¡([{-«「"  # noqa: RUF001


@dataclass(frozen=True)
class _Decoding:
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float
    loops: bool


class Recogniser:
    """Threads may share one."""

    def __init__(self, folder: Path, cores: int, beams: int) -> None:
        no_hub_telemetry()
        from faster_whisper import WhisperModel

        threads = min(cores, _THREADS_PER_WINDOW)
        try:
            self.whisper = WhisperModel(
                str(folder), "cpu", compute_type="int8", cpu_threads=threads, num_workers=cores // threads
            )
        except RuntimeError as error:
            raise AvfeatError(f"Cannot load the converted Whisper ({error}). Delete {folder} and run again.") from error
        self.beams = beams

    def encode(self, samples: np.ndarray) -> Any:
        """The encoder's states for up to 30 s of sound."""
        padded = np.pad(louder(samples), (0, max(_FRAMES * _HOP - len(samples), 0)))  # with silence, as in training
        return self.whisper.encode(self.whisper.feature_extractor(padded)[:, :_FRAMES])

    def language(self, encoded: Any) -> tuple[str, float]:
        """The likeliest language, and its probability."""
        if not self.whisper.model.is_multilingual:
            return "en", 1.0
        token, probability = self.whisper.model.detect_language(encoded)[0][0]
        return token.strip("<|>"), probability

    def words(self, encoded: Any, language: str, seconds: float, brief: bool) -> list[Event]:
        """The words in a window that lasts `seconds`, timed from its start. `brief` says that it has little speech."""
        from faster_whisper.tokenizer import Tokenizer

        tokenizer = Tokenizer(self.whisper.hf_tokenizer, self.whisper.model.is_multilingual, "transcribe", language)
        decoding = self._decode(encoded, tokenizer, brief)
        if not decoding:
            return []
        frames = min(int(seconds * RATE) // _HOP, _FRAMES)
        return _join_pieces(self.whisper.find_alignment(tokenizer, [decoding.tokens], encoded, frames)[0])

    def _decode(self, encoded: Any, tokenizer: Any, brief: bool) -> _Decoding | None:
        """None where Whisper is only guessing. Nothing is sampled, so a file always gives the same words."""
        decoding = self._generate(encoded, tokenizer)
        if decoding.loops:
            decoding = self._generate(encoded, tokenizer, no_repeat_ngram_size=5)
        unsure = decoding.log_probability < _MIN_LOG_PROBABILITY
        if not decoding.tokens or (unsure and (brief or decoding.no_speech > _NO_SPEECH)):
            return None
        return decoding

    def _generate(self, encoded: Any, tokenizer: Any, **search: int) -> _Decoding:
        controls = [tokenizer.transcribe, tokenizer.translate, tokenizer.sot, tokenizer.sot_prev, tokenizer.sot_lm]
        (result,) = self.whisper.model.generate(
            encoded,
            [[*tokenizer.sot_sequence, tokenizer.no_timestamps]],
            suppress_tokens=[*tokenizer.non_speech_tokens, *controls, tokenizer.no_speech],
            beam_size=self.beams,
            return_scores=True,
            return_no_speech_prob=True,
            **search,
        )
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
