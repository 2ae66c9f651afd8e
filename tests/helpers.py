"""Videos, stores and commands that tests make for themselves."""

import os
import shutil
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
from click.testing import CliRunner
from safetensors.numpy import save_file

from avfeat.cards import Input
from avfeat.cli import main
from avfeat.extraction.messages import NetworkInput, Request
from avfeat.extraction.reading import decode
from avfeat.media.clock import Clock
from avfeat.storage import locate
from avfeat.store import Entry, Source, Spec, Video, writer

AVFEAT = [sys.executable, "-m", "avfeat"]
MIDPOINT = Input("midpoint", 32, 32)
SPAN = Input("span", 32, 32, frames=32)
SAMPLES = Input("samples", rate=8000)


def numbered(number, size=(64, 48)):
    """A frame that says its own number, in ten bars that survive scaling, cropping and compression."""
    width, height = size
    bits = np.array([number >> bit & 1 for bit in range(10)]) * 200 + 25
    return np.broadcast_to(bits[np.arange(height) * 10 // height, None, None], (height, width, 3)).astype(np.uint8)


def number_of(pixels):
    rows = ((np.arange(10) + 0.5) * len(pixels) / 10).astype(int)
    return sum(int(pixels[row, pixels.shape[1] // 2, 1] > 125) << bit for bit, row in enumerate(rows))


def scene(width=96, height=64):
    """A colourful picture with no symmetry."""
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    return (np.stack([x, y, (x - 0.3) ** 2 + (y - 0.6) ** 2], -1) * 170 + 30).astype(np.uint8)


def write_video(
    path,
    seconds=4,
    fps=25,
    *,
    times=None,
    draw=numbered,
    codec="libx264",
    options=None,
    pix_fmt="yuv420p",
    setup=None,
    audio=None,
    sound=None,
    rate=48000,
    layout="mono",
    format=None,
    container_options=None,
    convert=None,
):
    """`times` are the frames' own. `audio` is a codec; `sound` is a list of (start, (channels, n) samples)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    base = Fraction(1, 1000) if times is not None else 1 / Fraction(fps)
    stamps = np.round(np.array(times) * 1000).astype(int).tolist() if times is not None else range(round(seconds * fps))
    with av.open(f"file:{path}", "w", format, container_options=container_options or {}) as out:
        options = options or {"libx264": {"preset": "veryfast"}, "libx265": {"x265-params": "log-level=none"}}.get(
            codec, {}
        )
        video = out.add_stream(codec, Fraction(fps), options)
        context = video.codec_context
        context.height, context.width = draw(0).shape[:2]
        context.pix_fmt, context.time_base = pix_fmt, base
        if setup:
            setup(video)
        track = out.add_stream(audio, rate, layout=layout) if audio else None
        packets = []
        for number, stamp in enumerate(stamps):
            pixels = np.ascontiguousarray(draw(number))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le")
            frame = frame.reformat(format=pix_fmt, **convert) if convert else frame
            frame.pts, frame.time_base = stamp, base
            packets += video.encode(frame)
        packets += video.encode()
        for start, samples in (sound or [(0, tone(seconds, rate))]) if audio else []:
            for first in range(0, samples.shape[1], 1024):
                frame = av.AudioFrame.from_ndarray(
                    np.ascontiguousarray(samples[:, first : first + 1024], "f"), "fltp", layout
                )
                frame.sample_rate, frame.pts, frame.time_base = rate, round(start * rate) + first, Fraction(1, rate)
                packets += track.encode(frame)
        packets += track.encode() if audio else []
        for packet in sorted(packets, key=lambda p: (p.pts if p.dts is None else p.dts) * p.time_base):
            out.mux(packet)
    return path


def distinct_copies(source, folder, count):
    """Copies of each MP4 under `source` that differ by a trailing `free` box, so that each has to be decoded."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        for file in source.rglob("*.mp4"):
            box = (8 + number).to_bytes(4) + b"free" + bytes(number)
            (folder / f"{number}-{file.name}").write_bytes(file.read_bytes() + box)
    return folder


def tone(seconds, rate=48000, during=(0, np.inf), level=0.3):
    times = np.arange(round(seconds * rate)) / rate
    return (level * np.sin(2 * np.pi * 440 * times) * ((during[0] <= times) & (times < during[1])))[None]


def sample(path, *rules, clip_seconds=2, ranges=None, decoder="av", network=lambda data: data.reshape(1, -1)):
    """Decode in this process. Returns what was decoded, and per rule one row per clip, shaped like an input."""
    outputs, shapes = [[] for _ in rules], {}

    def receive(message):
        if isinstance(message, NetworkInput):
            shapes[message.feature] = message.data.shape
            data = message.data if isinstance(message.data, np.ndarray) else message.data.cpu().numpy()
            states = network(data).astype(float)
            outputs[message.feature] += [part.mean(0) for part in np.split(states, message.cuts[1:])]

    request = Request(locate(path), dict(enumerate(rules)), Clock(clip_seconds, ranges), decoder, 1, 0)
    if decoder.startswith("stage on "):  # the GPU stage's reader, on a device
        from avfeat.extraction.gpu_reader import GpuReader

        decoded = decode(request, receive, partial(GpuReader, decoder.removeprefix("stage on ")))
    else:
        decoded = decode(request, receive)
    rows = [decoded.poolings[n].apply(np.array(own)) for n, own in enumerate(outputs)]
    return decoded, *(r.reshape(-1, *shapes[n]) if r[0].size == np.prod(shapes[n]) else r for n, r in enumerate(rows))


def write_toys(folder):
    """Cards for the two toy backbones, as a user would add their own. Returns a value for --features."""
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).parent / "toys" / "toy.py", folder)
    save_file({"gain": np.ones(1, "f")}, folder / "toy.safetensors")
    rules = {
        "colours": (12, 'rule = "span"\nshort_side = 16\ncrop = 16\nframes = 4'),
        "loudness": (2, 'rule = "samples"\nrate = 8000'),
    }
    for name, (width, rule) in rules.items():
        (folder / f"{name}.toml").write_text(
            f'name = "{name}"\nbuilder = "toy.py"\nwidth = {width}\ncpu_batch = 4\n'
            f'[weights]\nfile = "toy.safetensors"\npath = "toy.safetensors"\n[input]\n{rule}\n'
        )
    return ",".join(str(folder / f"{name}.toml") for name in rules)


def spec(name, width, modality="picture", weights="0"):
    return Spec(name, modality, width, weights, {}, "2 s", "av")


def video(name, features, revision=1, has_audio=True, content="0"):
    clips = len(next(iter(features.values())))
    entry = Entry(name, Source("", 0, 0, content), "", revision, 2.0 * clips, has_audio, clips)
    return Video(entry, (np.arange(clips)[:, None] + [0.0, 1.0]) * 2, features, np.zeros(clips, bool))


def write_store(path, videos):
    specs = {
        n: spec(n, rows.shape[1], "sound" if n == "sound" else "picture") for n, rows in videos[0].features.items()
    }
    writer.claim(path, specs, {}, False)
    with writer.Writer(path, specs) as shards:
        for each in videos:
            shards.add(each)
    return path


def planted_store(path, videos=16, modalities=("picture", "sound"), silent=(), clips=(8, 15)):
    """Two topics; in each video two clips carry their topic's mark. Returns the store and a labels file."""
    random, made, lines = np.random.default_rng(0), [], ["video,start,end,topic"]
    marks = random.normal(size=(2, 16)) * 1.5
    for number in range(videos):
        topic, length = ("cats", "dogs")[number % 2], int(random.integers(*clips))
        start = int(random.integers(length - 1))
        features = {name: random.normal(size=(length, 16)).astype("f") for name in modalities}
        for rows in features.values():
            rows[start : start + 2] += marks[number % 2]
        made.append(video(f"{topic}/{number:02d}.mp4", features, has_audio=number not in silent))
        lines.append(f"{made[-1].id},{2 * start},{2 * start + 4},{topic}")
    labels = path.with_suffix(".csv")
    labels.write_text("\n".join(lines))
    return write_store(path, made), labels


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def run(*arguments, **options):
    return subprocess.run([*AVFEAT, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def assert_same_store(one, other):
    assert list(one) == list(other)
    for name in one:
        assert one[name].features.keys() == other[name].features.keys()
        np.testing.assert_array_equal(one[name].times, other[name].times)
        for feature, rows in one[name].features.items():
            np.testing.assert_allclose(rows, other[name].features[feature], atol=1e-5)


def cosines(one, other):
    return (one * other).sum(-1) / np.linalg.norm(one, axis=-1) / np.linalg.norm(other, axis=-1)


def watched(folder):
    """An environment in which each Python process logs its start to `folder`/log, and any attempt to reach past
    loopback, which it also refuses."""
    (folder / "sitecustomize.py").write_text(
        "import socket, sys\n"
        f"def log(text): open({str(folder / 'log')!r}, 'a').write(text + '\\n')\n"
        "def hook(event, arguments):\n"
        "    if event.startswith(('socket.connect', 'socket.getaddr', 'socket.gethostby', 'socket.sendto')):\n"
        "        to = arguments[0] if 'get' in event else arguments[1]\n"
        "        host = to if 'get' in event else to[0] if isinstance(to, tuple) else None\n"
        "        if host not in (None, '', '127.0.0.1', '::1', 'localhost', socket.gethostname()):\n"
        "            log(f'{event} {host}')\n"
        "            raise OSError('refused by the test')\n"
        "sys.addaudithook(hook); log('started')\n"
    )
    # Some libraries keep quiet under CI, which would hide what they do on a user's machine.
    env = {key: value for key, value in os.environ.items() if key != "CI" and "TELEMETRY" not in key}
    return env | {"PYTHONPATH": str(folder), "HOME": str(folder)}
