"""Each network's equations against a naive form, and their indifference to padding."""

import math

import pytest
import torch
import torch.nn.functional as F

from avfeat.learning.models import find_model
from avfeat.networks.attention import attend
from avfeat.networks.clips import Shape
from avfeat.networks.dropout import Dropout
from avfeat.networks.fusion import FUSIONS, CompactFusion
from avfeat.networks.hallucination import hallucination_loss
from avfeat.networks.jav import BimodalAttention
from avfeat.networks.lowrank import AGGREGATIONS
from avfeat.networks.umt import EncoderLayer
from tests.learning.tiny import batch, network, one


@torch.no_grad()
def close(found, expected):
    torch.testing.assert_close(found, torch.as_tensor(expected, dtype=found.dtype), atol=1e-9, rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "options"), [("jav", {}), ("umt", {}), ("blend", {}), *(("lowrank", {"fusion": f}) for f in FUSIONS)]
)
def test_scores_ignore_padding_and_batch_mates(model, options):
    net, clips = network(model, **options), batch([7, 1, 4], silent=[2])
    together = net(clips)
    for row, length in enumerate([7, 1, 4]):
        close(together[row, :length], net(one(clips, row))[0])


def test_attention_is_the_softmax_of_scaled_products():
    query, key, value = torch.randn(3, 1, 5, 8, dtype=torch.double)
    mask = torch.tensor([[True, True, True, False, False]])
    heads = [(query[0, :, h] @ key[0, :3, h].T / 2).softmax(1) @ value[0, :3, h] for h in (slice(4), slice(4, 8))]
    close(attend(query, key, value, mask, heads=2)[0], torch.cat(heads, 1))


def test_the_sentinel_withholds_the_other_modality():
    layer, (x, other) = BimodalAttention(4, 0).double(), torch.randn(2, 1, 3, 4, dtype=torch.double)
    torch.nn.init.normal_(layer.sentinel)
    key, value = layer.key_value(other[0]).chunk(2, -1)
    weights = (layer.query(x[0]) @ torch.cat([key, layer.sentinel[0]]).T / 2).softmax(1)
    close(layer(x, other, torch.ones(1, 3, dtype=torch.bool))[0], layer.norm(x[0] + weights[:, :3] @ value))


def test_umts_layer_is_torchs_pre_norm_layer_when_positions_are_zero():
    ours = EncoderLayer(8, 2, 0).double()
    theirs = torch.nn.TransformerEncoderLayer(8, 2, 32, 0, batch_first=True, norm_first=True).double()
    attention = ours.attention
    for kind in ("weight", "bias"):
        joined = torch.cat([getattr(part, kind) for part in (attention.query, attention.key, attention.value)])
        getattr(theirs.self_attn, f"in_proj_{kind}").data = joined
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = (
        attention.out,
        ours.feed_forward[1],
        ours.feed_forward[4],
    )
    x, mask = torch.randn(1, 5, 8, dtype=torch.double), torch.ones(1, 5, dtype=torch.bool)
    assert not torch.allclose(ours(x, mask), theirs(x))
    ours.positions.weight.data.zero_()
    close(ours(x, mask), theirs(x))


def test_the_hallucination_loss_is_two_mean_squared_errors_and_silence_uses_the_guess():
    net, clips = network("jav"), batch([6, 3], silent=[0])
    streams = net.encode(clips)
    guesses = net.hallucinate(streams, clips)
    close(
        hallucination_loss(guesses, streams, clips),
        [0, sum(F.mse_loss(g[1, :3], s[1, :3]) for g, s in zip(guesses, streams, strict=True))],
    )
    close(net(clips)[0], net.primary(streams[0], guesses[1], clips.mask)[0])


