"""The streaming samplers against the clock's rules, written naively."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeat.cards import Input
from avfeat.extraction.reading import SAMPLERS
from avfeat.media.clock import Clock
from avfeat.media.reader import Picture
from tests.helpers import number_of, sample, write_video

gaps = st.lists(st.integers(1, 900), min_size=1, max_size=60)
ranges = st.none() | st.lists(st.tuples(st.integers(0, 9000), st.integers(100, 4000)), min_size=1, max_size=6)


def make_clock(spans):
    return Clock(2.0, None if spans is None else np.array([[a, a + n] for a, n in spans]) / 1000)


def feed(rule, clock, starts, end, sound=(), interval=1.0, network=lambda data: data.reshape(1, -1)):
    units = []
    sampler = SAMPLERS[rule.rule](
        "feature",
        rule,
        clock,
        interval,
        lambda sent: units.extend(part.mean(0) for part in np.split(network(sent.data), sent.cuts[1:])),
    )
    pictures = [Picture(start, lambda *size, n=n: np.array(n)) for n, start in enumerate(starts)]
    # As the reader may, drop every frame that is not wanted.
    kept = [
        p
        for p, stop in zip(pictures, [*starts[1:], None], strict=True)
        if p is pictures[0] or not stop or sampler.wants(p.seconds, stop)
    ]
    for picture, until in zip(kept, [p.seconds for p in kept[1:]] + [end], strict=True):
        sampler.show(picture, until)
    for block in sound:
        sampler.hear(rule.rate, block)
    pooling = sampler.finish(pictures[-1], clock.times(end))
    return pooling.apply(np.array(units)) if rule.rule != "samples" else [units[unit] for unit in pooling.units]


@pytest.mark.parametrize(
    ("seconds", "ends"), [(0.04, [0.04]), (2, [2]), (4.24, [2, 4]), (4.25, [2, 4, 4.25]), (5.9999999, [2, 4, 6])]
)
def test_clips(seconds, ends):
    times = Clock(2.0).times(seconds)
    assert times[:, 1].tolist() == ends
    assert times[:, 0].tolist() == [2 * n for n in range(len(ends))]


@given(gaps, ranges, st.sampled_from(["midpoint", "span"]))
def test_frames_by_time(steps, spans, kind):
    clock, (*starts, end) = make_clock(spans), np.cumsum([steps[-1] % 3 * 100, *steps]) / 1000
    found = feed(Input(kind, 1, 1, frames=32 if kind == "span" else 1), clock, starts, end)
    for clip, row in enumerate(found):
        start, stop = clock.span(clip)
        instants = start + np.arange(32) / 32 * (stop - start) + 1e-9 if kind == "span" else [(start + stop) / 2 - 1e-9]
        assert row.tolist() == [max([0] + [n for n, shown in enumerate(starts) if shown <= t]) for t in instants]


@given(st.sampled_from([5, 24, 30, 50, 120]), st.integers(1, 400), ranges)
def test_frame_windows(fps, count, spans):
    clock, end = make_clock(spans), count / fps
    found = feed(
        Input("frame-windows", 1, 1, frames=16, rate=30), clock, list(np.arange(count) / fps), end, interval=1 / fps
    )
    rate = min(fps, 30)
    frames = [n * fps // rate for n in range(-(-count * rate // fps))]
    windows = np.reshape(frames + [count - 1] * (-len(frames) % 16), (-1, 16))
    ninth = (np.arange(len(windows)) * 16 + 8) / rate + 1e-6
    for (start, stop), row in zip(clock.times(end), found, strict=True):
        inside = (start <= ninth) & (ninth < stop)
        np.testing.assert_allclose(
            row, windows[inside].mean(0) if inside.any() else windows[np.abs(ninth - (start + stop) / 2).argmin()]
        )


@given(st.lists(st.integers(1, 300), max_size=8), st.integers(1, 900), ranges)
def test_clip_samples(sizes, extra, spans):
    clock, samples = make_clock(spans), np.arange(1, sum(sizes) + 1, dtype="f")
    blocks = np.split(samples, np.cumsum(sizes)[:-1]) if sizes else []
    found = feed(Input("samples", rate=100, samples=50), clock, [0.0], (len(samples) + extra) / 100, blocks)
    for clip, row in enumerate(found):
        start, stop = clock.span(clip)
        own = samples[round(start * 100) :][: round((stop - start) * 100)]
        assert len(row) == max(round((stop - start) * 100), 50)
        assert row.tolist() == own.tolist() + [0] * (len(row) - len(own))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(0, 500), ranges)
def test_sound_windows(sizes, extra, spans):
    clock, samples, end = make_clock(spans), np.arange(1.0, sum(sizes) + 1, dtype="f"), (sum(sizes) + extra + 2) / 100
    rule = Input("sound-windows", rate=100, samples=300, states=150)
    found = feed(rule, clock, [0.0], end, np.split(samples, np.cumsum(sizes)[:-1]), network=lambda x: x.reshape(150, 2))
    states = np.pad(samples, (0, 6000 - len(samples))).reshape(-1, 2)
    middles = (np.arange(3000) + 0.5) / 50 + 1e-6
    for (start, stop), row in zip(clock.times(end), found, strict=True):
        np.testing.assert_allclose(row, states[(start <= middles) & (middles < stop)].mean(0), rtol=1e-5)


def test_30_fps_with_millisecond_timestamps_keeps_every_frame(tmp_path):
    path = write_video(tmp_path / "a.mkv", times=np.arange(32) / 30 + 0.0004)
    seen = []
    sample(
        path,
        Input("frame-windows", 32, 32, frames=16, rate=30),
        network=lambda x: seen.extend(map(number_of, x)) or x[:1, 0, 0],
    )
    assert seen == list(range(32))
