"""Which footage makes a reel, and where its cuts fall."""

from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import avfeat
from avfeat.errors import AvfeatError
from avfeat.highlights import choosing
from avfeat.highlights.cuts import Sources
from avfeat.highlights.cutting import Cutter, Reason
from avfeat.highlights.matches import Matches, without_doubtful
from avfeat.highlights.speech import Listener
from avfeat.store import Event
from tests.helpers import cli, tone, write_video
from tests.highlights.films import film, picture, spans, write_scores


def choose(folder, videos, **options):
    return avfeat.reel(write_scores(folder / "s.jsonl", videos), folder / "cuts.csv", **options)


def test_a_reel_stops_when_the_matches_run_out_unless_it_is_filled(tmp_path):
    scores = write_scores(tmp_path / "s.jsonl", {film(tmp_path / "a.mp4", (1, 12)): [0.1, 0.2, 0.9, 0.3, 0.1, 0]})
    result = cli("reel", scores, "--seconds", 9, "-o", tmp_path / "cuts.csv")
    assert ("The matches ran out" in result.stdout, "1 cut, 2.5 s" in result.stdout) == (True, True)
    assert avfeat.reel(scores, tmp_path / "cuts.csv", seconds=9, fill=True).seconds == pytest.approx(9, abs=0.05)


def test_no_match_writes_no_reel(tmp_path):
    scores = write_scores(tmp_path / "s.jsonl", {film(tmp_path / "a.mp4", (1, 4)): [0.1, 0.4]})
    result = cli("reel", scores, "-o", tmp_path / "reel.mp4")
    assert (result.exit_code, "no reel was written" in result.stdout) == (0, True)
    assert not (tmp_path / "reel.mp4").exists()


def test_a_labels_file_as_a_cut_list_leaves_out_its_rejections(tmp_path):
    film(tmp_path / "a.mp4", (1, 6))
    (tmp_path / "labels.csv").write_text("video,start,end,score\na.mp4,4,5,1\na.mp4,2,3,0\na.mp4,0,1,\n")
    assert spans(avfeat.reel(tmp_path / "labels.csv", tmp_path / "cuts.csv")) == [("a.mp4", 4, 5), ("a.mp4", 0, 1)]
    assert len(avfeat.reel(tmp_path / "cuts.csv", tmp_path / "again.csv").cuts) == 2


def test_cuts_snap_to_shots_and_leave_out_a_neighbour_that_was_not_scored(tmp_path):
    source = film(tmp_path / "a.mp4", (1, 2.2), (2, 3.2), (3, 4.4), (4, 4.2))
    assert spans(choose(tmp_path, {source: [0, 0.9, 0.9, 0, 0, 0, 0]})) == [("a.mp4", 2.2, 5.4)]
    assert spans(choose(tmp_path, {source: [0, 0, 0, 0, 0, 0.9, 0]}, handles=0.5)) == [("a.mp4", 9.8, 12.48)]


def test_blank_frames_and_title_cards_are_passed_over_unless_asked_for(tmp_path):
    source = film(tmp_path / "a.mp4", ("black", 4), ("title", 4.4), (1, 3), ("black", 2.6))
    reel = choose(tmp_path, {source: [0.9, 0.9, 0.9, 0.9, 0.6, 0.6, 0.9]})
    assert spans(reel) == [("a.mp4", 8.4, 11.4)]
    assert {each.reason for each in reel.passed_over} == {Reason.BLANK, Reason.TITLE}
    assert spans(choose(tmp_path, {source: ([0, 0, 0.9, 0.9, 0, 0, 0], "a title card")})) == [("a.mp4", 4, 8.4)]


