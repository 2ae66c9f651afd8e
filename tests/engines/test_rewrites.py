import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avfeat.backbones.layers import LogMel
from avfeat.engines.exporting import to_openvino
from avfeat.engines.openvino import has_bf16, import_openvino

ov = import_openvino()
from avfeat.engines.rewrites import convolutions, rewrite, stems, winograd  # noqa: E402
from avfeat.engines.rewrites.costs import best_plan  # noqa: E402
from avfeat.engines.rewrites.nodes import bf16_constant  # noqa: E402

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


@given(st.lists(axes, min_size=1, max_size=3), st.sampled_from([(1, 1), (2, 1), (2, 2)]), st.booleans())
def test_any_tiling_equals_the_direct_convolution(plan, batches, bf16):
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
        chosen = winograd.Plan(tuple(plan), batches[1], bf16)
        patch.setattr(convolutions, "best_plan", lambda *shape: chosen if chosen.tiled else None)
        rewrite(model, bf16)
    expected = getattr(torch, f"conv{len(plan)}d")(
        torch.from_numpy(x), torch.from_numpy(kernel), None, strides, padding
    ).relu()
    found = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    if bf16:
        assert np.linalg.norm(found - expected.numpy()) <= 0.25 * np.linalg.norm(expected) + 0.1
    else:
        np.testing.assert_allclose(found, expected, atol=2e-3)


@given(st.sampled_from([3, 4, 5, 7]), st.integers(0, 3), st.integers(4, 9), st.sampled_from([4, 8, 9]), st.booleans())
def test_a_stem_with_paired_columns_equals_the_direct_convolution(taps, padding, pairs, out_channels, in_time):
    plan = (
        *[winograd.Axis(4, 3, 1, 1)] * in_time,
        winograd.Axis(6, 3, 2, 1),
        winograd.Axis(2 * pairs, taps, 2, padding),
    )
    random = np.random.default_rng(0)
    x = random.normal(size=(2, *(a.length for a in plan), 3)).astype("f")
    kernel = random.normal(size=(out_channels, 3, *(a.taps for a in plan))).astype("f")
    given_x = ov.opset13.parameter(list(x.shape), np.float32)
    assert stems.suits_pairing(kernel, plan)
    model = ov.Model([stems.paired_convolution(given_x, kernel, plan)], [given_x])
    expected = getattr(torch, f"conv{len(plan)}d")(
        torch.from_numpy(x).movedim(-1, 1),
        torch.from_numpy(kernel),
        None,
        [a.stride for a in plan],
        [a.padding for a in plan],
    )
    found = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_tiles_are_chosen_by_shape():
    square = (winograd.Axis(28, 3, 1, 1),) * 2
    assert min(axis.points for axis in best_plan(square, 8, 256, 256, False).axes) > 6
    assert best_plan(square, 8, 4, 4, False) is None
    assert best_plan((winograd.Axis(28, 3, 2, 1),) * 2, 8, 256, 256, False) is None
    half = best_plan(square, 8, 1024, 1024, True)
    assert half.bf16 and max(axis.points for axis in half.axes) <= 6  # Larger tiles would lose too much.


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


def rewritten(network, x, bf16=False):
    rewrite(model := to_openvino(network, x, x.shape), bf16)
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


def test_weights_are_rounded_to_the_nearest_bf16():
    step = 2.0**-7  # between 1 and the next number
    rounded = ov.opset13.convert(bf16_constant(np.array([1 + 0.4 * step, 1 + 0.6 * step, 1 + 1.6 * step])), "f32")
    assert ov.compile_model(ov.Model([rounded], []), "CPU")()[0].tolist() == [1, 1 + step, 1 + 2 * step]


class Spectrum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mel = LogMel(torch.rand(201, 256), 160)
        self.wide, self.narrow = torch.nn.Linear(256, 256), torch.nn.Linear(256, 2)
        self.norm = torch.nn.LayerNorm(256)

    def forward(self, x):
        return self.narrow(self.norm(self.wide(self.mel(x)).relu()))


@pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")
def test_only_heavy_layers_after_the_spectrum_take_bf16():
    torch.manual_seed(0)
    model, found = rewritten(network := Spectrum(), x := torch.randn(2, 32000), bf16=True)
    layers = [node for node in model.get_ordered_ops() if node.get_type_name() in ("MatMul", "Relu", "MVN")]
    assert [node.get_element_type().get_type_name() for node in layers] == ["f32", "f32", "bf16", "bf16", "f32", "f32"]
    np.testing.assert_allclose(found, network(x).detach(), atol=0.02)
