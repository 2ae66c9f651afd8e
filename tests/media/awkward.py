"""Every kind of awkward file, generated small. Each frame shows its own number, and a beep sounds from 1.5 s."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import av
import numpy as np

from tests.helpers import numbered, tone, write_video

SECONDS, BEEP, SIZE = 3, (1.5, 1.9), (192, 144)
X264 = {"g": "7", "bf": "2", "preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0"}
OPTIONS = {
    "libx264": X264,
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:keyint=7:bframes=2:pools=none"},
    "libvpx-vp9": {"g": "7", "deadline": "realtime", "cpu-used": "8"},
    "libvpx": {"g": "7", "deadline": "realtime"},
    "libsvtav1": {"g": "7", "preset": "12"},
    "mpeg4": {"g": "7", "bf": "2", "b": "2M"},
    "mpeg2video": {"g": "7", "bf": "2", "b": "2M"},
}
UNEVEN = [0, 0.03, 0.4, 0.45, 0.5, 1.2, 1.21, 1.22, 2.0, 2.1, 2.6, 2.9]


@dataclass(frozen=True)
class Kind:
    name: str
    write: Callable  # takes the path
    fps: Fraction | None = Fraction(10)  # None if the frames come at `times`
    times: list | None = None
    delay: float = 0.0  # of the first frame, after the sound's start
    has_audio: bool = True
    aspects: tuple = (4 / 3, 4 / 3)  # as displayed, at the start and at the end

    def frame_at(self, seconds):
        if self.times:
            return int(np.searchsorted(self.times, seconds, "right")) - 1
        return int((seconds - self.delay) * self.fps)


def beep(rate=48000):
    return tone(SECONDS, rate, BEEP)


def clip(path, codec="libx264", fps=10, seconds=SECONDS, audio="aac", rate=48000, **options):
    defaults = {"draw": partial(numbered, size=SIZE), "options": OPTIONS.get(codec), "sound": [(0, beep(rate))]}
    return write_video(path, seconds, fps, codec=codec, audio=audio, rate=rate, **defaults | options)


def with_tracks(path, tracks, codec="libx264", audio="aac", fps=10, describe=lambda streams: None):
    """One audio stream for each (channels, n) array of `tracks`."""
    with av.open(str(path), "w") as out:
        video = out.add_stream(codec, fps, OPTIONS.get(codec), width=SIZE[0], height=SIZE[1])
        layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[len(samples)] for samples in tracks]
        streams = [out.add_stream(audio, 48000, layout=layout) for layout in layouts]
        describe(streams)
        packets = []
        for number in range(SECONDS * fps):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(numbered(number, SIZE)), "rgb24")
            frame.pts = number
            packets += video.encode(frame)
            for stream, samples, layout in zip(streams, tracks, layouts, strict=True):
                first = number * 48000 // fps
                part = np.ascontiguousarray(samples[:, first : first + 48000 // fps], "f")
                sound = av.AudioFrame.from_ndarray(part, "fltp", layout)
                sound.sample_rate, sound.pts, sound.time_base = 48000, first, Fraction(1, 48000)
                packets += stream.encode(sound)
        out.mux(packets + [packet for stream in (video, *streams) for packet in stream.encode()])
    return path


def silence():
    return np.zeros_like(beep())


def other_language(streams):
    streams[0].metadata["language"], streams[1].metadata["language"] = "fra", "eng"
    streams[1].disposition = av.stream.Disposition.default


def commentary(streams):
    streams[0].disposition, streams[1].disposition = av.stream.Disposition.default, av.stream.Disposition.comment


def tagged(**fields):
    def setup(stream):
        for name, value in fields.items():
            setattr(stream.codec_context, name, value)

    return setup


def clean_aperture(path):
    """A 4:3 frame whose container shows only the middle 2:1. FFmpeg cannot write that box, so it is inserted."""
    bordered = lambda n: np.pad(numbered(n, (192, 96)), ((24, 24), (0, 0), (0, 0)), constant_values=200)  # noqa: E731
    data = bytearray(clip(path, draw=bordered).read_bytes())
    moov = data.rfind(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        size_at = data.find(name, moov) - 4
        struct.pack_into(">I", data, size_at, struct.unpack_from(">I", data, size_at)[0] + 40)
    place = data.find(b"avcC", moov) - 4
    data[place:place] = struct.pack(">I4s8i", 40, b"clap", 192, 1, 96, 1, 0, 1, 0, 1)
    path.write_bytes(data)


def joined(path, second_size=SIZE, second_aspect=1):
    """Two recordings, one after the other, each with timestamps from the same start."""
    options = {"codec": "mpeg2video", "fps": 25, "audio": None}
    first = clip(path, seconds=1.2, **options).read_bytes()
    aspect = tagged(sample_aspect_ratio=Fraction(second_aspect))
    clip(path, seconds=1.8, draw=lambda n: numbered(30 + n, second_size), setup=aspect, **options)
    path.write_bytes(first + path.read_bytes())


def false_keyframes(path):
    """As Xvid writes them: the index calls packets keyframes that are not."""
    data = bytearray(
        clip(path, "mpeg4", audio=None, options={"g": "20", "b": "2M", "sc_threshold": "1e9"}).read_bytes()
    )
    for entry in range(data.rfind(b"idx1") + 8, len(data), 16):
        data[entry + 4] |= 0x10
    path.write_bytes(data)


def no_keyframe_table(path):
    """As some phones write them, so that every frame passes for a keyframe."""
    options = {"g": "20", "b": "2M", "sc_threshold": "1e9"}
    clip(path, "h263", rate=8000, draw=partial(numbered, size=(128, 96)), options=options)
    path.write_bytes(path.read_bytes().replace(b"stss", b"free"))


def turned(n):
    return np.rot90(numbered(n, SIZE), -1)


INTERLACED = X264 | {"flags": "+ildct+ilme", "x264-params": "tff=1:scenecut=0"}
KINDS = [
    Kind("plain.mp4", clip),
    Kind("open-gop.mkv", partial(clip, codec="libx265", audio="flac")),
    Kind("vp9.webm", partial(clip, codec="libvpx-vp9", audio="libopus")),
    Kind("av1.mp4", partial(clip, codec="libsvtav1")),
    Kind("broadcast.ts", clip),
    Kind("disc.mpg", partial(clip, codec="mpeg2video", fps=25, audio="mp2"), Fraction(25)),
    Kind("b-frames.avi", partial(clip, codec="mpeg4", audio="pcm_s16le")),
    Kind("h264.avi", partial(clip, audio=None), has_audio=False),
    Kind("xvid.avi", false_keyframes, has_audio=False),
    Kind("ntsc.mov", partial(clip, fps=Fraction(30000, 1001), audio="pcm_s16le"), Fraction(30000, 1001)),
    Kind("120fps.mkv", partial(clip, fps=120, audio="pcm_s16le"), Fraction(120)),
    Kind("uneven.mkv", partial(clip, times=UNEVEN, audio="pcm_s16le"), None, UNEVEN),
    Kind("starts-at-10s.mkv", partial(clip, times=10 + np.arange(30) / 10, audio="flac", sound=[(10, beep())])),
    Kind("picture-late.mp4", partial(clip, times=0.5 + np.arange(25) / 10), delay=0.5),
    Kind("sound-late.mkv", partial(clip, audio="flac", sound=[(1, beep()[:, 48000:])])),
    Kind("rotated.mov", partial(clip, draw=turned, setup=lambda s: s.set_display_rotation(90))),
    Kind("anamorphic.mkv", partial(clip, setup=tagged(sample_aspect_ratio=Fraction(4, 3))), aspects=(16 / 9, 16 / 9)),
    Kind("clean-aperture.mov", clean_aperture, aspects=(2, 2)),
    Kind("interlaced.mts", partial(clip, options=INTERLACED, audio="ac3")),
    Kind("size-changes.ts", partial(joined, second_size=(256, 192)), Fraction(25), has_audio=False),
    Kind(
        "aspect-changes.ts",
        partial(joined, second_aspect=Fraction(4, 3)),
        Fraction(25),
        has_audio=False,
        aspects=(4 / 3, 16 / 9),
    ),
    Kind("ictcp.mkv", partial(clip, audio="flac", setup=tagged(colorspace=14))),
    Kind("phone.3gp", no_keyframe_table, aspects=(16 / 11, 16 / 11)),
    Kind("surround.mkv", partial(clip, audio="flac", layout="5.1", sound=[(0, beep().repeat(6, 0))])),
    Kind("inverted.mkv", partial(clip, audio="flac", layout="stereo", sound=[(0, beep() * [[1], [-1]])])),
    Kind("microphone-on-2.mkv", lambda path: with_tracks(path, [silence().repeat(2, 0), beep()], audio="flac")),
    Kind(
        "mono-tracks.mxf",
        lambda path: with_tracks(path, [silence(), silence(), beep(), silence()], "mpeg2video", "pcm_s16le", 25),
        Fraction(25),
    ),
    Kind("two-tracks.ts", lambda path: with_tracks(path, [beep(), silence()], audio="ac3")),
    Kind("languages.mkv", lambda path: with_tracks(path, [tone(3), beep()], audio="flac", describe=other_language)),
    Kind("commentary.mkv", lambda path: with_tracks(path, [beep(), tone(3)], audio="flac", describe=commentary)),
]
