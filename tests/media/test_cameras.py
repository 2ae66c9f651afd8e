"""Cameras' and recorders' files: what the contract test does not show."""

from fractions import Fraction

import av
import numpy as np
import pytest

import avfeat
from avfeat.errors import AvfeatError, VideoError
from avfeat.media.footage import Footage
from avfeat.media.reader import Reader
from tests.helpers import MIDPOINT, SAMPLES, number_of, sample, scene, tone, write_video
from tests.media.awkward import INTERLACED, KINDS, beep, clip, silence, tagged, with_tracks


def heard(path, **options):
    with Reader(path, **options) as reader:
        events = reader.read(lambda start, end: False, [8000])
        return np.concatenate([event.samples for event in events if hasattr(event, "samples")])


def test_a_recorders_tracks_are_summed_and_one_can_be_chosen(tmp_path):
    first, second = tone(3, during=(0, 2), level=0.1), tone(3, during=(1, 3), level=0.2)
    path = with_tracks(tmp_path / "a.mkv", [first, second], audio="pcm_s16le")
    levels = lambda **options: (heard(path, **options).reshape(3, -1).std(1) * 2**0.5).tolist()  # noqa: E731
    assert levels() == pytest.approx([0.1, 0.3, 0.2], abs=0.005)
    assert levels(audio_track=2) == pytest.approx([0, 0.2, 0.2], abs=0.005)
    with pytest.raises(VideoError, match="no audio track 3, only 2"):
        heard(path, audio_track=3)


def test_a_microphone_on_the_channel_tagged_as_lfe_is_heard_in_a_reel(tmp_path):
    channels = beep() * (np.arange(6) == 3)[:, None]
    with Footage(clip(tmp_path / "a.mov", audio="pcm_s24le", layout="5.1", sound=[(0, channels)])) as footage:
        assert next(footage.sound(1.6, 4800, 48000)).max(axis=1).min() > 0.05


def test_surround_and_stereo_versions_are_not_summed(tmp_path):
    path = with_tracks(tmp_path / "a.mkv", [beep().repeat(2, 0), beep().repeat(6, 0)], audio="flac")
    assert np.abs(heard(path)).max() == pytest.approx(0.3, abs=0.04)


def test_a_pair_of_mono_tracks_with_one_reversed_does_not_cancel(tmp_path):
    path = with_tracks(tmp_path / "a.mkv", [beep(), -beep()], audio="flac")
    assert sample(path, SAMPLES)[1].max() == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize(
    ("name", "missed"),
    [("microphone-on-2.mkv", True), ("inverted.mkv", True), ("surround.mkv", False), ("languages.mkv", False)],
)
def test_sound_that_version_1_missed_is_recognised(tmp_path, name, missed):
    from avfeat.media.hearing import sound_was_missed

    next(kind for kind in KINDS if kind.name == name).write(tmp_path / name)
    assert sound_was_missed(tmp_path / name) == missed
    assert not sound_was_missed(with_tracks(tmp_path / "quiet.mkv", [silence(), silence()], audio="flac"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.wav", "pcm_s16le"), ("a.m4a", "aac")])
def test_a_file_with_only_sound(tmp_path, name, codec):
    with av.open(str(path := tmp_path / name), "w") as out:
        stream = out.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(beep().astype("f"), "fltp", "mono")
        frame.sample_rate, frame.pts = 48000, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(VideoError, match="has no picture"):
        sample(path, MIDPOINT)
    assert np.flatnonzero(heard(path, needs_picture=False) > 0.1)[0] / 8000 == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize("matrix", range(10, 15))
def test_matrices_that_ffmpeg_cannot_convert_are_read(tmp_path, matrix):
    convert = {"dst_colorspace": "BT2020", "dst_color_range": 1}
    setup = tagged(colorspace=matrix, color_primaries=9)
    path = write_video(tmp_path / "a.mkv", 0.2, draw=lambda n: scene(64, 64), setup=setup, convert=convert)
    assert np.abs(sample(path, MIDPOINT)[1][0, 0] - scene(32, 32)).mean() < 4


def test_ycgco_has_its_own_colours(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as out:
        stream = out.add_stream("libx264", 25, {"qp": "0"}, width=64, height=64, pix_fmt="yuv444p")
        tagged(colorspace=8, color_range=2)(stream)
        planes = np.empty((3, 64, 64), np.uint8)  # H.273: Y = (R + 2G + B) / 4, Cg = (2G - R - B) / 4, Co = (R - B) / 2
        planes[0], planes[1], planes[2] = 90, 128 - 30, 128 + 80
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        frame.colorspace, frame.color_range = 8, 2
        out.mux([*stream.encode(frame), *stream.encode()])
    assert sample(path, MIDPOINT)[1][0, 0].mean((0, 1)) == pytest.approx([200, 60, 40], abs=2)


def test_a_reel_is_deinterlaced(tmp_path):
    def fields(number):
        picture = np.zeros((96, 256, 3), np.uint8)
        for field in (0, 1):
            left = 8 * (2 * number + field)
            picture[1 - field :: 2, left : left + 40] = 255  # PyAV marks the lower field as the first.
        return picture

    write_video(tmp_path / "a.mts", 0.48, draw=fields, options=INTERLACED)
    (tmp_path / "cuts.csv").write_text("video,start,end\na.mts,0.12,0.4")
    with av.open(str(avfeat.reel(tmp_path / "cuts.csv", tmp_path / "reel.mp4").path)) as container:
        frames = np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)], int)
    assert np.abs(np.diff(frames[:, 8:-8], axis=1)).mean() < 1  # combed: 16
    assert [int(np.argmax(frame[48] > 128)) for frame in frames] == list(range(48, 160, 16))


