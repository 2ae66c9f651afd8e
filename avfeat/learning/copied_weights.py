"""SGD on one video, for any network: each step makes new weights, and the trained ones stay as they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


class _Caller(nn.Module):
    """`functional_call` only calls `forward`. This one calls any of the network's methods."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


class CopiedWeights:
    """Has the same methods as `BatchedWeights`."""

    def __init__(self, network: nn.Module, parameters: Iterable[Tensor]) -> None:
        self._caller = _Caller(network)
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in self._caller.named_parameters()}
        self._weights = {self._names[parameter]: parameter for parameter in parameters if parameter.requires_grad}

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        # cuDNN's recurrent layers have no second derivative, and no first one with dropout off.
        with torch.backends.cudnn.flags(enabled=False):
            return functional_call(self._caller, self._weights, (function, *arguments))

    def step(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor], second_order: bool) -> None:
        weights = list(self._weights.values())
        changes = torch.autograd.grad(
            outputs, weights, seeds, retain_graph=True, create_graph=second_order, materialize_grads=True
        )
        for name, weight, change in zip(list(self._weights), weights, changes, strict=True):
            self._weights[name] = weight + change

    def moved(self, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
        scale, shift = (self._weights[self._names[trained]] - trained for trained in (norm.weight, norm.bias))
        return scale.detach(), shift.detach()

    def nudge(self, norm: nn.LayerNorm, scale: Tensor, shift: Tensor) -> None:
        for trained, change in ((norm.weight, scale), (norm.bias, shift)):
            self._weights[self._names[trained]] = self._weights[self._names[trained]] + change
