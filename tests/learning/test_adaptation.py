import copy

import numpy as np
import pytest
import torch

from avfeat.learning import adaptation
from avfeat.learning.adaptation import Adaptation, adapt_by_baseline, adapt_by_hallucination, layer_norms
from avfeat.learning.batched_weights import has_known_layers
from avfeat.learning.examples import Example, collate
from avfeat.learning.inference import Detector
from avfeat.learning.methods.meta import auxiliary_loss
from avfeat.learning.methods.supervised import primary_loss
from avfeat.networks.clips import Shape
from benchmarks.adaptation import deep_copy_loop
from tests.learning.tiny import GRU, batch, method, network, one, shaken
from tests.toys.gru import Plain

SETTINGS = method().settings


@pytest.mark.parametrize("model", ["jav", "umt"])
@pytest.mark.parametrize("lengths", [[2, 1], [3, 4], [30, 9, 17]])  # updates as factors, both ways, and dense
def test_the_batched_inner_loop_is_the_deep_copy_loop(model, lengths):
    net, clips = network(model), batch(lengths)
    before = copy.deepcopy(net.state_dict())
    assert has_known_layers(net)
    result = adapt_by_hallucination(net, clips, 3, 0.1)
    for row, length in enumerate(lengths):
        torch.testing.assert_close(result.logits[row, :length], deep_copy_loop(net, one(clips, row), SETTINGS)[0])
    assert (result.logits - net(clips)).abs().max() > 1e-3
    assert all(torch.equal(tensor, before[name]) for name, tensor in net.state_dict().items())
    assert all(parameter.grad is None for parameter in net.parameters())


def tied(net):
    net.hallucinators[1].after.weight = net.hallucinators[0].before.weight


def frozen(net):
    net.encoders[0].project[1].bias.requires_grad_(False)


def unbiased(net):
    net.encoders[0].project[1].bias = None


def hooked(net):
    net.encoders[0].project[1].register_forward_pre_hook(lambda layer, inputs: 2 * inputs[0])


@pytest.mark.parametrize(("model", "change"), [(GRU, None), *(("jav", f) for f in (tied, frozen, unbiased, hooked))])
def test_any_network_adapts_as_the_deep_copy_loop_does(model, change):
    net, clips = network(model), batch([9, 8, 9])
    if change:
        change(net)
    videos = [one(clips, row) for row in range(3)]
    inputs = [Example(v.picture[0], v.sound[0], v.position[0], v.position[0], True, -1) for v in videos]
    for video, found in zip(
        videos, method().predict_videos(Detector(net), inputs, "hallucination", "cpu"), strict=True
    ):
        np.testing.assert_allclose(found.logits, deep_copy_loop(net, video, SETTINGS)[0], atol=1e-9)
        np.testing.assert_allclose(found.unadapted, net(video)[0].detach(), atol=1e-9)


@pytest.mark.parametrize("model", ["jav", "umt", "plain"])
@pytest.mark.parametrize("baseline", ["tent", "eata", "pseudo-label"])
def test_the_baselines_are_plain_sgd_on_their_own_losses(model, baseline):
    clips = batch([12, 7])
    if model == "plain":
        net, clips = shaken(Plain(Shape(12, 6), 8)), one(clips, 1)
        head = net.head
    else:
        net = network(model)
        head = net.head[-1]
    head.weight.data *= 8 / net(clips).std()  # Some clips must be confident.
    head.bias.data -= net(clips).mean()
    fisher = adaptation.fisher_information(net, [one(clips, 0), one(clips, len(clips.mask) - 1)])
    found = adapt_by_baseline(net, clips, baseline, 3, 0.02, fisher).logits[-1, :7]
    own, video = copy.deepcopy(net), one(clips, len(clips.mask) - 1)
    named, start = dict(own.named_parameters()), dict(net.named_parameters())
    moving = (
        getattr(own, "encoders", own).parameters()
        if baseline == "pseudo-label"
        else [p for n in layer_norms(own).values() for p in n.parameters()]
    )
    optimiser = torch.optim.SGD(moving, 0.02)
    for _ in range(3):
        p = own(video)[0].sigmoid()
        entropy = torch.distributions.Bernoulli(p).entropy()
        if baseline == "tent":
            loss = entropy.mean()
        elif baseline == "eata":
            kept = (entropy < 0.4 * np.log(2)) & ((p - p.mean()).abs() > 0.05)
            loss = (entropy * (0.4 * np.log(2) - entropy.detach()).exp())[kept].mean()
            loss = loss + sum((fisher[name] * (named[name] - start[name].detach()) ** 2).sum() for name in fisher)
        else:
            loss = -torch.maximum(p, 1 - p)[(p >= 0.7) | (p <= 0.3)].log().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    torch.testing.assert_close(found, own(video)[0], atol=1e-5, rtol=1e-5)
    assert (found - net(video)[0]).abs().max() > 1e-3


@pytest.mark.parametrize(("model", "clips"), [("jav", 3), ("jav", 20), ("umt", 3), ("umt", 20), (GRU, 5)])
def test_the_meta_gradient_matches_finite_differences(model, clips):
    net, video = network(model), batch([clips])
    target = torch.rand(1, clips, dtype=torch.double)
    directions = [torch.randn_like(parameter) for parameter in net.parameters()]

    def loss_at(step):
        moved = copy.deepcopy(net)
        for parameter, direction in zip(moved.parameters(), directions, strict=True):
            parameter.data += step * direction
        return primary_loss(deep_copy_loop(moved, video, SETTINGS), target, video.mask).item()

    def slope(**changes):
        loss = primary_loss(method(**changes).inner_loop(net, video).logits, target, video.mask)
        gradients = torch.autograd.grad(loss, list(net.parameters()), materialize_grads=True)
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
    method(permanent=permanent).permanent_update(net, clips)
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
    detector, videos = Detector(network("jav").float().to(device)), examples([5, 40, 9, 9], silent=[2])

    def predict(some):
        return method(window=16).predict_videos(detector, some, "hallucination", device)

    found = predict(videos)
    assert [each.adapted for each in found] == [True, True, False, True]
    for video, each in zip(videos, found, strict=True):
        np.testing.assert_allclose(each.logits, predict([video])[0].logits, atol=1e-4)
    np.testing.assert_allclose(found[1].logits[:12], predict([videos[1].window(0, 16)])[0].logits[:12], atol=1e-4)


def test_an_adaptation_whose_last_step_overshoots_is_undone_though_its_scores_look_sound():
    net, (video,) = network("jav").float(), examples([9])
    clips, _ = collate([video], "cpu")
    result = adapt_by_hallucination(net, clips, 1, 3.0)
    assert result.losses[1] > 1.2 * result.losses[0]
    assert not Adaptation(result.logits).went_wrong(net(clips), clips.mask)  # Only the loss gives it away.
    (found,) = method(inner_rate=3, inner_steps=1).predict_videos(Detector(net), [video], "hallucination", "cpu")
    assert found.reverted
    np.testing.assert_array_equal(found.logits, found.unadapted)


def test_an_adaptation_is_judged_by_where_it_ends():
    unadapted, mask = torch.tensor([[0.0, 1.0]] * 4), torch.ones(4, 2, dtype=torch.bool)
    logits = torch.tensor([[0, 2], [0, 2], [1, 1.05], [0, torch.nan]])
    losses = torch.tensor([[1, 5, 0.5], [1, 0.5, 1.5], [1, 0.5, 0.2], [1, 0.5, 0.2]]).T
    assert Adaptation(logits, losses).went_wrong(unadapted, mask).tolist() == [False, True, True, True]