def noisy(number):
    return np.random.default_rng(number).integers(256, size=(48, 64, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "audio"),
    [
        ("a.webm", "libvpx", "libopus"),
        ("a.mp4", "libx264", "aac"),
        ("a.avi", "mpeg4", None),
        ("a.mpg", "mpeg2video", "mp2"),
        ("a.ts", "libx264", "aac"),
    ],
)
def test_a_half_copied_file_with_its_size_reserved_fails(tmp_path, name, codec, audio):
    flags = {"movflags": "faststart"} if name == "a.mp4" else {}
    data = clip(path := tmp_path / name, codec, fps=25, audio=audio, draw=noisy, container_options=flags).read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(VideoError, match="cut short"):
        sample(path, MIDPOINT)


def test_a_whole_file_may_end_in_zeros(tmp_path):
    path = clip(tmp_path / "a.mov", audio="pcm_s16le", container_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert sample(path, MIDPOINT)[0].seconds == pytest.approx(3)


def test_a_hole_in_the_middle_of_a_webm_is_flagged(tmp_path):
    options = {"cluster_time_limit": "500"}
    data = bytearray(
        clip(tmp_path / "a.webm", "libvpx", 10, 8, None, draw=noisy, container_options=options).read_bytes()
    )
    start, end = len(data) * 35 // 100, len(data) * 65 // 100
    data[start:end] = bytes(end - start)
    (tmp_path / "a.webm").write_bytes(data)
    assert sample(tmp_path / "a.webm", MIDPOINT)[0].damaged.tolist() == [False, True, True, False]


def test_seeking_back_in_a_long_transport_stream_does_not_read_it_from_the_start(tmp_path, monkeypatch):
    with Footage(write_video(tmp_path / "a.ts", 30, Fraction(10), options={"g": "10"})) as footage:
        footage.still(29, 48)
        monkeypatch.delattr(type(footage.video.demuxer), "from_start")
        assert [number_of(footage.still(t, 48)) for t in (20.05, 7.55, 25.95)] == [200, 75, 259]


def test_nvdec_without_a_driver_blames_no_video(tmp_path):
    from avfeat.media.decoders import check_decoder

    with pytest.raises(AvfeatError, match="cannot open NVIDIA GPU 99") as raised:
        check_decoder("nvdec", 99)
    assert not isinstance(raised.value, VideoError)
