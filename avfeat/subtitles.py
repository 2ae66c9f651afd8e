"""From timed words to sentences, to captions, and to SRT and WebVTT files."""

import html
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Literal

from avfeat.store.tracks import Event

SENTENCE_END = "end"  # the label of a sentence's last word
_FULL_STOP = re.compile(r"[.?!…。？！؟।][\"'”’»」)\]]*$")  # noqa: RUF001
_ABBREVIATION = re.compile(r"(Mr|Mrs|Ms|Dr|Prof|St|Sr|Sra|Mme|vs|[A-HJ-Z]|(\w\.)+\w)\.")
_CLAUSE_END = re.compile(r"[,;:，、；：]$")  # noqa: RUF001
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Thai to Chinese
_PAUSE_AFTER_COMMA, _PAUSE_WITHOUT_MARK = 0.7, 1.5  # Longer ones end a sentence: Whisper often runs several together.
_MAX_SENTENCE_SECONDS = 20.0
# Broadcasters' usual limits: two lines of 42 characters, shown for 1 to 7 s.
_LINE_CHARACTERS, _MIN_CAPTION_SECONDS, _MAX_CAPTION_SECONDS = 42, 1.0, 7.0


def is_unspaced(text: str) -> bool:
    """Whether the text has a script that is written without spaces between words."""
    return bool(_UNSPACED.search(text))


def join_words(words: Iterable[Event]) -> str:
    text = ""
    for word in words:
        if text and not is_unspaced(text[-1] + word.text[:1]):
            text += " "
        text += word.text
    return text


def mark_sentences(words: Sequence[Event]) -> list[Event]:
    """Label each sentence's last word. Unpunctuated speech is divided at its longest pauses."""
    parts, start = [], 0
    for number, word in enumerate(words, 1):
        after = words[number] if number < len(words) else None
        has_stop = _FULL_STOP.search(word.text) and not _ABBREVIATION.fullmatch(word.text)
        pause = _PAUSE_AFTER_COMMA if _CLAUSE_END.search(word.text) else _PAUSE_WITHOUT_MARK
        if not after or (has_stop and not after.text[:1].islower()) or after.start - word.end > pause:
            parts += _divide(words[start:number], _MAX_SENTENCE_SECONDS, math.inf)
            start = number
    return [word for part in parts for word in (*part[:-1], replace(part[-1], label=SENTENCE_END))]


def sentences(words: Sequence[Event]) -> list[Sequence[Event]]:
    ends = {number for number, word in enumerate(words, 1) if word.label == SENTENCE_END}
    return [words[start:end] for start, end in pairwise(sorted({0, len(words), *ends}))]


def captions(words: Sequence[Event]) -> list[Event]:
    """Events of one or two lines each. A short one stays on screen a little longer, where there is room."""
    parts = [part for sentence in sentences(words) for part in _divide(sentence, _MAX_CAPTION_SECONDS, 2)]
    limits = [*(part[0].start for part in parts[1:]), math.inf]
    return [
        Event(part[0].start, min(max(part[-1].end, part[0].start + _MIN_CAPTION_SECONDS), limit), _lines(part))
        for part, limit in zip(parts, limits, strict=False)
    ]


def subtitle_text(cues: Iterable[Event], format: Literal["srt", "vtt"]) -> str:
    """A file's text, for captions. What was said stays text: it cannot open a tag or start another cue."""
    blocks = ["WEBVTT\n"] if format == "vtt" else []
    for number, cue in enumerate(cues, 1):
        text = "\n".join(line for line in cue.text.splitlines() if line.strip())
        times = f"{_timestamp(cue.start)} --> {_timestamp(cue.end)}"
        if format == "vtt":
            blocks.append(f"{times}\n{html.escape(text, quote=False)}\n")
        else:  # SRT has no escapes, so the marks that players take for markup become ones that look alike.
            text = text.translate(str.maketrans("<>{}", "‹›❴❵"))  # noqa: RUF001
            blocks.append(f"{number}\n{times.replace('.', ',')}\n{text}\n")
    return "\n".join(blocks)


def _divide(words: Sequence[Event], max_seconds: float, max_lines: float) -> list[Sequence[Event]]:
    """Split until each part fits, at commas and pauses near the middle where there are some."""
    too_wide = max_lines < math.inf and max(map(_width, _lines(words).split("\n"))) > _LINE_CHARACTERS
    if len(words) == 1 or not (too_wide or words[-1].end - words[0].start > max_seconds):
        return [words]

    def merit(split: int) -> float:
        pause = min(words[split].start - words[split - 1].end, 1.0)
        comma = 0.3 if _CLAUSE_END.search(words[split - 1].text) else 0.0
        return pause + comma - 1.5 * abs(split / len(words) - 0.5)

    split = max(range(1, len(words)), key=merit)
    return _divide(words[:split], max_seconds, max_lines) + _divide(words[split:], max_seconds, max_lines)


def _lines(words: Sequence[Event]) -> str:
    """One line if it fits, or else two of about equal width."""
    if len(words) == 1 or _width(join_words(words)) <= _LINE_CHARACTERS:
        return join_words(words)
    widths = list(accumulate(_width(word.text) + 1 for word in words))
    split = min(range(1, len(words)), key=lambda split: abs(2 * widths[split - 1] - widths[-1]))
    return f"{join_words(words[:split])}\n{join_words(words[split:])}"


def _width(text: str) -> int:
    return len(text) + len(_UNSPACED.findall(text))


def _timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(max(seconds, 0) * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"
