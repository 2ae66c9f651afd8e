import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeat.store import Event
from avfeat.subtitles import captions, join_words, mark_sentences, sentences, subtitle_text

CUES = [Event(0.5, 2.0004, "One\ntwo"), Event(3599.9996, 3661.25, "<b>R&D</b> --> {\\an8}\n\nmore")]


def test_files_by_hand():
    assert subtitle_text(CUES[:1], "srt") == "1\n00:00:00,500 --> 00:00:02,000\nOne\ntwo\n"
    assert subtitle_text(CUES[1:], "vtt") == (
        "WEBVTT\n\n01:00:00.000 --> 01:01:01.250\n&lt;b&gt;R&amp;D&lt;/b&gt; --&gt; {\\an8}\nmore\n"
    )
    assert (subtitle_text([], "srt"), subtitle_text([], "vtt"), captions([])) == ("", "WEBVTT\n", [])


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_ffmpeg_reads_the_same_times_and_no_markup(tmp_path, format):
    (path := tmp_path / f"a.{format}").write_text(subtitle_text(CUES, format), "utf-8")
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        assert [(packet.pts, packet.duration) for packet in packets] == [(500, 1500), (3600000, 61250)]
        assert b"<" not in bytes(packets[1]) and bytes(packets[1]).endswith(b"more")


def test_sentences_end_at_stops_and_long_pauses():
    spoken = ["Dr.", "Lee", "left.", "Did", "she?", "Yes,", 1, "at", 1, "3", "p.m.", "today", 2, "bye"]
    words, now = [], 0
    for item in spoken:
        if isinstance(item, str):
            words.append(Event(now, now + 0.3, item))
        now += 0.3 if isinstance(item, str) else item
    found = [join_words(sentence) for sentence in sentences(mark_sentences(words))]
    assert found == ["Dr. Lee left.", "Did she?", "Yes,", "at 3 p.m. today", "bye"]


@given(st.lists(st.tuples(st.text("abc,.", min_size=1, max_size=14), st.floats(0, 2), st.floats(0.05, 1)), max_size=90))
def test_captions_keep_every_word_and_fit_the_screen(spoken):
    words, now = [], 0
    for text, pause, seconds in spoken:
        words.append(Event(now + pause, now := now + pause + seconds, text))
    cues = captions(mark_sentences(words))
    assert " ".join(cue.text for cue in cues).split() == [word.text for word in words]
    assert all(0 < cue.end - cue.start <= 7 and cue.text.count("\n") < 2 for cue in cues)
    assert all(len(line) <= 42 for cue in cues for line in cue.text.splitlines())
    edges = [edge for cue in cues for edge in (cue.start, cue.end)]
    assert edges == sorted(edges)
