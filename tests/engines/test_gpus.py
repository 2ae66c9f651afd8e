"""The code for CUDA and MPS, on stand-in devices."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import avfeat
from avfeat.backbones.layers import LogMel
from avfeat.engines.cuda import CudaEngine
from avfeat.engines.devices import resolve_devices
from avfeat.errors import AvfeatError
from tests.helpers import planted_store
from tests.learning.tiny import SMALL


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_the_stand_in_refuses_what_a_gpu_would(stand_in):
    on_gpu = torch.ones(2, device="cuda:1")
    assert ((on_gpu * torch.tensor(2.0)).device, on_gpu.cpu().device.type) == (torch.device("cuda:1"), "cpu")
    for mistake in (
        lambda: on_gpu + torch.ones(2),
        lambda: on_gpu + on_gpu.to("cuda:0"),
        lambda: nn.Linear(2, 2)(on_gpu),
        lambda: nn.Linear(2, 2).to("mps")(torch.ones(2)),
        lambda: on_gpu.numpy(),
        lambda: torch.ones(2, dtype=torch.float64).to("mps"),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    layer = nn.Linear(2, 1).to("mps")
    layer(torch.ones(2, device="mps")).backward()
    with pytest.raises(RuntimeError, match="foreach"):
        nn.utils.clip_grad_norm_(layer.parameters(), 1, foreach=True)
    with pytest.raises(RuntimeError, match="capturing"):
        CudaEngine(Calling(lambda x: x * x.sum().item()), 2, "cuda:0").record((2, 2), torch.float32)


@pytest.mark.parametrize(("device", "precision"), [("cuda:1", "fp16"), ("mps", "fp32")])
def test_extraction(tmp_path, footage, toys, clean_store, stand_in, device, precision):
    avfeat.extract(footage, tmp_path, features=toys, device=device, decoder="av", overwrite=True)
    store = avfeat.open_store(tmp_path)
    assert stand_in.used == {"cuda:1" if device == "cuda:1" else "mps:0"}
    for video in clean_store:
        assert set(store[video].precision.values()) == {precision}
        for name, rows in clean_store[video].features.items():
            np.testing.assert_allclose(store[video].features[name], rows, atol=1e-3)


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
@pytest.mark.parametrize("model", ["jav", "umt", "lowrank", "blend"])
def test_training_and_scoring(tmp_path, stand_in, model, device):
    store, labels = planted_store(tmp_path / "store", 10, silent=[3])
    meta = {"joint_epochs": 1, "meta_epochs": 1, "least_steps": 0}
    settings = SMALL[model] | {"jav": meta, "umt": meta, "lowrank": {"epochs": 1}, "blend": {}}[model]
    run = avfeat.train(store, tmp_path / "run", model=model, labels=labels, settings=settings, device=device).path
    there, here = (avfeat.score(store, tmp_path / "s.jsonl", run=run, device=each) for each in (device, "cpu"))
    assert len(stand_in.used) == 1
    for one, other in zip(there.videos, here.videos, strict=True):
        np.testing.assert_allclose(one.scores, other.scores, atol=1e-3)


def test_a_card_that_torch_has_no_kernels_for_is_not_chosen(stand_in, capsys):
    assert resolve_devices("cuda") == ["cuda:0", "cuda:1"]  # 8.6 runs 8.0's machine code
    stand_in.capabilities |= {0: (6, 1), 1: (12, 0)}  # 12.0 compiles 9.0's PTX
    assert resolve_devices("cuda") == ["cuda:1"]
    assert "no kernels for cuda:0" in capsys.readouterr().err
    with pytest.raises(AvfeatError, match=r"capability 6\.1.*--device cpu"):
        resolve_devices("cuda:0")
    problems = [each.detail for each in avfeat.doctor() if (each.subject, each.state) == ("devices", "problem")]
    assert len(problems) == 1 and "cuda:0" in problems[0]


def test_lanes_that_run_out_of_memory_halve_the_batch_together(stand_in):
    """The GPU has room for three inputs in all, whichever network they are for."""
    in_use, lock = [], threading.Lock()

    def doubling(x):
        with lock:
            if sum(in_use) + len(x) > 3:
                raise torch.OutOfMemoryError
            in_use.append(len(x))
        time.sleep(0.002)
        in_use.remove(len(x))
        return x * 2

    engines = [CudaEngine(Calling(doubling), 16, "cuda:0") for _ in range(2)]
    inputs = np.arange(32, dtype="f").reshape(16, 2)
    with ThreadPoolExecutor(4) as lanes:
        for outputs in lanes.map(lambda engine: engine.run(list(inputs)), engines * 3):
            np.testing.assert_array_equal(outputs, inputs * 2)
    assert [engine.batch for engine in engines] == [2, 2]
    in_use.append(3)
    with pytest.raises(AvfeatError, match="--device cpu"):
        engines[0].run(list(inputs))


def test_a_recorded_network_takes_partial_batches_from_the_host_and_the_gpu(stand_in):
    torch.manual_seed(0)
    network, inputs = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten()), torch.randn(3, 3, 5, 5)
    expected = network(inputs).detach().numpy()
    engine = CudaEngine(network, 4, "cuda:1")
    engine.record((4, 3, 5, 5), torch.float32)
    found = engine.run([inputs[0].numpy(), inputs[1].to("cuda:1"), inputs[2].numpy()])
    np.testing.assert_allclose(found, expected, atol=5e-3)
    assert stand_in.replays == 1


def test_half_precision_redoes_overflows_and_leaves_the_mel_in_fp32(stand_in):
    inputs = np.array([[1.0, 2.0], [3e5, 0.0]], "f")
    identity = Calling(lambda x: x @ torch.eye(2, device=x.device))
    assert CudaEngine(identity, 2, "cuda:0").run(list(inputs)).tolist() == inputs.tolist()
    mel, quiet = LogMel(torch.rand(9, 4), 4), torch.randn(1, 64) * 1e-5
    expected = mel(quiet).numpy()
    np.testing.assert_array_equal(CudaEngine(mel, 1, "cuda:0").run(list(quiet.numpy())), expected)
