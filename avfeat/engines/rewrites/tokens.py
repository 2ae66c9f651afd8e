"""Skipping the tokens that nothing reads.

A vision transformer computes (batch, tokens, width) and then keeps one token. Only attention mixes tokens: every layer
after the last attention treats each token alone. So the kept token can be picked straight after that attention, and the
remaining layers run on one token instead of fifty.
"""

from typing import Any

import openvino.opset13 as ops
from openvino.utils.node_factory import NodeFactory

from avfeat.engines.rewrites.nodes import constant_input, reshape

_ELEMENTWISE = ("Add", "Multiply", "Relu", "Gelu", "Swish")


def pick_token_early(gather: Any, model: Any) -> None:
    """If `gather` keeps one token, replace the layers before it by copies that compute only that token."""
    index, axis = constant_input(gather, 1), constant_input(gather, 2)
    if index is None or index.ndim != 0 or axis != 1 or len(gather.get_input_shape(0)) != 3:
        return
    narrowable = _layers_read_only_through(gather, model)
    copies: dict[str, Any] = {}

    def one_token(value: Any) -> Any:
        """`value`, with only the kept token: (batch, 1, width)."""
        if len(value.shape) < 2 or list(value.shape)[-2] == 1:  # A bias or scale, which all tokens share.
            return value
        layer = value.get_node()
        name = layer.get_name()
        if name not in narrowable:
            return ops.gather(value, index[None], -2).output(0)
        if name not in copies:
            inputs, count = layer.input_values(), _inputs_read_by_token(layer)
            inputs = [one_token(each) for each in inputs[:count]] + inputs[count:]
            copies[name] = NodeFactory("opset13").create(layer.get_type_name(), inputs, layer.get_attributes())
        return copies[name].output(0)

    gather.output(0).replace(reshape(one_token(gather.input_value(0)), list(gather.shape)).output(0))


def _layers_read_only_through(gather: Any, model: Any) -> set[str]:
    """The names of the layers that treat each token alone, and whose output reaches nothing but `gather`."""
    names = {gather.get_name()}
    for layer in reversed(model.get_ordered_ops()):
        if _inputs_read_by_token(layer):
            readers = {use.get_node().get_name() for use in layer.output(0).get_target_inputs()}
            if readers <= names:
                names.add(layer.get_name())
    return names


def _inputs_read_by_token(layer: Any) -> int:
    """How many of a layer's first inputs it reads one token at a time; 0 if it may mix tokens."""
    kind = layer.get_type_name()
    if kind in _ELEMENTWISE:
        return layer.get_input_size()
    if kind == "MatMul" and not layer.get_attributes()["transpose_a"] and len(layer.get_input_shape(1)) == 2:
        return 1  # a linear layer
    if kind == "MVN":
        axes = constant_input(layer, 1)
        if axes is not None and axes.tolist() in ([-1], [len(layer.shape) - 1]):
            return 1  # a LayerNorm
    return 0
