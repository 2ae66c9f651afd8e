"""The GPU stage. On the device `cpu` it is the same code, with FFmpeg's software decoders in NVDEC's place."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import avfeat
from avfeat.cards import Input, Resize
from avfeat.engines.hardware import Hardware
from avfeat.engines.scaling import Layout, Scaling
from avfeat.extraction import gpu_stage
from avfeat.extraction.gpu_stage import GpuStage, share_out
from avfeat.extraction.recipe import resolve_recipe
from avfeat.extraction.stage import Job, Status
from avfeat.media.picture import Orientation
from avfeat.store import Video
from avfeat.store.failures import Failure
from tests.helpers import sample, write_video
from tests.media.awkward import tagged

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)]
RULES = [
    Input("span", 64, 56, frames=3),
    Input("span", 50, 50, frames=3),  # an odd width
    Input("span", 200, 200, frames=3),  # larger than the frame
    Input("span", 64, 56, squash=True, squash_width=85, filter="bilinear", frames=3),
]


def patches(number):
    colours = np.random.default_rng(number).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return colours.repeat(12, 0).repeat(12, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"setup": tagged(colorspace=1)},
        {"setup": tagged(colorspace=1, color_range=2)},
        {"setup": tagged(colorspace=9)},
        {"setup": lambda stream: stream.set_display_rotation(90)},
        {"setup": lambda stream: stream.set_display_rotation(180)},
        {"setup": lambda stream: stream.set_display_rotation(270, hflip=True)},
        {"codec": "libvpx-vp9"},
        {"codec": "libx265", "options": {"x265-params": "log-level=none"}, "setup": tagged(pix_fmt="yuv420p10le")},
    ],
    ids=["plain", "bt709", "full range", "bt2020", "90", "180", "270 mirrored", "vp9", "10 bits"],
)
def test_pixels_are_those_of_ffmpegs_scaler(tmp_path, device, options):
    path = write_video(tmp_path / "a.mp4", 2, 3, draw=patches, audio=None, **options)
    for found, expected in zip(
        sample(path, *RULES, decoder=f"stage on {device}")[1:], sample(path, *RULES)[1:], strict=True
    ):
        assert np.abs(found - expected).mean() < 0.15
        assert np.percentile(np.abs(found - expected), 99.9) <= 3


@pytest.mark.parametrize("device", DEVICES)
def test_a_clip_may_span_a_change_of_size(tmp_path, device):
    small = write_video(tmp_path / "1.ts", 1, 5, draw=lambda n: patches(n)[:96, :96], audio=None)
    large = write_video(tmp_path / "2.ts", 1, 5, draw=patches, audio=None)
    (path := tmp_path / "joined.ts").write_bytes(small.read_bytes() + large.read_bytes())
    found, expected = (sample(path, RULES[0], decoder=decoder)[1] for decoder in (f"stage on {device}", "av"))
    assert np.abs(found - expected).max() <= 5


def test_scaling_stays_on_its_gpu(stand_in):
    layout = Layout(width=8, height=4, colorspace=1, full_range=True, deep=False, chroma_location=1)
    scaling = Scaling(layout, (4, 2), Resize(2, 2), Orientation(), "cuda:1")
    planes = torch.full((4, 8), 90, device="cuda:1"), torch.full((2, 4, 2), 128, device="cuda:1")
    grey = scaling([scaling.keep(*planes)] * 3)
    assert (str(grey.device), grey.shape, grey.unique().tolist()) == ("cuda:1", (3, 2, 2, 3), [90])


def run_stage(paths, toys, devices):
    recipe = resolve_recipe(features=toys, decoder="nvdec")
    jobs = [Job.of(path.name, path, recipe.cards) for path in paths]
    with closing(GpuStage(recipe, recipe.checkpoints(), Hardware(devices, 2))) as stage:
        updates = list(stage.run(jobs))
    assert not [child for child in psutil.Process().children(recursive=True) if "gpu_process" in str(child.cmdline())]
    outcomes = [update for update in updates if not isinstance(update, Status)]
    assert sorted(outcome.id for outcome in outcomes) == sorted(job.id for job in jobs)
    return {outcome.id: outcome for outcome in outcomes}, updates[-1]


@pytest.mark.parametrize("device", DEVICES)
def test_every_video_ends_as_it_would_with_the_cpus_decoders(tmp_path, footage, toys, capsys, device):
    old = write_video(tmp_path / "old.avi", 3, codec="mpeg4", audio="pcm_s16le")
    data = bytearray(write_video(tmp_path / "damaged.ts", 4, draw=patches, options={"g": "25"}).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    (tmp_path / "damaged.ts").write_bytes(data)
    (tmp_path / "empty.mp4").write_bytes(b"nothing")
    good = [old, tmp_path / "damaged.ts", *sorted(footage.rglob("*.mp4"))]
    outcomes, status = run_stage([*good, tmp_path / "empty.mp4"], toys, [device, device])
    assert "Going back to the CPU's decoders" in capsys.readouterr().err
    assert isinstance(outcomes["empty.mp4"], Failure) and "not a video" in outcomes["empty.mp4"].cause
    with avfeat.Extractor(features=toys, device="cpu") as extractor:
        expected = [extractor(path) for path in good]
    assert expected[1].damaged.any()
    assert status.decoded_seconds == pytest.approx(sum(video.seconds for video in expected))
    for path, video in zip(good, expected, strict=True):
        found = outcomes[path.name]
        assert (found.times.tolist(), found.damaged.tolist()) == (video.times.tolist(), video.damaged.tolist())
        for name, rows in video.features.items():
            np.testing.assert_allclose(found.features[name], rows, atol=0.005)


@pytest.mark.parametrize("trouble", ["os.abort()", "time.sleep(99)"])
def test_a_crash_or_a_hang_in_nvdec_costs_no_video(footage, toys, monkeypatch, capsys, trouble):
    script = (
        "import os, time; from avfeat.extraction import decoders, gpu_process as own; "
        f"decoders.HANG_SECONDS = 0.3; own.decode = lambda *given: {trouble}; own.serve()"
    )
    monkeypatch.setattr(gpu_stage, "COMMAND", [sys.executable, "-c", script])
    outcomes, _ = run_stage(sorted(footage.glob("a/*.mp4")), toys, ["cpu"])
    assert all(isinstance(outcome, Video) for outcome in outcomes.values())
    assert "crashed or hung" in capsys.readouterr().err


def test_a_process_that_never_starts_fails_its_videos_only_for_this_run(footage, toys, monkeypatch):
    monkeypatch.setattr(gpu_stage, "COMMAND", [sys.executable, "-c", "exit(3)"])
    outcomes, _ = run_stage([footage / "a" / "0.mp4"], toys, ["cpu"])
    assert "status 3" in outcomes["0.mp4"].cause and not outcomes["0.mp4"].attempt


def test_gpus_get_equal_bytes():
    job = Job("", Path(), (), 0, 0)
    shares = share_out([replace(job, size=size) for size in (1, 5, 2, 9, 3)], 2)
    assert [[job.size for job in share] for share in shares] == [[9, 1], [5, 3, 2]]
    assert len(share_out([job], 8)) == 1


@pytest.mark.cuda
def test_ordinary_video_really_stays_on_nvdec(tmp_path, toys, capsys):
    for number in range(3):
        write_video(tmp_path / f"{number}.mp4", 3 + number, draw=patches)
    result = avfeat.extract(tmp_path, tmp_path / "store", features=toys, device="cuda:0", decoder="nvdec")
    assert len(avfeat.open_store(result.path)) == 3
    assert "Going back" not in capsys.readouterr().err
