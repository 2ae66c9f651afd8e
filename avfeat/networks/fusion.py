"""Ways to fuse a clip's picture and sound: the low-rank tensor of Ye et al. (2021), and those of their Table 4."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LowRankFusion(nn.Module):
    """Eqs. 5 and 6: each slice of the core tensor is a sum of `rank` outer products."""

    def __init__(self, inner: int, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.m, self.n = (nn.Linear(inner, rank * inner, bias=False) for _ in range(2))

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return (self.m(picture) * self.n(sound)).unflatten(-1, (self.rank, -1)).sum(-2)  # Eq. 6


class FactorisedFusion(LowRankFusion):
    """Factorised bilinear pooling (Yu et al., 2017): the same product, then power and L2 normalisation."""

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return _power_normalise(super().forward(picture, sound))


class CompactFusion(nn.Module):
    """Compact bilinear pooling (Gao et al., 2016): a count sketch of the outer product, taken by FFT."""

    signs: Tensor
    bins: Tensor

    def __init__(self, inner: int, rank: int) -> None:
        super().__init__()
        self.out = nn.Linear(2 * rank * inner, inner)
        self.register_buffer("signs", torch.randint(2, (2, inner)) * 2.0 - 1)
        self.register_buffer("bins", torch.randint(self.out.in_features, (2, inner)))

    def sketch(self, picture: Tensor, sound: Tensor) -> Tensor:
        size = self.out.in_features
        a, b = (
            torch.fft.rfft(x.new_zeros(*x.shape[:-1], size).index_add(-1, bins, x * signs))
            for x, signs, bins in zip((picture, sound), self.signs, self.bins, strict=True)
        )
        return torch.fft.irfft(a * b, size)

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return self.out(_power_normalise(self.sketch(picture, sound)))


class SumFusion(nn.Module):
    def __init__(self, inner: int, rank: int) -> None:
        super().__init__()

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return picture + sound


class ConcatenatedFusion(nn.Module):
    def __init__(self, inner: int, rank: int) -> None:
        super().__init__()
        self.out = nn.Linear(2 * inner, inner)

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return self.out(torch.cat([picture, sound], -1))


class MlpFusion(nn.Module):
    """After MINI-Net: a perceptron over both modalities, added to the picture."""

    def __init__(self, inner: int, rank: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2 * inner, rank * inner), nn.ReLU(), nn.Linear(rank * inner, inner))

    def forward(self, picture: Tensor, sound: Tensor) -> Tensor:
        return picture + self.mlp(torch.cat([picture, sound], -1))


FUSIONS = {
    "lowrank": LowRankFusion,
    "sum": SumFusion,
    "concatenation": ConcatenatedFusion,
    "mlp": MlpFusion,
    "compact": CompactFusion,
    "factorised": FactorisedFusion,
}


def _power_normalise(x: Tensor) -> Tensor:
    return F.normalize(x * (x.abs() + 1e-8).rsqrt(), dim=-1)
