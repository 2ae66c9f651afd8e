"""Transcripts of synthesised speech, with the real Whisper; and the windows, with a stand-in for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avfeat
from avfeat.backbones import words as words_track
from avfeat.backbones.catalog import as_stored, backbone_card
from avfeat.backbones.weights import weights_folder
from avfeat.backbones.words.recogniser import Encoded, _join_pieces
from avfeat.backbones.words.voice import RATE, Span, speech_spans
from avfeat.backbones.words.windows import pack
from avfeat.media.chunks import Samples
from avfeat.store import Event, Spec
from avfeat.subtitles import join_words, sentences
from benchmarks.recordings import write_recording
from benchmarks.words import VOICES, speak
from tests.helpers import run, watched

SENTENCES = ["Thank you all for coming tonight.", "The train to the airport is late again."]
# ONNX Runtime reports from native code, where no audit hook sees it. So it may not even load unless told not to.
ONNX_GUARD = """
import os
def guard(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
        log("onnxruntime")
sys.addaudithook(guard)
"""


@pytest.fixture(scope="module")
def speech():
    return speak(SENTENCES, VOICES[0], weights_folder("test-voices"))


def music(seconds):
    times = np.arange(seconds * RATE) / RATE
    notes = 220 * 2 ** (np.random.default_rng(0).integers(12, size=4 * seconds) / 12)
    return sum(0.1 / n * np.sin(2 * np.pi * n * notes.repeat(RATE // 4) * times) for n in (1, 2, 3)).astype("f")


def test_sentences_keep_their_times_and_nothing_is_invented_or_sent(tmp_path, speech):
    samples, times = speech
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * RATE)
    write_recording(tmp_path / "talk.mkv", np.concatenate([music(5), samples, noise]))
    write_recording(tmp_path / "none.mkv", np.concatenate([music(5), np.zeros(RATE), noise]))
    avfeat.weights("words")
    environment = watched(tmp_path)
    with (tmp_path / "sitecustomize.py").open("a") as file:
        file.write(ONNX_GUARD)
    result = run("extract", *tmp_path.glob("*.mkv"), "-o", tmp_path / "s", "--features", "words", env=environment)
    assert result.returncode == 0, result.stderr
    assert set((tmp_path / "log").read_text().split()) == {"started", "onnxruntime"}
    store = avfeat.open_store(tmp_path / "s")
    words = store["talk.mkv"].tracks["words"]
    assert [join_words(sentence) for sentence in sentences(words)] == SENTENCES
    found = [(sentence[0].start - 5, sentence[-1].end - 5) for sentence in sentences(words)]
    np.testing.assert_allclose(found, times, atol=0.3)
    assert words.facts["language"] == "en"
    assert (list(store["none.mkv"].tracks["words"]), store["none.mkv"].tracks["words"].facts) == (
        [],
        {"language": None},
    )


def test_quiet_speech_is_heard(speech):
    samples, times = speech
    spans = speech_spans(samples * 0.005, offset=100)
    assert (spans[0].start, spans[-1].end) == pytest.approx((100 + times[0][0], 100 + times[-1][1]), abs=0.2)
    assert speech_spans(np.zeros(0, "f")) == speech_spans(music(1)[:10]) == []


def spans_from(pairs):
    edges = np.cumsum(pairs).reshape(-1, 2).round(2).tolist()
    return [Span(*pair) for pair in edges]


@given(st.lists(st.tuples(st.floats(0.16, 40), st.floats(0.1, 28)), min_size=1, max_size=12))
def test_windows_hold_all_speech_once(pairs):
    spans = spans_from(pairs)
    windows = pack(spans, Span(0, spans[-1].end))
    assert [span for window in windows for span in window.spans] == spans
    assert all(window.seconds <= 30 for window in windows)
    edges = [edge for window in windows for piece in window.pieces for edge in piece]
    assert edges == sorted(edges) and edges[0] >= 0 and edges[-1] <= spans[-1].end
    for window in windows:
        assert all(
            any(start <= span.start and span.end <= end for start, end in window.pieces) for span in window.spans
        )


def bursts(samples, offset=0.0):
    edges = np.flatnonzero(np.diff(samples != 0, prepend=False, append=False)).reshape(-1, 2)
    return [Span(offset + first / RATE, offset + stop / RATE) for first, stop in edges]


class BurstReader:
    """Each burst of sound is a word that names its level. Negative levels are French. It has Whisper's two faults."""

    def __init__(self, most_words=99):
        self.most_words = most_words

    def encode(self, sounds):
        found = [[(span, round(sound[round(span.start * RATE)])) for span in bursts(sound)] for sound in sounds]
        return [Encoded(each, 30, "en" if each[0][1] > 0 else "fr", 0.99) for each in found]

    def words(self, windows):
        def word(span, level, language):
            is_own = (level > 0) == (language == "en")
            return Event(*span, str(level)) if is_own else Event(*span, "translated", score=0.4)

        return [[word(*burst, each.language) for burst in each.states[: self.most_words]] for each in windows]


def transcribe_bursts(monkeypatch, spans, levels, reader):
    monkeypatch.setattr(words_track, "speech_spans", bursts)
    samples = np.zeros(round((spans[-1].end + 1) * RATE), "f")
    for (start, end), level in zip(spans, levels, strict=True):
        samples[round(start * RATE) : round(end * RATE)] = level
    builder = words_track.WordsBuilder(reader)
    for start in range(0, len(samples), 10 * RATE):
        builder.feed(Samples(start / RATE, RATE, samples[start : start + 10 * RATE]))
        assert sum(map(len, builder.waiting)) <= 190 * RATE
    return builder.finish(len(samples) / RATE)


@pytest.mark.parametrize("pauses", [(0.2, 0.5), (0.2, 3, 9), (40, 130, 0.5), (177.5, 58)])
def test_a_long_recording_loses_and_repeats_no_word(monkeypatch, pauses):
    random = np.random.default_rng(0)
    spans = spans_from([(pauses[number % len(pauses)], random.uniform(0.3, 2.9)) for number in range(300)])
    spans = [span for span in spans if span.end < 700]
    words = transcribe_bursts(monkeypatch, spans, range(1, len(spans) + 1), BurstReader())
    assert [word.text for word in words] == [str(number) for number in range(1, len(spans) + 1)]
    np.testing.assert_allclose(words.times, spans, atol=0.002)


def test_speech_that_is_translated_or_skipped_is_heard_again(monkeypatch):
    spans = spans_from([(3, 2), (3, 5), (3, 2)])
    words = transcribe_bursts(monkeypatch, spans, [1, -2, 3], BurstReader())
    assert (join_words(words), words.facts) == ("1 -2 3", {"language": "fr"})
    assert join_words(transcribe_bursts(monkeypatch, spans, [1, 2, 3], BurstReader(most_words=2))) == "1 2 3"


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (' "|Well|,| 3|.5| is| well|-known|."', ['"Well,', "3.5", "is", 'well-known."']),
        (" ¿|Dónde|?| Ici| ?", ["¿Dónde?", "Ici ?"]),
        ("今天|很好|。|我们", ["今天", "很好。", "我们"]),
        (" ♪| ...", []),
    ],
)
def test_punctuation_joins_its_word(pieces, expected):
    timed = [{"word": word, "start": n, "end": n + 1, "probability": 1} for n, word in enumerate(pieces.split("|"))]
    assert [word.text for word in _join_pieces(timed)] == expected


def test_another_whisper_makes_the_same_track_and_a_store_keeps_it():
    small = backbone_card("words:openai/whisper-small")
    assert (small.name, small.weights.hub) == ("words", "openai/whisper-small")
    assert as_stored(backbone_card("words"), Spec("words", "sound", 0, "", small.options, "2 s", "av")) == small
