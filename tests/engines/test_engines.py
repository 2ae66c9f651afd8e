import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avfeat.backbones.layers import LogMel
from avfeat.backbones.weights import find_checkpoint
from avfeat.cards import backbone_card
from avfeat.engines import choice, eager, winograd
from avfeat.engines.openvino import OpenVinoEngine, import_openvino
from avfeat.errors import AvfeatError
from tests.helpers import run

axes = st.builds(
    lambda length, taps, tile, padded, stride: winograd.Axis(
        length + taps * (not padded), taps, 1 if tile else stride, taps // 2 * padded, tile
    ),
    st.integers(1, 9),
    st.sampled_from([1, 3, 5]),
    st.sampled_from([0, 0, 2, 3, 4]),
    st.booleans(),
    st.integers(1, 2),
)


@given(st.lists(axes, min_size=1, max_size=3), st.sampled_from([(1, 1), (2, 1), (2, 2)]))
def test_any_tiling_equals_the_direct_convolution(plan, batches):
    ov = import_openvino()
    from avfeat.engines import rewrites

    plan = [a if a.tile <= a.outputs else winograd.Axis(a.length, a.taps, 1, a.padding) for a in plan]
    random = np.random.default_rng(0)
    x = random.normal(size=(batches[0], 3, *(a.length for a in plan))).astype("f")
    kernel = random.normal(size=(4, 3, *(a.taps for a in plan))).astype("f")
    strides, padding = [a.stride for a in plan], [a.padding for a in plan]
    given_x = ov.opset13.parameter(list(x.shape), np.float32)
    model = ov.Model(
        [ov.opset13.relu(ov.opset13.convolution(given_x, kernel, strides, padding, padding, [1] * len(plan)))],
        [given_x],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewrites, "best_tiles", lambda *shape: (plan, batches[1]) if any(a.tile for a in plan) else None)
        rewrites.rewrite(model)
    expected = getattr(torch, f"conv{len(plan)}d")(
        torch.from_numpy(x), torch.from_numpy(kernel), None, strides, padding
    ).relu()
    found = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_tiles_are_chosen_by_shape():
    square = [winograd.Axis(28, 3, 1, 1)] * 2
    assert all(axis.tile for axis in winograd.best_tiles(square, 8, 256, 256)[0])
    assert winograd.best_tiles(square, 8, 4, 4) is None
    assert winograd.best_tiles([winograd.Axis(28, 3, 2, 1)] * 2, 8, 256, 256) is None


def test_a_small_first_job_runs_eagerly_and_the_next_converts(tmp_path, toys, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path))
    card = backbone_card(toys.split(",")[0])
    job = card, find_checkpoint(card), choice.Hardware(["cpu"], 2), 2
    assert isinstance(choice.new_engine(*job, lambda: 5), eager.EagerEngine)
    assert choice.saved_engine(*job) is None
    assert isinstance(choice.new_engine(*job, lambda: 5), OpenVinoEngine)
    assert isinstance(choice.saved_engine(*job), OpenVinoEngine)
    monkeypatch.setattr(choice, "has_openvino", lambda: False)
    assert isinstance(choice.new_engine(*job, lambda: math.inf), eager.EagerEngine)


def test_a_warm_run_and_help_import_no_torch(tmp_path, footage, toys, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments in (
        ["--help"],
        ["extract", footage, "-o", tmp_path, "--features", toys, "--device", "cpu"],
        ["info", tmp_path],
    ):
        result = run(*arguments)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert (result.returncode, "click" in imported, "torch" in imported) == (0, True, False)


def test_running_out_of_memory_halves_the_batch():
    def network(x, most=3):
        if len(x) > most:
            raise torch.OutOfMemoryError
        return x * 2

    inputs = torch.arange(20.0).view(10, 2)
    outputs, batch = eager.within_memory(network, inputs, torch.device("cpu"), 16)
    assert (outputs.tolist(), batch) == ((inputs * 2).tolist(), 2)
    with pytest.raises(AvfeatError, match="--device cpu"):
        eager.within_memory(lambda x: network(x, 0), inputs, torch.device("cpu"), 16)


def test_half_precision_redoes_overflows_and_leaves_the_mel_in_fp32():
    inputs = torch.tensor([[1.0, 2.0], [3e5, 0.0]])
    assert eager.half_precision(lambda x: x @ torch.eye(2), inputs).tolist() == inputs.tolist()
    mel, quiet = LogMel(torch.rand(9, 4), 4), torch.randn(1, 64) * 1e-5
    assert torch.equal(eager.half_precision(mel, quiet), mel(quiet))