def test_low_rank_fusion_equals_the_full_tensor():
    net, clips = network("lowrank"), batch([3])
    m, n = (layer.weight.view(net.fusion.rank, -1, layer.in_features) for layer in (net.fusion.m, net.fusion.n))
    core = torch.einsum("rki,rkj->ijk", m, n)  # Eq. 5
    w_v, w_a = (torch.cat([layer.weight, layer.bias[:, None]], 1) for layer in (net.picture, net.sound))
    full = torch.einsum("ijk,iv,ja,hk->vah", core, w_v, w_a, net.widen.weight)  # Eq. 2
    f_v, f_a = (F.pad(x[0], (0, 1), value=1) for x in (clips.picture, clips.sound))
    close(net.fuse(clips.picture, clips.sound)[0], torch.einsum("vah,sv,sa->sh", full, f_v, f_a))  # Eq. 1
    assert net.fuse(clips.picture, 0 * clips.sound)[0].std(0).min() > 0  # Silence does not erase the picture.


def test_the_count_sketch_is_that_of_the_outer_product():
    fusion, (a, b) = CompactFusion(4, 2).double(), torch.randn(2, 4, dtype=torch.double)
    expected = torch.zeros(16, dtype=torch.double)
    for i in range(4):
        for j in range(4):
            expected[(fusion.bins[0, i] + fusion.bins[1, j]) % 16] += (
                fusion.signs[0, i] * fusion.signs[1, j] * a[i] * b[j]
            )
    close(fusion.sketch(a, b), expected)


def test_temporal_context_is_equation_7():
    net, clips = network("lowrank"), batch([6])
    layer, fused = net.context, net.fuse(clips.picture, clips.sound)[0]
    w = dict(zip([-3, -2, -1, 1, 2, 3], layer.around.weight.chunk(6, 1), strict=True))
    context = fused
    for _ in range(2):
        context = [sum(w[j] @ context[s + j] for j in w if 0 <= s + j < 6) + layer.centre(fused[s]) for s in range(6)]
    close(net.encode(clips)[0], torch.stack(context))


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_weak_losses_are_equations_8_to_19(aggregation):
    net, clips, tags = network("lowrank", aggregation=aggregation), batch([6, 2, 5, 4]), [1, 1, 0, 0]
    score_margins, variation_margins, videos, means = [], [], [], []
    for row in range(4):
        c = net.encode(one(clips, row))[0]
        p = net.score(c).sigmoid().flatten()
        phi = [
            (2 - F.cosine_similarity(c[s - 1], c[s], 0) - F.cosine_similarity(c[s], c[s + 1], 0)) / 4
            for s in range(1, len(c) - 1)
        ]
        score_margins.append(max(abs(a - b) for a in p for b in p).item())
        variation_margins.append(max((abs(a - b).item() for a in phi for b in phi), default=0))
        means.append(p.mean().item())
        videos.append(
            {
                "attention": net.score((net.gate(c).softmax(0) * c).sum(0)).sigmoid(),
                "mini-net": net.gate((net.score(c).softmax(0) * c).sum(0)).sigmoid(),
                "noisy-or": 1 - (1 - p).prod(),
                "ranking": p.max(),
            }[aggregation].item()
        )

    def hinge(x):
        return max(0, 1 - sum(x[:2]) / 2 + sum(x[2:]) / 2)

    entropy = -sum(math.log(p if tag else 1 - p) for p, tag in zip(videos, tags, strict=True)) / 4
    expected = {
        "score": hinge(score_margins),
        "variation": hinge(variation_margins),
        "video": hinge(videos) if aggregation == "ranking" else entropy,
        "margins": sum(score_margins + variation_margins) / 4,
        "scores": sum(means) / 4,
    }
    assert {name: loss.item() for name, loss in net.losses(clips, torch.tensor(tags).bool()).items()} == pytest.approx(
        expected
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(401, 499))
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((0.3, 1), abs=0.007)
    assert ((dropped.flatten()[7::8] == 0).float().mean().item()) == pytest.approx(0.3, abs=0.015)  # a word's top byte


def test_umt_has_the_papers_sizes():
    from avfeat.networks.umt import UMT

    net = UMT(Shape(2048, 2048), **find_model("umt").card.options)
    assert (net.bottleneck.tokens.shape, net.decoders[0].own.heads, net.decoders[0].feed_forward[1].out_features) == (
        (4, 256),
        8,
        1024,
    )
