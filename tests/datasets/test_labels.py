import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeat.datasets.labels import read_labels
from avfeat.datasets.targets import span_target
from avfeat.errors import AvfeatError
from avfeat.media.clock import Clock

VIDEOS = {video: f"/shoot/{video}" for video in ["a/café.mp4", "a/x.mp4", "b/x.mp4"]}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    dataset = read_labels(tmp_path / "labels.csv", VIDEOS, lambda video: Clock(2).times(70))
    return {
        video: {clip: round(value, 6) for clip, value in enumerate(row.target) if value}
        for video, row in dataset.videos.items()
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("video,start,end,score\na/café.mp4,61.5,64,4\nb/x.mp4,0,2,1\n", "utf-8"),
        ("video,start,end,score\r\na/café.mp4,61.5,64,4\r\nb/x.mp4,0,2,1", "utf-8-sig"),
        ("Video;Start;End;Score\ra\\café.mp4;61,5;64;4,0\rb\\x.mp4;0;2;1", "cp1252"),
        ("video\tstart\tend\tscore\nCAFE\u0301\t1:01.5\t0:01:04.000\t100%\nb/x\t0:00\t0:02\t25%\n", "utf-16"),
        (
            "My picks,,,\n\nscore, END ,start (s),video,note\n"
            '4,64,61.5,"D:\\shoot\\a\\café.mp4","good, very"\n,,,,\n1,2 s,0,./b/x.mp4\n',
            "utf-8",
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == {"a/café.mp4": {30: 0.25, 31: 1}, "b/x.mp4": {0: 0.25}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.mp4,0,2", "line 2: 'x.mp4' could be a/x.mp4, b/x.mp4"),
        ("y.mp4,0,2", "line 2: no such video: y.mp4"),
        ("b/x.mp4,90,92", "line 2: the span starts at 90 s"),
        ("b/x.mp4,4,2", "line 2: the span ends"),
        ("b/x.mp4,1,5,2,5", "line 2: more cells"),
        ("b/x.mp4,00:00:01:12,4", "line 2: the start '00:00:01:12' is not a time"),
        ('b/x.mp4,"1,200",4', "thousands or decimals"),
        ("b/x.mp4,nan,4", "not a time"),
        ("b/x.mp4,,4", "the start is empty"),
    ],
)
def test_ambiguous_lines_are_named(tmp_path, line, message):
    with pytest.raises(AvfeatError, match=message):
        read(tmp_path, f"video,start,end\n{line}\n")


def test_a_span_past_the_end_is_cut_and_reported_and_a_short_one_counts_in_full(tmp_path, capsys):
    assert read(tmp_path, "video,start,end\nb/x.mp4,67,99\na/x.mp4,3.9,4.3") == {
        "a/x.mp4": {2: 1},
        "b/x.mp4": {33: 0.5, 34: 1},
    }
    assert "line 2: the span runs to 99 s" in capsys.readouterr().err


def test_topics_and_thousands_as_people_type_them(tmp_path):
    (path := tmp_path / "l.csv").write_text("video;start;end;topic\na/x;1.200,0;1 202;dogs\nb/x;1,200.0;20:02;Dogs.")
    first, second = read_labels(path, VIDEOS, lambda video: Clock(2).times(1300)).videos.values()
    assert (first, first.topic, first.target[600]) == (second, "dogs", 1)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "labels.csv").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(AvfeatError, match="larger than"):
        read_labels(path, VIDEOS, Clock(2).times)


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(20, 60), st.integers(1, 4)), max_size=5))
def test_targets_are_the_covered_share_tenth_by_tenth(spans):
    tenths = np.zeros(140)
    for start, length, score in spans:
        tenths[start : start + length] = np.maximum(tenths[start : start + length], score / 4)
    found = span_target(Clock(2).times(14), np.reshape([(a / 10, (a + n) / 10, s / 4) for a, n, s in spans], (-1, 3)))
    np.testing.assert_allclose(found, tenths.reshape(7, 20).mean(1), atol=1e-9)


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(20, 60), st.integers(0, 2)), max_size=6))
def test_a_rejection_wins_only_where_it_is_the_shortest_span(spans):
    tenths = np.zeros(140)
    for tenth in range(140):
        here = [(length, -score) for start, length, score in spans if start <= tenth < start + length]
        if here and min(here)[1]:
            tenths[tenth] = max(-score for _, score in here) / 2
    found = span_target(Clock(2).times(14), np.reshape([(a / 10, (a + n) / 10, s / 2) for a, n, s in spans], (-1, 3)))
    np.testing.assert_allclose(found, tenths.reshape(7, 20).mean(1), atol=1e-8)


def test_rejected_whole_and_unmarked_are_told_apart_and_a_later_verdict_replaces_an_earlier(tmp_path):
    (path := tmp_path / "l.csv").write_text(
        "video,start,end,score\na/x.mp4,0,2,1\na/x.mp4,4,6,1\na/x.mp4,4,6,0\nb/x.mp4,,,1\nb/x.mp4,2,4,0\ncafé,,,\n",
        "utf-8",
    )
    none, spans, whole = read_labels(path, VIDEOS, lambda video: Clock(2).times(8)).videos.values()
    assert (spans.target, spans.marked, spans.whole) == ([1, 0, 0, 0], [1, 0, 1, 0], None)
    assert [(span.start, span.end, span.score) for span in spans.spans] == [(0, 2, 1), (4, 6, 0)]
    assert (whole.target, whole.marked, whole.whole) == ([1, 0, 1, 1], [1] * 4, 1)
    assert (none.target, none.marked, none.whole) == ([0] * 4, [1] * 4, 0)
    assert read(tmp_path, "video,score\na/x.mp4,2\nb/x.mp4,0") == {
        "a/x.mp4": dict.fromkeys(range(35), 1),
        "b/x.mp4": {},
    }


def test_many_long_spans_on_many_clips_cost_their_sum():
    """Clips times spans would be 2 x 10^10 steps."""
    spans = np.column_stack([np.arange(200_000.0), np.full(200_000, 200_000.0), np.linspace(0.5, 1, 200_000)])
    target = span_target(Clock(2).times(200_000), spans)
    np.testing.assert_allclose(target[:-1], spans[:-2, 2].reshape(-1, 2).mean(1), atol=1e-7)