LOGO = np.pad(np.full((8, 10, 3), 255, np.uint8), ((50, 14), (60, 58), (0, 0)))
COPIES = {
    "smaller and darker": lambda pixels: (pixels[::2, ::2] * 0.7).astype(np.uint8),
    "letterboxed": lambda pixels: np.pad(pixels, ((12, 12), (0, 0), (0, 0))),
    "with a logo": lambda pixels: np.maximum(pixels, LOGO),
    "cropped": lambda pixels: pixels[:, 16:-16],
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_shot_is_not_taken_twice_from_two_encodings(tmp_path, kind):
    first, other = film(tmp_path / "a.mp4", (1, 6)), film(tmp_path / "c.mp4", (2, 4))
    copy = film(tmp_path / "b.avi", (3, 1.2), (1, 4.8), change=COPIES[kind], codec="mpeg4", options={"b": "200k"})
    reel = choose(tmp_path, {first: [0, 0.9, 0], copy: [0, 0.8, 0.8], other: [0.7, 0]})
    assert [cut.video for cut in reel.cuts] == ["a.mp4", "c.mp4"]
    assert [each.reason for each in reel.passed_over] == [Reason.REPEAT]


def test_a_fixed_camera_still_gives_several_moments(tmp_path):
    def pitch(number):
        image = Image.fromarray(picture(1, 0))
        ImageDraw.Draw(image).circle((10 + number / 5, 20 + number / 15), 6, "white")
        return np.asarray(image)

    source = write_video(tmp_path / "a.mp4", 20, draw=pitch)
    assert len(choose(tmp_path, {source: [0, 0.9, 0, 0, 0, 0, 0, 0, 0.8, 0]}).cuts) == 2


def test_one_action_is_not_cut_in_two(tmp_path):
    source = film(tmp_path / "a.mp4", (1, 14))
    assert spans(choose(tmp_path, {source: [0, 0.9, 0.8, 0.3, 0.8, 0.9, 0]}, handles=0)) == [("a.mp4", 2, 12)]


def test_the_reel_is_spread_over_videos_and_prompts(tmp_path):
    strong = film(tmp_path / "a.mp4", (1, 4), (2, 4), (3, 4), (4, 4))
    weaker, weakest = film(tmp_path / "b.mp4", (5, 4)), film(tmp_path / "c.mp4", (6, 4))
    videos = {strong: ([0.95] * 8, "dogs"), weaker: ([0.9, 0.9], "dogs"), weakest: ([0.5, 0.5], "cats")}
    assert [cut.video for cut in choose(tmp_path, videos, seconds=12).cuts] == ["a.mp4", "b.mp4", "c.mp4"]
    assert [cut.query for cut in choose(tmp_path, videos, seconds=4).cuts] == ["dogs", "cats"]


SENTENCES = [(0.5, 1.9), (2.8, 6.9), (7.7, 9.5)]


@pytest.fixture
def talk(tmp_path, monkeypatch):
    """A film with three sentences of 0.35 s words, and recognisers that know them."""
    words = [
        Event(start, min(start + 0.35, end), text=f"w{start:.1f}", label="end" if start + 0.36 > end else "")
        for first, end in SENTENCES
        for start in np.arange(first, end - 0.01, 0.35).tolist()
    ]
    monkeypatch.setattr("avfeat.backbones.words.speech_spans", lambda samples, offset: SENTENCES)
    monkeypatch.setattr("avfeat.engines.words.transcribe", lambda samples, offset, cores: words)
    sound = sum(tone(12, during=span) for span in SENTENCES)
    return film(tmp_path / "talk.mp4", (1, 12), audio="aac", sound=[(0, sound)])


def test_sentences_are_kept_whole(tmp_path, talk):
    (cut,) = choose(tmp_path, {talk: [0, 0, 0.9, 0, 0, 0]}).cuts
    assert (2.2 <= cut.start <= 2.7, 7.1 <= cut.end <= 7.6) == (True, True)


def test_without_room_for_the_sentence_the_cut_still_falls_between_words(tmp_path, talk):
    (cut,) = choose(tmp_path, {talk: [0, 0, 0.9, 0, 0, 0]}, seconds=3).cuts
    for edge in (cut.start, cut.end):
        assert not 2.8 < edge < 6.9 or abs((edge - 2.8 + 0.175) % 0.35 - 0.175) < 0.025


@pytest.mark.parametrize(("phrase", "spoken_at"), [("w2.8", 2.8), ("w6.3", 6.3)])
def test_without_room_for_the_sentence_a_quotation_keeps_the_words_asked_for(tmp_path, talk, phrase, spoken_at):
    moment = {"start": 2.8, "end": 6.9, "score": 1, "text": "all of it", "query": f"said: {phrase}"}
    scores = write_scores(tmp_path / "s.jsonl", {talk: [0, 1, 1, 1, 0, 0]}, moments=[moment])
    (cut,) = avfeat.reel(scores, tmp_path / "cuts.csv", seconds=2).cuts
    assert cut.start <= spoken_at + 0.02 and spoken_at + 0.33 <= cut.end and phrase in cut.text.split()


def test_different_sounds_before_a_still_picture_are_no_repeats(tmp_path):
    def barks(*starts):
        return sum(tone(30, during=(start, start + 0.3)) for start in starts)

    sound = barks(2.2, 3.0, 4.5, 5.5) + barks(14.2, 15.0, 16.1, 17.0) + barks(26.2, 27.0, 28.5, 29.5)
    source = write_video(tmp_path / "a.mp4", 30, draw=lambda n: picture(1, 0), audio="aac", sound=[(0, sound)])
    scores = [0, 0.9, 0.9, 0, 0, 0, 0, 0.85, 0.85, 0, 0, 0, 0, 0.8, 0.8]
    reel = choose(tmp_path, {source: (scores, "sound: dog")})
    assert [round(cut.start) for cut in reel.cuts] == [2, 14]
    assert [each.reason for each in reel.passed_over] == [Reason.REPEAT]


def test_without_whisper_cuts_fall_in_pauses(tmp_path, talk, monkeypatch):
    def offline(samples, offset, cores):
        raise AvfeatError("Cannot download the weights.")

    monkeypatch.setattr("avfeat.engines.words.transcribe", offline)
    (cut,) = choose(tmp_path, {talk: [0, 0, 0.9, 0, 0, 0]}).cuts
    assert (1.9 < cut.start < 2.8, 6.9 < cut.end < 7.7) == (True, True)


def test_captions_are_on_the_reels_clock(tmp_path, talk):
    cuts = [avfeat.Cut("talk", str(talk), 7.6, 9.6), avfeat.Cut("talk", str(talk), 0, 2)]
    reel = avfeat.reel(cuts, tmp_path / "reel.mp4", captions=True)
    assert reel.files[1].read_text() == (
        "1\n00:00:00,100 --> 00:00:01,900\nw7.7 w8.1 w8.4 w8.8 w9.1 w9.5\n\n"
        "2\n00:00:02,500 --> 00:00:03,900\nw0.5 w0.8 w1.2 w1.5\n"
    )
    with av.open(str(reel.path)) as container:
        packets = [packet for packet in container.demux(container.streams.subtitles[0]) if packet.size > 2]
        assert [float(packet.pts * packet.time_base) for packet in packets] == [0.1, 2.5]
        assert packets[1].decode()[0].dialogue == b"w0.5 w0.8 w1.2 w1.5"
        assert len(container.streams.subtitles[0].codec_context.extradata) >= 30  # Players need the text's style.


@pytest.fixture(scope="module")
def montage(tmp_path_factory):
    lengths = [3.2, 0.2, 1.4, 4.4, 0.8, 2.4, 3.6]
    return film(tmp_path_factory.mktemp("montage") / "a.mp4", *enumerate(lengths)), np.cumsum(lengths)[:-1]


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from([0.1, 0.6, 0.9]), min_size=8, max_size=8),
    st.sampled_from([3, 7.5, 12, 30]),
    st.sampled_from([1, 2, 3]),
    st.sampled_from([0, 0.25, 1]),
)
def test_the_rules_hold_for_any_scores(montage, scores, seconds, shortest, handles):
    source, boundaries = montage
    options = {"seconds": seconds, "shortest": shortest, "handles": handles}
    reel = choose(source.parent, {source: scores}, **options)
    assert reel.seconds <= seconds + 1e-3
    assert bool(reel.cuts) == (max(scores) > 0.5)
    assert all(one.end < other.start for one, other in pairwise(reel.cuts))
    for cut in reel.cuts:
        assert cut.seconds >= shortest - 1e-3
        inside = boundaries[(boundaries > cut.start + 0.01) & (boundaries < cut.end - 0.01)]
        assert min([1, *(inside - cut.start), *(cut.end - inside)]) >= 0.4  # ten frames


