"""A reel's files, and its guards."""

import csv
import os
import signal
import subprocess
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import avfeat
from avfeat.highlights.media_facts import playable_rate
from avfeat.highlights.render import render_preview
from avfeat.media import synthetic
from tests.helpers import AVFEAT, SAMPLES, cli, number_of, numbered, sample, tone, write_video
from tests.highlights.films import film, frames_of, spans, write_scores


def test_cuts_are_exact_and_sound_is_in_step_across_mixed_sources(tmp_path):
    wide = lambda n: numbered(n, (160, 90))  # noqa: E731
    write_video(tmp_path / "a.mp4", 8, draw=wide, audio="aac", sound=[(0, tone(8, during=(4, 4.2)))])
    write_video(
        tmp_path / "turned.mov",
        4,
        50,
        draw=lambda n: np.rot90(numbered(n, (48, 96)), -1),
        setup=lambda s: s.set_display_rotation(90),
    )
    late = [(10, tone(4, 8000, (1.5, 1.7)).repeat(6, 0) / 2)]
    write_video(
        tmp_path / "late.mkv",
        fps=10,
        times=10 + np.arange(40) / 10,
        audio="pcm_s16le",
        sound=late,
        rate=8000,
        layout="5.1",
    )
    (tmp_path / "cuts.csv").write_text("video;start;end\na.mp4;3,4;0:05.4\nturned.mov;1;2\nlate.mkv;1;2\na.mp4;0;1\n")
    reel = tmp_path / "reel.mp4"
    assert cli("reel", tmp_path / "cuts.csv", "-o", reel).exit_code == 0
    frames = frames_of(reel)
    expected = [*range(85, 135), *range(50, 100, 2), *(10 + n * 10 // 25 for n in range(25)), *range(25)]
    assert [number_of(frame) for frame in frames] == expected
    assert frames[60].shape == (90, 160, 3)
    assert frames[60][:, :50].max() < 10  # bars beside the upright phone video
    decoded, sound = sample(reel, SAMPLES)
    loud = np.flatnonzero(np.abs(sound.ravel()) > 0.08) / 8000
    assert [loud[0], *loud[1:][np.diff(loud) > 0.1]] == pytest.approx([0.6, 3.5], abs=0.01)
    assert decoded.seconds == pytest.approx(5, abs=0.03)


def test_the_reel_keeps_colours_whatever_the_sources_matrix(tmp_path):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 6, 2

    red = np.full((48, 64, 3), (200, 40, 30), np.uint8)
    source = write_video(
        tmp_path / "a.mkv", 2, draw=lambda n: red, setup=tag, convert={"dst_colorspace": "ITU601", "dst_color_range": 2}
    )
    avfeat.reel([avfeat.Cut("a", str(source), 0, 1)], tmp_path / "reel.mp4")
    assert np.abs(frames_of(tmp_path / "reel.mp4")[0].mean((0, 1)) - red[0, 0]).max() < 7  # another matrix: 15


def test_names_stay_text_in_the_cut_list_and_it_renders_again(tmp_path):
    source = film(tmp_path / '=HYPERLINK("x"),é.mp4', (1, 6))
    first = avfeat.reel(
        write_scores(tmp_path / "s.jsonl", {source: [0, 1, 0]}), cuts := tmp_path / "cuts.csv", seconds=2
    )
    with cuts.open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][0] == f"'{source.name}"
    again = avfeat.reel(cuts, tmp_path / "reel.mp4")
    assert [c.video for c in again.cuts] == [source.name]
    assert (again.cuts[0].start, again.cuts[0].end) == pytest.approx((first.cuts[0].start, first.cuts[0].end))
    cuts.write_text(cuts.read_text().replace(f"{first.cuts[0].end:.4f}", "40"))
    with pytest.raises(avfeat.AvfeatError, match=r"ends at 40 s.*lasts 6\.0 s"):
        avfeat.reel(cuts, tmp_path / "reel.mp4")
    assert len(frames_of(tmp_path / "reel.mp4")) == 50


def test_footage_is_never_overwritten(tmp_path):
    used, unused = (write_video(tmp_path / name, 4) for name in ("a.mp4", "b.mp4"))
    scores, before = write_scores(tmp_path / "s.jsonl", {used: [1, 1], unused: [0, 0]}), unused.read_bytes()
    (tmp_path / "link.mp4").symlink_to(used)
    for target in (unused, tmp_path / "link.mp4"):
        assert "would replace an input" in cli("reel", scores, "-o", target, "--seconds", 2).stderr
    assert unused.read_bytes() == before


def test_a_reel_takes_the_shape_of_most_of_its_footage_and_the_larger_of_two_sizes(tmp_path):
    film(tmp_path / "large.mp4", (1, 2))
    film(tmp_path / "small.mp4", (2, 3), change=lambda pixels: pixels[::2, ::2])
    film(tmp_path / "narrow.mp4", (3, 4), change=lambda pixels: pixels[:, :96])
    (tmp_path / "cuts.csv").write_text("video,start,end\nnarrow.mp4,0,4\nsmall.mp4,0,3\nlarge.mp4,0,2\n")
    assert frames_of(avfeat.reel(tmp_path / "cuts.csv", tmp_path / "reel.mp4").path)[0].shape == (72, 128, 3)


@pytest.mark.parametrize(
    ("own", "usual"), [("25", 25), ("24000/1001", "24000/1001"), ("50/3", 30), ("25/2", 25), ("12", 24), ("120", 60)]
)
def test_a_reel_has_a_usual_frame_rate(own, usual):
    assert playable_rate(Fraction(own)) == Fraction(usual)


def test_each_writes_one_file_per_moment_at_its_own_size(tmp_path):
    wide, small = film(tmp_path / "my dog.mp4", (1, 6)), film(tmp_path / "b.mp4", (2, 4), change=lambda p: p[::2, ::2])
    scores = write_scores(tmp_path / "s.jsonl", {wide: [0, 0.7, 0], small: [0.9, 0]})
    reel = avfeat.reel(scores, tmp_path / "out", each=True, handles=0, order="score")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["01-b-0m00s.mp4", "02-my-dog-0m02s.mp4"]
    assert [np.shape(frames_of(path)) for path in reel.files] == [(50, 36, 64, 3), (50, 72, 128, 3)]
    assert cli("reel", scores, "--each", "-o", tmp_path / "x.mp4").exit_code == 2


@pytest.mark.parametrize("turned", [False, True])
def test_a_tall_reel_is_padded_or_cropped(tmp_path, turned):
    thirds = np.repeat(np.array([[[250, 0, 0], [0, 250, 0], [0, 0, 250]]], np.uint8), [40, 48, 40], 1).repeat(72, 0)
    setup = (lambda stream: stream.set_display_rotation(90)) if turned else None
    source = write_video(tmp_path / "a.mov", 0.2, draw=lambda n: np.rot90(thirds, -turned), setup=setup)
    cuts = [avfeat.Cut("a", str(source), 0, 0.2)]
    padded = frames_of(avfeat.reel(cuts, tmp_path / "pad.mp4", size="9:16").path)[0]
    cropped = frames_of(avfeat.reel(cuts, tmp_path / "crop.mp4", size="9:16", fit="crop").path)[0]
    assert padded.shape == cropped.shape == (128, 72, 3)
    assert (padded[:40].max() < 20, padded[64, [5, 36, 66]].argmax(1).tolist()) == (True, [0, 1, 2])
    assert (cropped.argmax(2) == 1).all()


def test_a_preview_is_small_and_starts_at_its_span(tmp_path):
    source = write_video(
        tmp_path / "a.mkv", 1, 50, draw=lambda n: numbered(n, (1280, 720)), options={"preset": "ultrafast"}
    )
    render_preview(avfeat.Cut("a", str(source), 0.4, 0.6), tmp_path / "p.mp4")
    assert [(number_of(frame), frame.shape[1]) for frame in frames_of(tmp_path / "p.mp4")] == [
        (number, 640) for number in range(20, 30, 2)
    ]
    data = (tmp_path / "p.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # so that it plays while it loads


def test_a_changed_or_missing_file_is_named(tmp_path):
    from avfeat.store.sources import fingerprint

    source = film(tmp_path / "a.mp4", (1, 8))
    file = fingerprint(source)
    recorded = {"size": file.size, "mtime_ns": file.mtime_ns, "sha256": file.sha256}
    scores = write_scores(tmp_path / "s.jsonl", {source: [0, 0.9, 0, 0]}, fingerprint=recorded)
    old_scores = write_scores(tmp_path / "old.jsonl", {source: [0.9, 0, 0, 0]})
    os.utime(source, (0, 0))  # as after a copy
    cuts = avfeat.reel(scores, tmp_path / "cuts.csv").path
    film(source, (2, 5))
    for given, message in ((scores, "a.mp4 has changed"), (cuts, "a.mp4 has changed"), (old_scores, "lasts 5.0 s")):
        with pytest.raises(avfeat.AvfeatError, match=message):
            avfeat.reel(given, tmp_path / "reel.edl")
    source.unlink()
    with pytest.raises(avfeat.AvfeatError, match=r"a\.mp4 is missing"):
        avfeat.reel(scores, tmp_path / "reel.mp4")


def test_one_missing_file_does_not_stop_the_reel(tmp_path):
    videos = {tmp_path / "gone.mp4": [0.9, 0.9], film(tmp_path / "a.mp4", (1, 4)): [0.8, 0]}
    result = cli("reel", write_scores(tmp_path / "s.jsonl", videos), "-o", tmp_path / "cuts.csv")
    assert (result.exit_code, "gone.mp4" in result.stderr, "Wrote 1 cut" in result.stdout) == (3, True, True)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="finds the reel's open file through /proc")
def test_a_killed_reel_leaves_nothing_behind(tmp_path):
    film(tmp_path / "a.mp4", (1, 2))
    (tmp_path / "cuts.csv").write_text("video,start,end\n" + "a.mp4,0,2\n" * 2000)
    (out := tmp_path / "out").mkdir()
    with subprocess.Popen([*AVFEAT, "reel", tmp_path / "cuts.csv", "-o", out / "reel.mp4"]) as process:
        descriptors = Path(f"/proc/{process.pid}/fd")
        while not any(str(out) in os.path.realpath(link) for link in descriptors.iterdir()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert list(out.iterdir()) == []


def test_a_reel_straight_from_a_folder_can_be_made_twice_into_that_folder(tmp_path):
    synthetic.write_video(tmp_path / "park.mp4", 1)
    for _ in range(2):
        reel = avfeat.reel(tmp_path, tmp_path / "best.mp4", prompt="a red ball", min_score=0.2, handles=0)
        assert spans(reel) == [("park.mp4", *synthetic.highlight_of(1))]
    (tmp_path / "labels.csv").write_text("video,start,end,score\npark.mp4,8,10,1\npark.mp4,10,12,0")
    marked = avfeat.reel(
        tmp_path, tmp_path / "cuts.csv", prompt="a red ball", labels=tmp_path / "labels.csv", handles=1
    )
    assert spans(marked) == [("park.mp4", pytest.approx(7, abs=0.1), 10)]
    assert avfeat.reel(tmp_path, tmp_path / "none.mp4", prompt="a submarine").path is None
    assert "would replace an input" in cli("reel", tmp_path, "-o", tmp_path / "park.mp4").stderr
