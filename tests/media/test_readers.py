"""The contract that every decoder meets, and the exactness of skipping."""

from importlib.util import find_spec

import av
import numpy as np
import pytest

from avfeat.cards import Resize
from avfeat.errors import VideoError
from avfeat.media.footage import Footage
from avfeat.media.reader import Picture, Reader
from tests.helpers import MIDPOINT, SAMPLES, SPAN, number_of, numbered, sample, write_video

needs_decord = pytest.mark.skipif(not find_spec("decord"), reason="decord has no wheel for this machine")
DECODERS = ["av", pytest.param("decord", marks=needs_decord), pytest.param("nvdec", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx-vp9")])
def test_contract(tmp_path, decoder, name, codec):
    path = write_video(tmp_path / name, 5, codec=codec, audio="libopus", draw=lambda n: numbered(n, (256, 192)))
    decoded, middles, spans, sound = sample(path, MIDPOINT, SPAN, SAMPLES, decoder=decoder)
    np.testing.assert_allclose(decoded.times, [[0, 2], [2, 4], [4, 5]], atol=0.03)
    assert [number_of(frame[0]) for frame in middles] == [24, 74, 112]
    assert [number_of(frame) for frame in spans[1, 1:4]] == [51, 53, 54]
    assert sound[:2].std(1) == pytest.approx(0.3 / 2**0.5, abs=0.02)


@needs_decord
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.ts", {}), ("a.mp4", {"setup": lambda s: s.set_display_rotation(90)}), ("a.mkv", {"codec": "libsvtav1"})],
)
def test_decord_refuses_what_it_cannot_read_right(tmp_path, name, options):
    with pytest.raises(VideoError, match="--decoder av"):
        sample(
            write_video(tmp_path / name, 1, draw=lambda n: numbered(n, (128, 96)), **options),
            MIDPOINT,
            decoder="decord",
        )


def moving(number):
    texture = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    return np.roll(texture, (number, 2 * number), (0, 1))


@pytest.mark.parametrize(
    ("name", "codec", "options", "saves"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=20:scenecut=0:b-adapt=0"}, True),
        ("open.mp4", "libx264", {"x264-params": "keyint=20:scenecut=0:b-adapt=0:open-gop=1"}, True),
        ("refresh.mkv", "libx264", {"x264-params": "keyint=20:intra-refresh=1:bframes=0"}, False),
        ("a.ts", "libx264", {"x264-params": "keyint=20:scenecut=0"}, True),
        ("open.mkv", "libx265", {"x265-params": "log-level=none:keyint=20"}, True),
        ("closed.mp4", "libx265", {"x265-params": "log-level=none:keyint=20:open-gop=0"}, True),
        ("layers.mp4", "libx265", {"x265-params": "log-level=none:keyint=32:temporal-layers=3"}, False),
        ("a.webm", "libvpx-vp9", {"g": "20"}, True),
        ("b.webm", "libvpx", {"g": "20", "auto-alt-ref": "1", "lag-in-frames": "10"}, True),
        ("av1.mkv", "libsvtav1", {"g": "20"}, True),
    ],
)
def test_skipping_leaves_wanted_frames_bit_for_bit(tmp_path, name, codec, options, saves):
    path = write_video(tmp_path / name, 6, codec=codec, options=options, draw=moving)

    def read(wanted):
        with Reader(path) as reader:
            frames = {
                round(e.seconds * 25): e.pixels(Resize(96, 96))
                for e in reader.read(wanted, [])
                if isinstance(e, Picture)
            }
            assert (reader.seconds, reader.damage) == (pytest.approx(6), [])
            return frames

    whole = read(lambda start, end: True)
    assert len(whole) == 150
    for seed in range(4):
        chosen = np.random.default_rng(seed).choice(150, 2 + 3 * seed, replace=False)
        times = (chosen + 0.5) / 25
        some = read(lambda start, end, times=times: ((start <= times) & (times < end)).any())
        assert all(np.array_equal(some[number], whole[number]) for number in chosen)
        assert len(some) < 135 or not saves


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.mkv", "libx265"), ("a.avi", "libx264"), ("b.ts", "mpeg2video")],
)
def test_seeking_finds_the_frame_that_reading_through_does(tmp_path, name, codec):
    quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    path = write_video(tmp_path / name, 6, codec=codec, options={"g": "30", "bf": "2"} | quiet)
    with Footage(path) as footage:
        wanted = [140, 0, 59, 60, 29, 97]
        assert [number_of(footage.still(n / 25, 48, 48)) for n in wanted] == wanted


def test_frames_are_scaled_only_when_used(tmp_path, monkeypatch):
    calls, real = [], av.video.reformatter.VideoReformatter

    class Counting:
        def reformat(self, *arguments, **options):
            calls.append(1)
            return real().reformat(*arguments, **options)

    path = write_video(tmp_path / "a.mp4", 6)
    monkeypatch.setattr("avfeat.media.picture.VideoReformatter", Counting)
    sample(path, MIDPOINT, MIDPOINT)
    assert len(calls) == 3