@pytest.mark.parametrize("seconds", [7.5, 30])
def test_a_filled_reel_is_as_long_as_asked_or_as_the_footage(montage, seconds):
    reel = choose(montage[0].parent, {montage[0]: [0.9, 0, 0, 0.1, 0, 0, 0.2, 0]}, seconds=seconds, fill=True)
    assert reel.seconds == pytest.approx(min(seconds, 16), abs=0.06)


def test_scores_from_0_1_0_name_no_moments_and_still_give_a_reel(tmp_path):
    source = film(tmp_path / "a.mp4", (1, 10))
    scores = write_scores(tmp_path / "s.jsonl", {source: [0.2, 0.21, 0.29, 0.3, 0.2]}, moments=None)
    assert spans(avfeat.reel(scores, tmp_path / "cuts.csv", handles=0)) == [("a.mp4", 4, 8)]


def test_unchanging_footage_is_not_searched_for_ever(tmp_path, monkeypatch):
    source = write_video(tmp_path / "a.mp4", 4000, 1, draw=lambda n: picture(1, 0), options={"g": "5"})
    tries, real = [], choosing.Chooser._try
    monkeypatch.setattr(choosing.Chooser, "_try", lambda *arguments: tries.append(1) or real(*arguments))
    assert len(choose(tmp_path, {source: [0.9, 0.1] * 1000}).cuts) == 1
    assert len(tries) < 150


