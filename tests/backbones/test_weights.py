import functools
import hashlib
import http.server
import os
import threading
from collections import OrderedDict

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.loading import read_state
from avfeat.backbones.weights import cached_path, find_checkpoint
from avfeat.cards import Weights
from avfeat.errors import AvfeatError


class RefusingAnonymousClients(http.server.SimpleHTTPRequestHandler):
    """Refuses a client that sends only its HTTP library's name, as Zenodo has been reported to."""

    def do_GET(self):
        if self.headers["User-Agent"].startswith("avfeat/"):
            super().do_GET()
        else:
            self.send_error(403)


@pytest.fixture(params=["panns", "sounds"])
def served(tmp_path, monkeypatch, request):
    """A card whose weights lie on a server of this test's own."""
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "w.pth").write_bytes(b"weights")
    handler = functools.partial(RefusingAnonymousClients, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/w.pth"
        yield replace(
            backbone_card(request.param),
            weights=Weights("w.pth", url=url, sha256=hashlib.sha256(b"weights").hexdigest()),
        )
        server.shutdown()


def test_a_download_happens_once(tmp_path, served):
    first = find_checkpoint(served)
    (tmp_path / "w.pth").unlink()
    assert find_checkpoint(served) == first
    assert first.path.read_bytes() == b"weights"


@pytest.mark.parametrize("fault", ["absent", "altered"])
def test_a_failed_download_says_what_to_do_and_leaves_no_file(tmp_path, served, fault):
    (tmp_path / "w.pth").unlink() if fault == "absent" else (tmp_path / "w.pth").write_bytes(b"other")
    with pytest.raises(AvfeatError) as raised:
        find_checkpoint(served)
    assert all(
        part in str(raised.value) for part in (served.weights.url, str(cached_path(served)), "--weights", "clip")
    )
    assert not cached_path(served).exists()


def test_a_cached_file_that_changes_is_refused(served):
    find_checkpoint(served).path.write_bytes(b"weigh")
    with pytest.raises(AvfeatError, match="SHA-256"):
        find_checkpoint(served)


def test_resnet3d34_says_where_to_get_it(served):
    with pytest.raises(AvfeatError, match=r"kenshohara.*download by themselves.*resnet3d18"):
        find_checkpoint(backbone_card("resnet3d34"))


@pytest.mark.parametrize("fault", ["empty", "cut short", "another network", "code"])
@pytest.mark.parametrize("zipped", [True, False])
def test_bad_checkpoints_are_named_and_run_no_code(tmp_path, fault, zipped):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    saved = {"model": {"fc1.weight": Code() if fault == "code" else torch.zeros(99)}}
    torch.save(saved, path := tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    if fault in ("empty", "cut short"):
        os.truncate(path, 0 if fault == "empty" else 300)
    card = backbone_card("panns")
    with pytest.raises(AvfeatError, match=r"w\.pth is not a checkpoint for panns.*Cnn14"):
        card.module().build(card, path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_from_before_zip_files_gives_its_tensors_or_an_error(tmp_path):
    table = torch.arange(24.0).reshape(4, 6)
    state = {"all": table, "part": table.T[2:, 1::2], "count": torch.tensor(7), "none": torch.zeros(0).half()}
    state["learned"] = torch.nn.Parameter(torch.rand(3).double())
    saved = {"model": OrderedDict(state), "sampler": [np.arange(5), np.float32(2)]}
    torch.save(saved, path := tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_state(backbone_card("panns"), path, "model"), state, rtol=0, atol=0)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(AvfeatError, match="cut short"):
        read_state(backbone_card("panns"), path, "model")
