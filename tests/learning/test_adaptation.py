import copy

import numpy as np
import pytest
import torch

from avfeat.learning import adaptation
from avfeat.learning.adaptation import inner_loop, layer_norms
from avfeat.learning.examples import Example
from avfeat.learning.inference import Detector, predict
from avfeat.learning.meta import auxiliary_loss, meta_loss, permanent_update, primary_loss
from benchmarks.adaptation import deep_copy_loop
from tests.learning.tiny import batch, network, one, settings

MODELS = ["jav", "umt"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "lengths", [[2, 1], [3, 4], [30, 9, 17]]
)  # updates kept as factors, then both ways, then dense
def test_the_batched_inner_loop_is_the_deep_copy_loop(model, lengths):
    net, clips = network(model), batch(lengths)
    before = copy.deepcopy(net.state_dict())
    result = inner_loop(net, clips, "hallucination", settings(), {})
    for row, length in enumerate(lengths):
        torch.testing.assert_close(result.logits[row, :length], deep_copy_loop(net, one(clips, row), settings())[0])
    assert (result.logits - result.unadapted).abs().max() > 1e-3
    torch.testing.assert_close(result.unadapted, net(clips))
    assert all(torch.equal(tensor, before[name]) for name, tensor in net.state_dict().items())
    assert all(parameter.grad is None for parameter in net.parameters())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", ["tent", "eata", "pseudo-label"])
def test_the_baselines_are_plain_sgd_on_their_own_losses(model, method):
    net, clips = network(model), batch([12, 7])
    net.head[-1].weight.data *= 8 / net(clips).std()  # Some clips must be confident.
    net.head[-1].bias.data -= net(clips).mean()
    fisher = adaptation.fisher_information(net, [one(clips, 0), one(clips, 1)])
    found = inner_loop(net, clips, method, settings(baseline_rate=0.02), fisher)
    own, video = copy.deepcopy(net), one(clips, 1)
    named, start = dict(own.named_parameters()), dict(net.named_parameters())
    moving = (
        own.encoders.parameters()
        if method == "pseudo-label"
        else [p for n in layer_norms(own).values() for p in n.parameters()]
    )
    optimiser = torch.optim.SGD(moving, 0.02)
    for _ in range(3):
        p = own(video)[0].sigmoid()
        entropy = torch.distributions.Bernoulli(p).entropy()
        if method == "tent":
            loss = entropy.mean()
        elif method == "eata":
            kept = (entropy < 0.4 * np.log(2)) & ((p - p.mean()).abs() > 0.05)
            loss = (entropy * (0.4 * np.log(2) - entropy.detach()).exp())[kept].mean()
            loss = loss + sum((fisher[name] * (named[name] - start[name].detach()) ** 2).sum() for name in fisher)
        else:
            loss = -torch.maximum(p, 1 - p)[(p >= 0.7) | (p <= 0.3)].log().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.testing.assert_close(found.logits[1, :7], own(video)[0], atol=1e-5, rtol=1e-5)
    assert (found.logits - found.unadapted)[1, :7].abs().max() > 1e-3


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("clips", [3, 20])
def test_the_meta_gradient_matches_finite_differences(model, clips):
    net, video = network(model), batch([clips])
    target = torch.rand(1, clips, dtype=torch.double)
    directions = [torch.randn_like(parameter) for parameter in net.parameters()]

    def loss_at(step):
        moved = copy.deepcopy(net)
        for parameter, direction in zip(moved.parameters(), directions, strict=True):
            parameter.data += step * direction
        return primary_loss(deep_copy_loop(moved, video, settings()), target, video.mask).item()

    def slope(**changes):
        gradients = torch.autograd.grad(
            meta_loss(net, video, target, settings(**changes))[0], list(net.parameters()), materialize_grads=True
        )
        return sum(
            (gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True)
        ).item()

    assert slope() == pytest.approx((loss_at(1e-7) - loss_at(-1e-7)) / 2e-7, rel=1e-5)
    assert slope(second_order=False) != pytest.approx(slope(), rel=1e-3)


@pytest.mark.parametrize("permanent", ["shared", "hallucinators"])
def test_line_7_is_one_step_on_the_auxiliary_loss(permanent):
    net, clips = network("jav"), batch([5])
    before = copy.deepcopy(net)
    auxiliary_loss(before, before.encode(clips), clips).sum().backward()
    permanent_update(net, clips, settings(permanent=permanent))
    for (name, now), then in zip(net.named_parameters(), before.parameters(), strict=True):
        moves = name.startswith("hallucinators") or (name.startswith("encoders") and permanent == "shared")
        torch.testing.assert_close(now, then - 0.1 * then.grad if moves else then)


def examples(lengths, silent=()):
    torch.manual_seed(0)
    return [
        Example(torch.randn(n, 12), torch.randn(n, 6), torch.rand(n), torch.zeros(n), i not in silent, -1)
        for i, n in enumerate(lengths)
    ]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_order_and_windows_and_silence(device):
    detector, videos, options = (
        Detector(network("jav").float().to(device)),
        examples([5, 40, 9, 9], silent=[2]),
        settings(window=16),
    )
    found = predict(detector, videos, "hallucination", options, device)
    assert [each.adapted for each in found] == [True, True, False, True]
    for video, each in zip(videos, found, strict=True):
        np.testing.assert_allclose(
            each.logits, predict(detector, [video], "hallucination", options, device)[0].logits, atol=1e-4
        )
    first_window = predict(detector, [videos[1].window(0, 16)], "hallucination", options, device)[0]
    np.testing.assert_allclose(found[1].logits[:12], first_window.logits[:12], atol=1e-4)


@pytest.mark.parametrize("rate", [30.0, 1e6])
def test_a_diverging_adaptation_is_undone(rate):
    (found,) = predict(
        Detector(network("jav").float()), examples([9]), "hallucination", settings(inner_rate=rate), "cpu"
    )
    assert found.reverted
    np.testing.assert_array_equal(found.logits, found.unadapted)
