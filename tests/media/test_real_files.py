"""The kinds of file that people really bring, each generated small."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

from avfeat.errors import VideoError
from tests.helpers import MIDPOINT, SAMPLES, SPAN, number_of, numbered, sample, scene, tone, write_video

LOSSLESS = {"qp": "0", "preset": "ultrafast"}


def middle_frame(path):
    return sample(path, MIDPOINT)[1][0, 0]


def still(path, picture, **options):
    return middle_frame(write_video(path, 0.2, draw=lambda n: picture, **{"options": LOSSLESS} | options))


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_flip_give_the_upright_picture(tmp_path, degrees, mirrored):
    # FFmpeg's rule: turn anticlockwise by `degrees`, then mirror.
    stored = np.rot90(scene()[:, ::-1] if mirrored else scene(), -degrees // 90)
    turned = still(tmp_path / "turned.mp4", stored, setup=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    assert np.abs(turned - still(tmp_path / "upright.mp4", scene())).mean() < 2


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_anamorphic_pixels_are_shown_in_display_aspect(tmp_path, suffix):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert (
        np.abs(
            still(tmp_path / f"a.{suffix}", scene(64, 64), setup=widen) - still(tmp_path / "b.mp4", scene(128, 64))
        ).mean()
        < 2
    )


@pytest.mark.parametrize("size", [(161, 121), (100, 66), (66, 100)])
def test_pixels_are_those_of_ffmpegs_bicubic_scaler_centre_cropped(tmp_path, size):
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    path = write_video(tmp_path / "a.webm", 0.04, draw=lambda n: noise, codec="libvpx-vp9")
    width, height = (side * 32 // min(size) for side in size)
    with av.open(str(path)) as container:
        whole = next(container.decode()).to_ndarray(width=width, height=height, format="rgb24", interpolation="BICUBIC")
    np.testing.assert_array_equal(middle_frame(path), whole[(height - 32) // 2 :, (width - 32) // 2 :][:32, :32])


def test_interlaced_matches_progressive(tmp_path):
    interlaced = still(
        tmp_path / "i.mp4", scene(192, 128), options={"crf": "5", "flags": "+ildct+ilme", "x264-params": "tff=1"}
    )
    assert np.abs(interlaced - still(tmp_path / "p.mp4", scene(192, 128))).mean() < 2


def test_joined_recordings_of_two_sizes_run_on(tmp_path):
    parts = [
        write_video(tmp_path / f"{n}.ts", 4, draw=lambda _, n=n: scene(96 * n, 64 * n), audio="mp2") for n in (1, 2)
    ]
    (joined := tmp_path / "joined.mts").write_bytes(b"".join(part.read_bytes() for part in parts))
    decoded, frames, sound = sample(joined, MIDPOINT, SAMPLES)
    assert decoded.seconds == pytest.approx(8, abs=0.1)
    assert np.abs(frames[0] - frames[3]).mean() < 3
    assert sound.std(1).min() > 0.18


@pytest.mark.parametrize(("matrix", "code"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("colour_range", [1, 2])
def test_colour_matrix_and_range_are_the_streams(tmp_path, matrix, code, colour_range):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = code, colour_range

    colour = np.full((48, 64, 3), (220, 40, 20), np.uint8)
    found = still(
        tmp_path / "a.mkv", colour, setup=tag, convert={"dst_colorspace": matrix, "dst_color_range": colour_range}
    )
    assert np.abs(found - colour[0, 0]).max() <= 3


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_close_to_the_same_scene_in_sdr(tmp_path, transfer):
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
    nits = 203 * (scene() / 255) ** 2.4 @ to_2020.T
    if transfer == 16:
        power = (nits / 10000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        light = nits / 1000 * (nits / 1000 @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
        signal = np.where(
            light <= 1 / 12,
            np.sqrt(3 * light),
            0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073,
        )

    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries, stream.codec_context.colorspace = (
            transfer,
            9,
            9,
        )

    convert = {"dst_colorspace": "BT2020", "dst_color_range": 1}
    hdr = still(
        tmp_path / "hdr.mp4", (signal * 65535).astype(np.uint16), pix_fmt="yuv420p10le", setup=tag, convert=convert
    )
    assert np.abs(hdr - still(tmp_path / "sdr.mp4", scene())).mean() < 4


FORMATS = [
    ("a.mp4", "libx264", "aac"),
    ("a.MP4", "libx265", "aac"),
    ("a.mov", "mpeg4", "pcm_s16le"),
    ("a.mkv", "libsvtav1", "flac"),
    ("a.webm", "libvpx", "libopus"),
    ("b.webm", "libvpx-vp9", "libopus"),
    ("a.avi", "mpeg4", "libmp3lame"),
    ("b.avi", "libx264", None),
    ("a.ts", "libx264", "aac"),
    ("a.mts", "mpeg2video", "ac3"),
    ("a.mpg", "mpeg1video", "mp2"),
    ("a.3gp", "h263", "aac"),
    ("a.gif", "gif", None),
    ("a.h264", "libx264", None),
    ("a.flv", "libx264", "aac"),
]


@pytest.mark.parametrize(("name", "codec", "audio"), FORMATS)
def test_every_format_gives_the_right_frames_and_sound(tmp_path, name, codec, audio):
    rate = 8000 if name.endswith("3gp") else 48000
    path = write_video(
        tmp_path / name,
        6,
        codec=codec,
        audio=audio,
        rate=rate,
        sound=[(0, tone(6, rate, (2.2, 3.8)))],
        draw=lambda n: numbered(n, (128, 96)),
        pix_fmt="rgb8" if codec == "gif" else "yuv420p",
    )
    decoded, frames, sound = sample(path, MIDPOINT, SAMPLES)
    assert decoded.seconds == pytest.approx(6, abs=0.1)
    assert decoded.has_audio == bool(audio)
    assert not decoded.damaged.any()
    assert [number_of(frame[0]) for frame in frames] == pytest.approx([24, 74, 124], abs=1 if audio else 0)
    assert (sound.std(1) > 0.05).tolist() == [False, bool(audio), False]


@pytest.mark.parametrize(
    ("video_start", "audio_start", "audio_seconds"), [(10, 10, 8), (1.5, 0, 8), (0, 3, 5), (0, 0, 5.5), (-0.6, -0.6, 8)]
)
@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_a_flash_and_a_beep_land_in_the_same_clip(tmp_path, suffix, video_start, audio_start, audio_seconds):
    shift = min(video_start, audio_start)
    zero = max(shift, 0) if suffix == "mp4" else shift  # An MP4's edit list hides what comes before 0.
    times = np.arange(video_start, shift + 8, 0.04)
    flash = lambda n: np.full((48, 64, 3), 255 * (4.9 <= times[n] - zero < 5.1), np.uint8)  # noqa: E731
    beep = tone(audio_seconds, during=(zero + 4.9 - audio_start, zero + 5.1 - audio_start))
    path = write_video(tmp_path / f"a.{suffix}", times=times, draw=flash, audio="aac", sound=[(audio_start, beep)])
    decoded, frames, sound = sample(path, MIDPOINT, SAMPLES)
    assert decoded.seconds == pytest.approx(shift + 8 - zero, abs=0.1)
    assert (frames.mean((1, 2, 3, 4)) > 200).tolist() == [False, False, True, False]
    assert np.flatnonzero(np.abs(sound.ravel()) > 0.1)[0] / 8000 == pytest.approx(4.9, abs=0.03)


def test_a_gap_in_the_sound_is_silence(tmp_path):
    path = write_video(tmp_path / "a.mkv", 6, audio="pcm_s16le", sound=[(0, tone(1.9)), (4.1, tone(1.9))])
    assert (sample(path, SAMPLES)[1].std(1) > 0.1).tolist() == [True, False, True]


def test_sound_is_the_mean_of_the_channels(tmp_path):
    channels = tone(2) * np.array([1, 0, 0.5, 1, -0.5, 1])[:, None]
    path = write_video(tmp_path / "a.mov", 2, audio="pcm_f32le", layout="5.1", sound=[(0, channels)])
    np.testing.assert_allclose(sample(path, SAMPLES)[1][0, 50:-50], 0.5 * tone(2, 8000)[0, 50:-50], atol=1e-3)


def test_a_silent_track_counts_as_audio(tmp_path):
    decoded, sound = sample(write_video(tmp_path / "a.mp4", 2, audio="aac", sound=[(0, np.zeros((1, 96000)))]), SAMPLES)
    assert decoded.has_audio
    assert not sound.any()


@pytest.mark.parametrize("fps", [Fraction(7, 4), 240])
def test_extreme_rates_are_sampled_by_time(tmp_path, fps):
    frames = sample(write_video(tmp_path / "a.mp4", 4, fps), SPAN)[1]
    assert [number_of(frame) for clip in frames for frame in clip] == [int(Fraction(i, 16) * fps) for i in range(64)]


def test_a_nominal_rate_and_a_false_duration_are_ignored(tmp_path):
    path = write_video(tmp_path / "a.mkv", fps=1000, times=np.arange(40) / 10)
    data = path.read_bytes()
    place = data.index(b"\x44\x89\x88") + 3  # Matroska's Duration
    path.write_bytes(data[:place] + np.array(143165e3, ">f8").tobytes() + data[place + 8 :])
    decoded, frames = sample(path, MIDPOINT)
    assert decoded.seconds == pytest.approx(4, abs=0.11)
    assert [number_of(frame[0]) for frame in frames] == [9, 29]


def test_a_single_frame_is_one_padded_clip(tmp_path):
    decoded, frames, sound = sample(write_video(tmp_path / "a.mp4", 0.04, draw=lambda n: numbered(5)), SPAN, SAMPLES)
    assert decoded.times.tolist() == [[0, 0.04]]
    assert [number_of(frame) for frame in frames[0]] == [5] * 32
    assert sound.shape == (1, 16000)


def test_the_default_streams_are_chosen_and_odd_tags_are_harmless(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as out:
        out.metadata["title"] = "XXXX"
        streams = [out.add_stream("libx264", 5, width=64, height=48) for _ in range(2)]
        streams[1].disposition = av.stream.Disposition.default
        for number in range(10):
            for stream, shown in zip(streams, (1, 2), strict=True):
                frame = av.VideoFrame.from_ndarray(numbered(shown), "rgb24")
                frame.pts = number
                out.mux(stream.encode(frame))
        out.mux([packet for stream in streams for packet in stream.encode()])
    path.write_bytes(path.read_bytes().replace(b"XXXX", b"\xe9\xff\xfe\xe9"))
    assert number_of(middle_frame(path)) == 2


def test_cover_art_is_not_the_picture(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as out:
        cover = out.add_stream("mjpeg", 5, width=640, height=480, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        film = out.add_stream("libx264", 5, width=64, height=48)
        out.mux(cover.encode(av.VideoFrame.from_ndarray(numbered(1, (640, 480)), "rgb24")))
        for _ in range(10):
            out.mux(film.encode(av.VideoFrame.from_ndarray(numbered(2), "rgb24")))
        out.mux(film.encode())
    assert number_of(middle_frame(path)) == 2


def noisy(number):
    picture = numbered(number, (128, 96)).copy()
    picture[:, :40] = np.random.default_rng(number).integers(256, size=(96, 40, 3))
    return picture


def test_a_damaged_spot_is_read_past_and_flagged(tmp_path):
    path = write_video(tmp_path / "a.mp4", 8, draw=noisy, options={"x264-params": "keyint=25:scenecut=0:bframes=0"})
    with av.open(str(path)) as container:
        packet = next(packet for packet in container.demux() if packet.pts * packet.time_base >= 4.2)
    with path.open("r+b") as file:
        file.seek(packet.pos + 5)
        file.write(np.random.default_rng(0).bytes(packet.size - 5))
    decoded, frames = sample(path, SPAN)
    assert decoded.damaged.tolist() == [False, False, True, False]
    assert number_of(frames[3, 0]) == 150


def test_a_stream_cut_at_both_ends_is_read_as_far_as_it_goes(tmp_path):
    path = write_video(tmp_path / "a.ts", 8, draw=noisy, options={"x264-params": "keyint=50:scenecut=0"})
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 8 // 188 * 188 : len(data) * 7 // 8])
    decoded, frames = sample(path, SPAN)
    assert number_of(frames[0, 0]) == 50
    assert 4.5 < decoded.seconds < 5.5


@pytest.mark.parametrize(
    ("name", "flags"), [("a.mp4", {"movflags": "faststart"}), ("b.mp4", {}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_download_cut_short_fails(tmp_path, name, flags):
    path = write_video(tmp_path / name, draw=noisy, container_options=flags)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(VideoError, match="cut short"):
        sample(path, MIDPOINT)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "just words\n" * 99,
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nreal.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile real.ts\n",
    ],
)
def test_text_and_playlists_named_as_videos_are_refused(tmp_path, text):
    write_video(tmp_path / "real.ts")
    (tmp_path / "a.mp4").write_text(text)
    with pytest.raises(VideoError, match="not a video" if text else "empty"):
        sample(tmp_path / "a.mp4", MIDPOINT)


@pytest.mark.parametrize(
    ("times", "clip_seconds", "limit"), [([0, 1, 200_000], 2, "48 hours"), ([0, 1, 30_000], 0.1, "200,000 clips")]
)
def test_limits_are_refused_before_the_work_is_done(tmp_path, times, clip_seconds, limit):
    with pytest.raises(VideoError, match=limit):
        sample(write_video(tmp_path / "a.mkv", times=times), SPAN, clip_seconds=clip_seconds)


def test_a_frame_past_the_size_limit_is_refused(tmp_path):
    (path := tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(999))
    with pytest.raises(VideoError, match="16000x16000"):
        sample(path, MIDPOINT)
