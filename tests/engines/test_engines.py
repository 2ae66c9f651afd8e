import math
import warnings
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.layers import LogMel
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines import choice, eager, winograd
from avfeat.engines.openvino import Graph, OpenVinoEngine, import_openvino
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


class Tokens(torch.nn.Module):
    """Two rounds of mixing tokens and then channels, of which one token is kept."""

    def __init__(self, kept):
        super().__init__()
        self.kept, self.places = kept, torch.nn.Parameter(torch.randn(5, 8))
        self.layers = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 24), torch.nn.GELU(), torch.nn.Linear(24, 8))
            for _ in range(2)
        )

    def forward(self, x):
        for layer in self.layers:
            x = x + (x @ x.transpose(1, 2)).softmax(-1) @ x
            x = x + layer(x) + self.places
        return x[:, self.kept]


@pytest.fixture(autouse=True)
def quiet_tracing():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        yield


def rewritten(network, x):
    ov = import_openvino()
    from avfeat.engines.rewrites import rewrite

    rewrite(model := ov.convert_model(network.eval(), example_input=x, input=[list(x.shape)]))
    return model, ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x.numpy())[0]


@pytest.mark.parametrize("kept", [0, -1])
def test_only_the_kept_token_passes_through_the_last_layers(kept):
    torch.manual_seed(0)
    model, found = rewritten(network := Tokens(kept), x := torch.randn(3, 5, 8))
    np.testing.assert_allclose(found, network(x).detach(), atol=1e-4)
    widths = [list(node.shape) for node in model.get_ordered_ops() if node.get_type_name() == "Gelu"]
    assert widths == [[3, 5, 24], [3, 1, 24]]


@pytest.mark.parametrize("size", [64, 50])
def test_spectra_of_any_size_match_torch(size):
    torch.manual_seed(0)
    model, found = rewritten(network := LogMel(torch.rand(size // 2 + 1, 4), 16), x := torch.randn(2, 500))
    np.testing.assert_allclose(found, network(x), atol=1e-4)
    assert "STFT" not in {node.get_type_name() for node in model.get_ops()}


@pytest.mark.parametrize(("seconds", "just_downloaded"), [(math.inf, False), (5, True)])
def test_a_long_job_or_a_download_converts(tmp_path, toys, monkeypatch, capsys, seconds, just_downloaded):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path))
    card, hardware = backbone_card(toys.split(",")[0]), choice.Hardware(["cpu"], 2)
    job = card, find_checkpoint(card), hardware, 2
    assert isinstance(choice.new_engine(*job, lambda: 5), eager.EagerEngine)
    assert choice.saved_engine(*job) is None
    assert "`avfeat weights`" in capsys.readouterr().err
    checkpoint = replace(job[1], just_downloaded=just_downloaded)
    assert isinstance(choice.new_engine(card, checkpoint, hardware, 2, lambda: seconds), OpenVinoEngine)
    assert isinstance(choice.saved_engine(*job), OpenVinoEngine)
    monkeypatch.setattr(choice, "has_openvino", lambda: False)
    assert isinstance(choice.new_engine(*job, lambda: math.inf), eager.EagerEngine)


def test_no_graph_is_held_while_another_converts_and_damaged_ones_are_remade(tmp_path, toys, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path))
    networks = {card.name: (card, find_checkpoint(card)) for card in map(backbone_card, toys.split(","))}
    made, held, convert = weakref.WeakSet(), [], Graph.convert

    def watched(graph):
        held.append(len(made))
        made.add(engine := convert(graph))
        return engine

    monkeypatch.setattr(Graph, "convert", watched)
    job = networks, choice.Hardware(["cpu"], 2), 2, lambda: math.inf
    assert {type(engine) for engine in choice.load_engines(*job).values()} == {OpenVinoEngine}
    assert held == [0] * len(networks) and len(networks) > 1
    next((tmp_path / "graphs").glob("*.blob")).write_bytes(b"damaged")
    assert {type(engine) for engine in choice.load_engines(*job).values()} == {OpenVinoEngine}
    assert len(held) == len(networks) + 1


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
