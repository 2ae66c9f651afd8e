import csv
import json

import av
import numpy as np
import pytest

import avfeat
from avfeat.highlights.scores import ScoredVideo
from avfeat.media.clock import Clock
from tests.helpers import SAMPLES, cli, number_of, numbered, sample, tone, write_video


def scored(name, scores, source=""):
    return ScoredVideo(name, Clock(2).times(2 * len(scores)).tolist(), scores, str(source))


def write_scores(path, sources):
    lines = [
        {"video": s.name, "times": scored("", scores).times, "scores": scores, "source": str(s)}
        for s, scores in sources.items()
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def frames_of(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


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
    source = write_video(tmp_path / '=HYPERLINK("x"),é.mp4', 6)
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
