"""The labels file behind the page."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeat import AvfeatError
from avfeat.datasets.labels import read_labels
from avfeat.review.marks import MarksFile
from avfeat.search.query import Mark

SOURCES = dict.fromkeys(["a.mp4", " a.mp4", "=день, 1;.mp4", '#"b".mp4'], "")


def opened(path):
    return MarksFile(path, SOURCES, lambda video: 2000.0)


def test_a_spreadsheets_file_keeps_its_rows_columns_and_style(tmp_path):
    path = tmp_path / "labels.csv"
    before = 'My labels\nNote;End;Video;Start\n"two\nlines";0:04;a.mp4;2\n# a comment\n\nmine;9;other.mp4;1,5\n'
    path.write_text(before.replace("\n", "\r\n"), "utf-16")
    marks = opened(path)
    marks.add(Mark("a.mp4", 10.125, 12, keep=False))
    assert path.read_text() == before.replace("Start", "Start;score") + ";12;a.mp4;10,125;0\n"
    marks.swap(*marks.read())
    assert opened(path).read() == [Mark("a.mp4", 10.125, 12, keep=False), Mark("a.mp4", 2, 4, keep=True)]
    marks.undo()
    marks.undo()
    assert path.read_text() == before


def test_a_kept_moment_scores_as_high_as_the_files_best(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("video,score\na.mp4,5")
    opened(path).add(Mark(" a.mp4", 1, 2, keep=True))
    assert path.read_text() == 'video,score,start,end\na.mp4,5\n" a.mp4","5","1","2"\n'
    assert opened(path).read()[0] == Mark("a.mp4", 0, 2000, keep=True)


def test_a_trim_or_a_new_verdict_keeps_the_rows_other_cells(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("video,start,end,score,query\na.mp4,5,8,2,snow\na.mp4,20,21,5,sun\n")
    opened(path).add(Mark("a.mp4", 5.5, 8, keep=True), replaces=Mark("a.mp4", 5, 8, keep=True))
    opened(path).add(Mark("a.mp4", 20, 21, keep=False))
    assert path.read_text() == "video,start,end,score,query\na.mp4,5.5,8,2,snow\na.mp4,20,21,0,sun\n"


def test_marks_do_not_pass_to_another_cards_file_of_the_same_name(tmp_path):
    def card(name, size):
        (tmp_path / name).write_bytes(bytes(size))
        return {"C0001.mp4": str(tmp_path / name)}

    def marked(sources, **options):
        return list(read_labels(path, sources, lambda video: np.array([[0, 9.0]]), **options).videos)

    path = tmp_path / "labels.csv"
    MarksFile(path, card("day1", 4290), lambda video: 9.0).add(Mark("C0001.mp4", 2, 6, keep=True))
    assert (marked(card("moved", 4290)), marked(card("day2", 4291), others_allowed=True)) == (["C0001.mp4"], [])
    with pytest.raises(AvfeatError, match="another size"):
        marked(card("day2", 4291))
    for as_saved in ('"4,290"', "4290.0", "4.29E+03", ""):
        path.write_text(f"video,start,end,bytes\nC0001.mp4,2,6,{as_saved}\n")
        assert marked(card("day1", 4290)) == ["C0001.mp4"]


def test_rows_added_from_outside_are_never_lost(tmp_path):
    path = tmp_path / "labels.csv"
    one, other = opened(path), opened(path)
    one.add(Mark("a.mp4", 0, 1, keep=True))
    other.add(Mark("a.mp4", 2, 3, keep=True))
    with pytest.raises(AvfeatError, match="changed outside"):
        one.undo()
    one.add(Mark("a.mp4", 4, 5, keep=True))
    assert [mark.start for mark in other.read()] == [0, 2, 4]


@pytest.mark.parametrize("text", ["video,topic\na.mp4,dogs\n", "my shopping list\n"])
def test_a_file_that_cannot_hold_marks_is_left_alone(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(AvfeatError, match=r"labels\.csv"):
        opened(tmp_path / "labels.csv").add(Mark("a.mp4", 0, 1, keep=True))
    assert (tmp_path / "labels.csv").read_text() == text


spans = st.tuples(st.sampled_from(list(SOURCES)), st.sampled_from([0, 1.125, 12.5, 1001.001]))


@given(st.lists(st.tuples(spans, st.booleans()), min_size=1), st.sampled_from(",;\t"))
def test_every_reader_of_labels_gets_the_last_verdict_on_each_span(tmp_path_factory, verdicts, delimiter):
    path = tmp_path_factory.mktemp("marks") / "labels.csv"
    path.write_text(delimiter.join(["video", "start", "end"]))
    for (video, start), keep in verdicts:
        opened(path).add(Mark(video, start, start + 1, keep))
    labels = read_labels(path, SOURCES, lambda video: np.array([[0, 2000.0]]))
    read = {(video, span.start): span.score > 0 for video, own in labels.videos.items() for span in own.spans}
    assert read == dict(verdicts) == {(mark.video, mark.start): mark.keep for mark in opened(path).read()}
