"""SGD on every video of a batch at once, each from the same weights, without copying or changing a weight.

One step changes a linear layer's weights W by -rate * G'X, where X holds the layer's inputs and G the gradients at its
outputs, one row per clip. So the adapted layer gives xW' - rate * (xX')G. That is exact, and the product with W is
shared by the whole batch. For an input projection x is always X, so both xW' and the Gram matrix xX' are computed once.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PLAIN_LAYERS = (nn.Sequential, nn.ModuleList, nn.ParameterList, nn.ReLU, nn.GELU, nn.Dropout)


class _Layer:
    """One layer's change, for each video."""

    def update(self, inputs: Tensor, change: Tensor) -> None:
        """Take a step; `change` is -rate times the gradient at the layer's outputs."""
        raise NotImplementedError


class _Linear(_Layer):
    def __init__(self) -> None:
        self.inputs: Tensor | None = None  # X: (videos, rank, in)
        self.changes: Tensor | None = None  # -rate * G: (videos, rank, out)
        self.dense: Tensor | None = None  # (videos, in, out), once the rank is too high for the factors to be cheaper
        self.bias: Tensor | None = None
        self.fixed: tuple[Tensor, Tensor] | None = None  # an input that no weight affects, and its output
        self.gram: Tensor | None = None

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        if self.fixed and self.fixed[0] is x:
            return x, self.fixed[1]
        if self.dense is not None and self.bias is not None:
            return x, torch.baddbmm(self.bias, x, self.dense)
        self.weight, self.shared_bias = weight, bias
        y = F.linear(x, weight, bias)
        if self.inputs is not None and self.changes is not None:
            y = torch.baddbmm(y, x @ self.inputs.mT + 1, self.changes)  # The 1 is the bias's input.
        elif not x.requires_grad:
            self.fixed = x, y
        return x, y

    def update(self, inputs: Tensor, change: Tensor) -> None:
        if self.fixed:
            self.gram = inputs @ inputs.mT + 1 if self.gram is None else self.gram
            self.fixed = self.fixed[0], torch.baddbmm(self.fixed[1], self.gram, change)
            return
        if self.inputs is not None and self.changes is not None:
            inputs, change = torch.cat([self.inputs, inputs], 1), torch.cat([self.changes, change], 1)
        rank, (rows, columns) = inputs.shape[1], self.weight.shape
        factors_are_cheaper = rank * (rows + columns) < 0.75 * rows * columns
        if self.dense is None and factors_are_cheaper:
            self.inputs, self.changes = inputs, change
        else:
            self.dense = torch.baddbmm(self.weight.T if self.dense is None else self.dense, inputs.mT, change)
            self.bias = (self.shared_bias if self.bias is None else self.bias) + change.sum(1, keepdim=True)
            self.inputs = self.changes = None


class _LayerNorm(_Layer):
    def __init__(self) -> None:
        self.scale: Tensor | float = 0.0
        self.shift: Tensor | float = 0.0

    def __call__(
        self, x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        normal = F.layer_norm(x, shape, eps=eps)
        return normal, torch.addcmul(bias + self.shift, normal, weight + self.scale)

    def update(self, inputs: Tensor, change: Tensor) -> None:
        self.scale = self.scale + (inputs * change).sum(1, keepdim=True)
        self.shift = self.shift + change.sum(1, keepdim=True)


class _Positions(_Layer):
    """An embedding that each video reads once, one row per clip."""

    def __init__(self) -> None:
        self.change: Tensor | float = 0.0

    def __call__(self, indices: Tensor, weight: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        return indices, F.embedding(indices, weight) + self.change

    def update(self, inputs: Tensor, change: Tensor) -> None:
        self.change = self.change + change


_KINDS: dict[Callable[..., Tensor], type] = {F.linear: _Linear, F.layer_norm: _LayerNorm, F.embedding: _Positions}


class BatchedWeights(TorchFunctionMode):
    """Intercepts the calls of the layers that own `parameters`, and gives each video its own weights there."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self._owned = {id(parameter) for parameter in parameters}
        self._layers: dict[int, Any] = {}
        self._pending: dict[_Layer, tuple[Tensor, Tensor]] = {}
        self._calls: list[tuple[_Layer, Tensor, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _KINDS or (key := id(kwargs.get("weight", args[1]))) not in self._owned:
            return func(*args, **kwargs)
        if key not in self._layers:
            self._layers[key] = _KINDS[func]()
        inputs, outputs = self._current(self._layers[key])(*args, **kwargs)
        self._calls.append((self._layers[key], inputs, outputs))
        return outputs

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        with self:
            return function(*arguments)

    def step(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor], second_order: bool) -> None:
        """Add to the weights the gradient that `seeds` send back from `outputs`, through the calls since the last."""
        taps = [output for _, _, output in self._calls]
        changes = torch.autograd.grad(
            outputs, taps, seeds, retain_graph=True, create_graph=second_order, allow_unused=True
        )
        for (layer, inputs, _), change in zip(self._calls, changes, strict=True):
            if change is not None:  # applied when the layer next runs, which it may never do
                self._pending[layer] = inputs if second_order else inputs.detach(), change
        self._calls = []

    def moved(self, norm: nn.LayerNorm) -> tuple[Any, Any]:
        """How far a LayerNorm's scale and shift have moved."""
        layer = self._current(self._layers.get(id(norm.weight)) or _LayerNorm())
        return layer.scale, layer.shift

    def nudge(self, norm: nn.LayerNorm, scale: Any, shift: Any) -> None:
        if layer := self._layers.get(id(norm.weight)):
            layer.scale, layer.shift = layer.scale + scale, layer.shift + shift

    def _current(self, layer: Any) -> Any:
        if layer in self._pending:
            layer.update(*self._pending.pop(layer))
        return layer


def has_known_layers(network: nn.Module) -> bool:
    """Whether `BatchedWeights` is exact for this network, which also means that it masks padding.

    That holds for avfeat's own layers, if no weight is frozen or used twice and no hook steps in.
    """
    parameters = [parameter for _, parameter in network.named_parameters(remove_duplicate=False)]
    if len(set(parameters)) < len(parameters) or not all(parameter.requires_grad for parameter in parameters):
        return False
    return all(map(_is_known, network.modules()))


def _is_known(module: nn.Module) -> bool:
    if module._forward_hooks or module._forward_pre_hooks:
        return False
    if type(module) in (nn.Linear, nn.LayerNorm):
        return module.bias is not None
    return type(module) in _PLAIN_LAYERS or type(module).__module__.startswith("avfeat.networks.")
