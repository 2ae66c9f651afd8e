import shutil
from contextlib import suppress

import av
import pytest
from hypothesis import settings

import avfeat
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir
from avfeat.media.nvdec_reader import open_gpu
from tests.browser import BROWSER
from tests.helpers import scene, write_toys, write_video

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
av.logging.set_level(av.logging.PANIC)  # as in a decoder process


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
        with suppress(AvfeatError):
            open_gpu(0)  # FFmpeg shares torch's context only if it is the one to make it.


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A new cache, but for the downloaded weights."""
    weights, folder = cache_dir() / "weights", tmp_path_factory.mktemp("cache")
    weights.mkdir(parents=True, exist_ok=True)
    (folder / "weights").symlink_to(weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AVFEAT_CACHE", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def nothing_to_reuse(cache):
    """Each test computes its own features, whatever earlier tests have made of the same videos."""
    for folder in ("features", "stores"):
        shutil.rmtree(cache / folder, ignore_errors=True)


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    features = write_toys(tmp_path_factory.mktemp("toys"))
    avfeat.weights(features)
    return features


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """Six different videos in two folders; the last has no sound. Tests must not change them."""
    folder = tmp_path_factory.mktemp("footage")
    for n in range(6):
        draw = lambda frame, n=n: scene() + (frame + 9 * n) % 50  # noqa: E731
        write_video(folder / "ab"[n % 2] / f"{n}.mp4", 3 + n, 10, draw=draw, audio="aac" if n < 5 else None)
    return folder


@pytest.fixture(scope="session")
def clean_store(tmp_path_factory, footage, toys):
    return avfeat.open_store(
        avfeat.extract(footage, tmp_path_factory.mktemp("store"), features=toys, device="cpu").path
    )


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    # The report's videos are files, and reading their pixels back needs this flag.
    options = {"executable_path": BROWSER, "args": ["--allow-file-access-from-files"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as launched:
        yield launched


@pytest.fixture
def stand_in(monkeypatch):
    """`cuda:0`, `cuda:1` and `mps`, played by the CPU."""
    from tests.stand_in import gpus

    with gpus(monkeypatch) as machine:
        yield machine
