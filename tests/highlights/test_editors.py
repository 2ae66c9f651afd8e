"""Editors' formats, against timecodes worked out by hand."""

import json
from fractions import Fraction
from xml.etree import ElementTree

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avfeat
from tests.helpers import write_video
from tests.media.awkward import beep, with_tracks

NTSC = Fraction(30000, 1001)


def camera(path, fps=25, timecode=None, seconds=2.2, **options):
    setup = (lambda stream: stream.metadata.update(timecode=timecode)) if timecode else None
    return write_video(path, seconds, fps, setup=setup, **options)


def export(suffix, *cuts):
    folder = cuts[0][0].parent
    (folder / "cuts.csv").write_text(
        "video,start,end\n" + "".join(f'"{p.name}",{a},{b}\n' for p, a, b in cuts), "utf-8"
    )
    return avfeat.reel(folder / "cuts.csv", folder / f"reel.{suffix}").path.read_text("utf-8")


def events(edl):
    """Each event's mode, and its fields."""
    mode, found = None, []
    for line in edl.splitlines():
        if line.startswith("FCM: "):
            mode = line[5:]
        elif line[:1].isdigit():
            found.append([mode, *line.split()])
    return found


def otio_tracks(text):
    return json.loads(text)["tracks"]["children"]


def test_a_whole_edl(tmp_path):
    source = camera(tmp_path / "my dog.mov", NTSC, "01:00:00:00", audio="aac")
    assert export("edl", (source, 1, 2), (source, 0, 0.5)) == (
        "TITLE: reel at 29.97 fps\n"
        "FCM: NON-DROP FRAME\n"
        "\n"
        "001  MY_DOG   B     C        01:00:01:00 01:00:02:00 00:00:00:00 00:00:01:00\n"
        "* FROM CLIP NAME: my dog.mov\n"
        "\n"
        "002  MY_DOG   B     C        01:00:00:00 01:00:00:15 00:00:01:00 00:00:01:15\n"
        "* FROM CLIP NAME: my dog.mov\n"
    )


@pytest.mark.parametrize("step", [1, -1])
def test_each_source_keeps_its_own_labels(tmp_path, step):
    drop, pal = camera(tmp_path / "df.mov", NTSC, "10:00:00;00"), camera(tmp_path / "pal.mov", 25, "10:00:00:00")
    found = events(export("edl", *[(drop, 1, 2), (pal, 1, 2)][::step]))[::step]
    assert [(event[0], *event[5:7]) for event in found] == [
        ("DROP FRAME", "10:00:01;00", "10:00:02;00"),
        ("NON-DROP FRAME", "10:00:01:00", "10:00:02:00"),
    ]


def test_drop_frame_skips_labels_at_the_minute_and_is_kept_on_30_fps(tmp_path):
    source = camera(tmp_path / "phone.mov", 30, "00:00:59;00")
    assert events(export("edl", (source, 1, 2)))[0][5:7] == ["00:01:00;02", "00:01:01;02"]
    (clip,) = otio_tracks(export("otio", (source, 1, 2)))[0]["children"]
    assert clip["source_range"]["start_time"]["value"] == 1800


@given(st.integers(0, 30 * 3600), st.sampled_from([30, 60]))
def test_drop_frame_labels_match_counting_one_by_one(second, base):
    from avfeat.media.timecode import Timecode

    second %= 86400
    dropped = base // 15 * sum(minute % 10 != 0 for minute in range(1, second // 60 + 1))
    label = f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02};04"
    assert Timecode.parse(label, base).frames == second * base + 4 - dropped
    assert str(Timecode(second * base + 4 - dropped, base, drop=True)) == label


@pytest.mark.parametrize(
    ("name", "fps", "timecode", "start", "frame"),
    [
        ("p120.mov", 120, "10:00:00:100", 0, 4320100),
        ("p119.mov", Fraction(120000, 1001), "10:00:00:00", 0, 4320000),
        ("p120.mkv", 120, None, 1, 120),
    ],
)
def test_high_rates(tmp_path, name, fps, timecode, start, frame):
    source = camera(tmp_path / name, fps, timecode, seconds=1.5)
    (clip,) = otio_tracks(export("otio", (source, start, start + 0.25)))[0]["children"]
    used = clip["source_range"]
    assert (used["start_time"]["value"], used["start_time"]["rate"], used["duration"]["value"]) == (
        frame,
        float(fps),
        30,
    )