def test_a_runs_weak_moments_are_no_matches(tmp_path):
    ranked = [{"start": a, "end": b, "score": s, "query": "run: r"} for a, b, s in ((2, 4, 0.4), (4, 8, 0.1))]
    scores = write_scores(tmp_path / "s.jsonl", {film(tmp_path / "a.mp4", (1, 8)): [0, 0.4, 0.1, 0]}, moments=ranked)
    assert spans(avfeat.reel(scores, tmp_path / "cuts.csv", handles=0)) == [("a.mp4", 2, 4)]


def test_each_quotation_is_its_own_moment_even_over_one_slide(tmp_path):
    said = [(2, 2.5, "Yes."), (12, 14.5, "Yes, we can.")]
    moments = [{"start": a, "end": b, "score": 1, "text": text, "query": "said: yes"} for a, b, text in said]
    scores = write_scores(tmp_path / "s.jsonl", {film(tmp_path / "a.mp4", ("title", 16)): [0] * 8}, moments=moments)
    cuts = avfeat.reel(scores, tmp_path / "cuts.csv").cuts
    assert [(cut.start <= a, b <= cut.end) for cut, (a, b, _) in zip(cuts, said, strict=True)] == [(True, True)] * 2


@pytest.mark.parametrize("first_frame", [0, 5])
def test_a_sound_is_cut_even_where_the_picture_has_ended_or_not_begun(tmp_path, first_frame):
    times = first_frame + np.arange(25) / 25
    source = write_video(
        tmp_path / "a.mkv", times=times, draw=lambda n: picture(1, n), audio="flac", sound=[(0, tone(6))]
    )
    reel = choose(tmp_path, {source: ([0, 0.9, 0], "sound: a tone")}, handles=0)
    assert spans(reel) == [("a.mkv", pytest.approx(2, abs=0.2), pytest.approx(4, abs=0.2))]


def matches_of(source, scores, query="dogs", vectors=None):
    times = 2.0 * (np.arange(len(scores))[:, None] + [0, 1])
    video = Matches(source.name, str(source), None, times, np.array(scores), [], vectors=vectors)
    return video.with_runs(video.scores >= 0.5, query)


def test_a_prompt_keeps_its_sure_matches_or_else_its_likely_ones(tmp_path):
    # Over a --min-score of 0.5, likely begins at 0.61 and sure at 0.68, or at 0.85 of the best that was not marked.
    scores = {"dogs": [0.75, 0, 0.66, 0, 0.7], "cats": [0.65, 0, 0.55], "owls": [0.6], "bats": [1, 0, 0.9, 0, 0.72]}
    kept, doubtful = without_doubtful([matches_of(tmp_path / name, own, name) for name, own in scores.items()], 0.5)
    assert [[moment.score for moment in video.moments] for video in kept] == [[0.75, 0.7], [0.65], [], [1, 0.9]]
    assert [cut.score for cut in doubtful] == [0.72, 0.66, 0.6, 0.55]


def test_a_cut_keeps_clear_of_a_title_that_only_the_features_show(tmp_path):
    """The frames at 1 s and 7 s show a title over the picture, which may last until 3 s and begin after 5 s."""
    video = matches_of(film(tmp_path / "a.mp4", (1, 8)), [0, 0.9, 0.9, 0])
    with Sources() as sources:
        chooser = choosing.Chooser(Cutter(sources, Listener(sources), 0), sources, seconds=30, shortest=1)
        chooser.choose([replace(video, titles=np.array([True, False, False, True]))])
    assert [(take.cut.start, take.cut.end) for take in chooser.takes] == [pytest.approx((3, 5), abs=0.05)]


def test_repeats_that_the_features_show_are_hardly_decoded(tmp_path, monkeypatch):
    source = film(tmp_path / "a.mp4", *[(1, 4), (2, 8)] * 9, (3, 4))
    shots = [1, 1, 2, 2, 2, 2] * 9 + [3, 3]
    video = matches_of(source, [{1: 0.9, 2: 0, 3: 0.8}[shot] for shot in shots], vectors=np.eye(4)[shots])
    glanced, glance = [], Cutter.glance
    monkeypatch.setattr(Cutter, "glance", lambda *given: glanced.append(given) or glance(*given))
    with Sources() as sources:
        chooser = choosing.Chooser(Cutter(sources, Listener(sources), 0), sources, seconds=30, shortest=2)
        chooser.choose([video])
    assert [(take.cut.start, round(take.cut.end, 2)) for take in chooser.takes] == [(0, 4), (108, 112)]
    assert (len(glanced), len(chooser.passed_over)) == (2 + 4, 8)
