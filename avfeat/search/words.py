"""`--said`: where some words are spoken. A moment is the whole sentence, or sentences, that hold them."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

from avfeat.errors import UsageError
from avfeat.search.digests import DigestScorer
from avfeat.search.results import MATCH, Moment, Result
from avfeat.search.scorer import moment_of, result_of
from avfeat.store import Event, Events, Video
from avfeat.subtitles import SENTENCE_END, join_words

MAX_CHARACTERS = 500
_MATCH_SIMILARITY, _MIN_SIMILARITY, _PLURAL_SIMILARITY = 0.81, 0.6, 0.95
# One edit turns a short word into another word, as "butter" into "batter". So this many letters earn no forgiveness,
# which leaves one edit from 8 letters, two from 14, and then about one in five.
_UNFORGIVEN_LETTERS = 2.5
_MAX_PAUSE_SECONDS = 5.0  # Words further apart are not one phrase.
_BRITISH = re.compile(
    r"(?<=\w{3})our(?=$|s$|ed$|ing$|ite|ful|hood)|(?<=\w{3})is(?=e[sdr]?$|ing$|ation)|(?<=\w\w[tb])re(?=s?$)|^grey$"
)
_AMERICAN = {"our": "or", "is": "iz", "re": "er", "grey": "gray"}
_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_UNDER_TWENTY = [*_ONES.split(), "seventeen", "eighteen", "nineteen"]
_TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


class WordsScorer(DigestScorer):
    tracks = ("words",)
    optional_tracks = ()
    exact_times = True

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"--said takes up to {MAX_CHARACTERS} characters; got {len(text)}. Search for a part.")
        self.letters = "".join(map(_letters, text.split()))
        if not self.letters:
            raise UsageError(f"--said needs some words; got {text!r}.")
        self.exact = not any(character.isalpha() for character in text)  # 1996 is not a misspelling of 1995.

    def score(self, video: Video) -> Result:
        words = video.tracks["words"]
        assert isinstance(words, Events)
        moments: list[Moment] = []
        scores, taken = np.zeros(len(video.times)), np.zeros(len(words), bool)
        for similarity, first, stop in sorted(self._candidates(words), key=lambda found: -found[0]):
            first, stop = _whole_sentences(words, first, stop)
            if not taken[first:stop].any():
                taken[first:stop] = True
                score = float(_score_of(similarity))
                start, end = words[first].start, words[stop - 1].end
                moments.append(moment_of(video, start, end, score, join_words(words[first:stop])))
                during = (video.times[:, 0] < end) & (video.times[:, 1] > start)
                scores[during] = np.maximum(scores[during], score)
        return result_of(video, scores, moments)

    def span_in(self, words: Sequence[Event]) -> tuple[float, float] | None:
        """When the phrase itself is said, where these words hold it best."""
        best = max(self._candidates(words), key=lambda found: found[0], default=None)
        return (words[best[1]].start, words[best[2] - 1].end) if best else None

    def digest(self, video: Video) -> bytes:
        """The transcript's letters, with a space before and after each word."""
        words = video.tracks["words"]
        assert isinstance(words, Events)
        return " ".join(["", *filter(None, (_letters(word.text) for word in words)), ""]).encode()

    def video_ceilings(self, digests: Sequence[bytes]) -> np.ndarray:
        length = len(self.letters)
        transcripts = [digest.translate(None, b" ").decode().ljust(length) for digest in digests]
        # If some words are n edits from the phrase, a stretch of the phrase's length holds all but n of its letters.
        shared = process.cdist([self.letters], transcripts, scorer=fuzz.partial_ratio, workers=-1)[0].astype(float)
        edits = np.maximum(np.ceil(length * (1 - shared / 100) - 1e-3), 1)
        ceilings = _score_of(1 - edits / np.maximum(length + edits - _UNFORGIVEN_LETTERS, 1))
        # The very words, or their singular or plural, may score more than one edit would.
        stem = self.letters.removesuffix("s") or "s"
        whole_words = re.compile(f" {' ?'.join(stem)}( ?s){{0,2}} ".encode())
        for number in np.flatnonzero(edits == 1).tolist():
            if whole_words.search(digests[number]):
                ceilings[number] = 1
        return ceilings

    def _candidates(self, words: Sequence[Event]) -> Iterator[tuple[float, int, int]]:
        """(similarity, first, stop) for runs of whole words. Spaces are ignored, so "web site" finds "website"."""
        spelt = [_letters(word.text) for word in words]
        transcript, length = "".join(spelt), len(self.letters)
        if not fuzz.partial_ratio(self.letters, transcript, score_cutoff=100 * _MIN_SIMILARITY):
            return
        offsets, slack = [0, *accumulate(map(len, spelt))], int(length * (1 - _MATCH_SIMILARITY)) + 1
        pauses = [0, *accumulate(b.start - a.end > _MAX_PAUSE_SECONDS for a, b in pairwise(words))]
        for first, offset in enumerate(offsets[:-1]):
            shortest = max(bisect_left(offsets, offset + length - slack), first + 1)
            for stop in range(shortest, bisect_right(offsets, offset + length + slack)):
                similarity = self._similarity(transcript[offset : offsets[stop]])
                if similarity > _MIN_SIMILARITY and pauses[first] == pauses[stop - 1]:
                    yield similarity, first, stop

    def _similarity(self, heard: str) -> float:
        """Roughly, the share of letters that need no edit."""
        if heard == self.letters or self.exact:
            return float(heard == self.letters)
        shorter, longer = sorted((heard, self.letters), key=len)
        similarity = 1 - Levenshtein.distance(shorter, longer) / max(len(longer) - _UNFORGIVEN_LETTERS, 1)
        if len(shorter) > 2 and longer == shorter + "s":
            return max(similarity, _PLURAL_SIMILARITY)
        return similarity


def _score_of(similarity: float | np.ndarray) -> np.ndarray:
    return np.interp(np.asarray(similarity), [_MIN_SIMILARITY, _MATCH_SIMILARITY, 1], [0, MATCH, 1])


def _whole_sentences(words: Sequence[Event], first: int, stop: int) -> tuple[int, int]:
    while first > 0 and words[first - 1].label != SENTENCE_END:
        first -= 1
    while stop < len(words) and words[stop - 1].label != SENTENCE_END:
        stop += 1
    return first, stop


@lru_cache(maxsize=1 << 16)
def _letters(word: str) -> str:
    """A word without case, accents or punctuation, spelt the American way, and with its numbers spelt out."""
    word = unicodedata.normalize("NFKD", word).casefold().replace("%", "percent").replace("&", "and")
    word = re.sub("[\u0300-\u036f]", "", re.sub(r"(?<=\d),(?=\d{3})", "", word))
    word = re.sub(r"\d{1,9}", lambda digits: _spelt(int(digits[0])), re.sub(r"(?<=\d)\.(?=\d)", "point", word))
    word = "".join(character for character in word if unicodedata.category(character)[0] in "LMN")
    return _BRITISH.sub(lambda ending: _AMERICAN[ending[0]], word)


def _spelt(number: int) -> str:
    if number < 20:
        return _UNDER_TWENTY[number]
    if number < 100:
        return _TENS[number // 10] + (_spelt(number % 10) if number % 10 else "")
    if 1100 <= number < 2100 and number % 100 >= 10:  # a year
        return _spelt(number // 100) + _spelt(number % 100)
    size, name = next(unit for unit in ((10**6, "million"), (1000, "thousand"), (100, "hundred")) if number >= unit[0])
    return _spelt(number // size) + name + (_spelt(number % size) if number % size else "")