@pytest.mark.parametrize(("label", "expected"), [("10:00:00:20", "10:00:00:40"), ("00:00:00:20", "00:00:00:40")])
def test_a_timecode_track_at_half_the_pictures_rate(tmp_path, label, expected):
    inputs = camera(tmp_path / "50.mov", 50), camera(tmp_path / "25.mov", 25, label)
    with av.open(str(inputs[0])) as fast, av.open(str(inputs[1])) as slow, av.open(str(tmp_path / "a.mov"), "w") as out:
        streams = fast.streams.video[0], slow.streams.data[0]
        copies = [out.add_stream_from_template(stream) for stream in streams]
        for stream, copy in zip(streams, copies, strict=True):
            for packet in stream.container.demux(stream):
                if packet.size:
                    packet.stream = copy
                    out.mux(packet)
    assert events(export("edl", (tmp_path / "a.mov", 0, 1)))[0][5] == expected


def test_reel_names_are_distinct_and_readable(tmp_path):
    names = [
        "DJI_20260101_0001.MP4",
        "DJI_20260101_0002.MP4",
        "DJI_20260102_0001.MP4",
        "день.mp4",
        "ночь.mp4",
        "bl.mp4",
    ]
    edl = export("edl", *((camera(tmp_path / name, seconds=0.2), 0, 0.2) for name in names))
    assert [event[2] for event in events(edl)] == ["DJI_0001", "DJI_0002", "DJI_00_3", "CLIP", "CLIP_5", "BL_6"]
    assert [line[18:] for line in edl.splitlines() if line.startswith("* FROM CLIP NAME: ")] == names


def test_a_garbled_timecode_counts_as_none(tmp_path):
    source = camera(tmp_path / "a.mkv", timecode="XXXX")
    source.write_bytes(source.read_bytes().replace(b"XXXX", b"\xe9\xff\xfe\xe9"))
    assert events(export("edl", (source, 1, 2)))[0][5] == "00:00:01:00"


def test_every_audio_track_is_kept(tmp_path):
    three = with_tracks(tmp_path / "obs.mkv", [beep().repeat(2, 0), beep(), beep()], fps=25, audio="flac")
    cuts = (three, 1, 2), (camera(tmp_path / "mute <&>.mov", 50, "01:00:00:00"), 1, 1.4)
    assert [
        [item["OTIO_SCHEMA"][:3] for item in track["children"]] for track in otio_tracks(export("otio", *cuts))
    ] == [
        ["Cli", "Cli"],
        *[["Cli", "Gap"]] * 3,
    ]
    edl = export("edl", *cuts)
    assert [event[3] for event in events(edl)] == ["AA/V", "V"]
    assert edl.count("AUD  3    4") == 1
    sequence = ElementTree.fromstring(export("xml", *cuts)).find("sequence")
    pictures, sounds = (sequence.findall(f"media/{kind}/track/clipitem") for kind in ("video", "audio"))
    times = [[int(item.findtext(tag)) for tag in ("start", "end", "in", "out")] for item in pictures + sounds]
    assert times == [[0, 25, 25, 50], [25, 35, 25, 35], *[[0, 25, 25, 50]] * 4]
    assert [item.findtext("sourcetrack/trackindex") for item in sounds] == ["1", "2", "3", "4"]
    assert [count.text for count in pictures[0].findall("file/media/audio/channelcount")] == ["2", "1", "1"]
    assert [link.text for link in sounds[2].findall("link/linkclipref")] == [i.get("id") for i in pictures[:1] + sounds]
    file = pictures[1].find("file")
    assert (file.findtext("name"), file.findtext("timecode/frame")) == ("mute <&>.mov", "180000")
    assert file.findtext("pathurl").endswith("/mute%20%3C%26%3E.mov")


def test_other_programs_read_the_edl_and_the_xml(tmp_path):
    import opentimelineio as otio

    source = camera(
        tmp_path / "a.mov", 25, "01:00:00:00", audio="aac", layout="stereo", sound=[(0, beep().repeat(2, 0))]
    )
    for suffix, adapter, options in (("edl", "cmx_3600", {"rate": 25}), ("xml", "fcp_xml", {})):
        timeline = otio.adapters.read_from_string(export(suffix, (source, 1, 2), (source, 0, 0.4)), adapter, **options)
        assert len(timeline.audio_tracks()) == 2
        for track in timeline.tracks:
            spans = [(c.source_range.start_time.to_seconds(), c.duration().to_seconds()) for c in track.find_clips()]
            assert spans == [(3601, 1), (3600, 0.4)]


def test_a_long_list_opens_each_file_once(tmp_path, monkeypatch):
    sources, opened, real = [camera(tmp_path / f"{n}.mp4") for n in range(2)], [], av.open
    monkeypatch.setattr(av, "open", lambda *arguments, **options: opened.append(1) or real(*arguments, **options))
    assert len(events(export("edl", *((sources[n % 2], 0, 1) for n in range(200))))) == 200
    assert len(opened) < 20
