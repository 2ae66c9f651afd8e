"""On every kind of awkward file, extraction, seeking, thumbnails, reels and editors' formats mean the same by a time.

To hold another decoder to the contract, add its name to DECODERS.
"""

import json
from fractions import Fraction
from xml.etree import ElementTree

import av
import numpy as np
import pytest

import avfeat
from avfeat.extraction.gpu_reader import Unsuited
from avfeat.media.footage import Footage
from tests.helpers import MIDPOINT, SAMPLES, number_of, sample
from tests.media.awkward import BEEP, KINDS, SECONDS

DECODERS = [
    "av",
    "stage on cpu",
    *(pytest.param(name, marks=pytest.mark.cuda) for name in ("nvdec", "stage on cuda:0")),
]
# What the GPU stage hands to the CPU's decoders. NVDEC reads AV1 only through a decoder that FFmpeg does not prefer.
UNSUITED = {"disc.mpg", "phone.3gp", "b-frames.avi", "xvid.avi", "interlaced.mts", "mono-tracks.mxf"}
UNSUITED |= {"size-changes.ts", "aspect-changes.ts"}  # MPEG-2
UNSUITED_ON_CUDA = {"av1.mp4", "clean-aperture.mov"}
TIMES = [2.353, 0.753, 1.553]  # out of order, and clear of every frame's edge
CODEC_DELAY = 0.03  # seconds by which a container without edit lists lets the sound start early


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: kind.name)
def made(request, tmp_path_factory):
    request.param.write(path := tmp_path_factory.mktemp("awkward") / request.param.name)
    path.with_name("cuts.csv").write_text("video,start,end\n" + "".join(f"{path.name},{t},{t + 0.4}\n" for t in TIMES))
    return request.param, path


def loud_span(samples, rate):
    loud = np.flatnonzero(np.abs(samples.ravel()) > 0.4 * np.abs(samples).max()) / rate
    return [loud[0], loud[-1]]


@pytest.mark.parametrize("decoder", DECODERS)
def test_extraction(made, decoder):
    kind, path = made
    if decoder.startswith("stage") and kind.name in UNSUITED | (UNSUITED_ON_CUDA if "cuda" in decoder else set()):
        with pytest.raises(Unsuited):
            sample(path, MIDPOINT, decoder=decoder)
        return
    frames = sample(path, MIDPOINT, ranges=np.add.outer(TIMES, [-0.1, 0.1]), decoder=decoder)[1]
    assert [number_of(frame[0]) for frame in frames] == [kind.frame_at(t) for t in TIMES]
    decoded, sound = sample(path, SAMPLES, clip_seconds=1, decoder=decoder)
    assert decoded.has_audio == kind.has_audio
    assert not decoded.damaged.any() or "changes" in kind.name  # FFmpeg calls the packet at a join corrupt.
    assert decoded.seconds == pytest.approx(SECONDS, abs=0.15)
    if kind.has_audio:
        assert loud_span(sound, 8000) == pytest.approx(BEEP, abs=CODEC_DELAY)
        assert sound.ravel()[12800:14400].std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


def test_seeking_and_thumbnails(made):
    kind, path = made
    with Footage(path) as footage:
        stills = [footage.still(t, 96) for t in TIMES]
        heard = footage.mono(1, 2.5, 8000)
        assert footage.length(99) == pytest.approx(SECONDS, abs=0.15)
    assert [number_of(still) for still in stills] == [kind.frame_at(t) for t in TIMES]
    assert [stills[n].shape[1] / stills[n].shape[0] for n in (1, 0)] == pytest.approx(kind.aspects, rel=0.02)
    if kind.has_audio:
        assert np.add(loud_span(heard, 8000), 1) == pytest.approx(BEEP, abs=CODEC_DELAY)


def test_a_reel(made):
    kind, path = made
    reel = avfeat.reel(path.with_name("cuts.csv"), path.with_name("reel.mp4")).path
    with av.open(str(reel)) as container:
        pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    firsts = pictures[:: len(pictures) // 3]
    assert firsts[0].shape[1] / firsts[0].shape[0] == pytest.approx(kind.aspects[1], rel=0.02)
    assert [number_of(picture) for picture in firsts] == [kind.frame_at(t) for t in TIMES]
    if kind.has_audio:
        decoded, sound = sample(reel, SAMPLES)
        third = decoded.seconds * 2 / 3
        expected = [third, third + BEEP[1] - TIMES[2]]
        assert loud_span(sound, 8000) == pytest.approx(expected, abs=CODEC_DELAY + 0.02)


def test_editors_formats(made):
    kind, path = made
    text = {
        suffix: avfeat.reel(path.with_name("cuts.csv"), path.with_name(f"reel.{suffix}")).path.read_text()
        for suffix in ("otio", "edl", "xml")
    }
    starts = [
        clip["source_range"]["start_time"] for clip in json.loads(text["otio"])["tracks"]["children"][0]["children"]
    ]
    if not kind.fps:  # An editor lays uneven frames on an even grid.
        assert [start["value"] / start["rate"] for start in starts] == pytest.approx(TIMES, abs=1 / starts[0]["rate"])
        return
    expected = [kind.frame_at(t) for t in TIMES]
    assert [(start["value"], start["rate"]) for start in starts] == [(n, float(kind.fps)) for n in expected]

    def source_frames(counts, rate):
        """At most one frame late, where the list counts more slowly than the file."""
        return pytest.approx([int(count * kind.fps / rate) for count in counts], abs=int(kind.fps > 60))

    rate = 60 if kind.fps > 60 else 30 if kind.fps < 23 else kind.fps  # the timeline's
    items = ElementTree.fromstring(text["xml"]).findall("sequence/media/video/track/clipitem")
    assert expected == source_frames([int(item.findtext("in")) for item in items], rate)
    rate = Fraction(24000, 1001) if kind.fps == 10 else rate
    labels = [line.split()[4].split(":") for line in text["edl"].splitlines() if line[:1].isdigit()]
    assert expected == source_frames([int(label[2]) * round(rate) + int(label[3]) for label in labels], rate)
