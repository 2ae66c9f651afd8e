"""Choosing bf16 or fp32 for each layer.

bf16 keeps 8 bits of a number. Processors that have it multiply twice as fast in it, and still add up in fp32. So:

- Convolutions and matrix products take bf16, unless they are small or marked by `keep_fp32`.
- Layers that only move or activate numbers stay in bf16 if that is what they are given.
- All else takes fp32: normalisation, softmax, means, and a transformer's running sum of its blocks' outputs.
- A vision transformer's first layer, which embeds patches, stays in fp32. It would cause nine tenths of CLIP's error.
- Whatever leads to a logarithm stays in fp32, since a spectrum's quiet bands would drown in rounding.

OpenVINO's own bf16 mode makes none of these exceptions, and misses the fidelity that `fidelity` asks for.
"""

import math
from typing import Any

import openvino.opset13 as ops
from openvino.utils.node_factory import NodeFactory

from avfeat.engines.rewrites.nodes import BF16, FP32, bf16_constant, is_kept_fp32

_PRODUCTS = {"Convolution", "MatMul"}
_FOLLOWERS = {
    *("Add", "Multiply", "Relu", "Gelu", "Swish", "Sigmoid", "MaxPool", "AvgPool", "ScaledDotProductAttention"),
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "VariadicSplit", "Gather", "Slice"),
}
_MIN_MULTIPLICATIONS = 1e7  # in a batch; a smaller layer gains no time from bf16
_MIN_PATCH = 8  # pixels


def use_bf16(model: Any) -> None:
    """Give each node its inputs in the type that it should compute in; its output then has that type too."""
    nodes = model.get_ordered_ops()
    fixed, before_logarithm = _fixed_nodes(nodes), _nodes_before_logarithm(nodes)
    converted: dict[tuple[str, int], Any] = {}
    for node in nodes:
        if node.get_name() in fixed:
            continue
        wanted = BF16 if node.get_name() not in before_logarithm and _suits_bf16(node, fixed) else FP32
        for port in node.inputs():
            value = port.get_source_output()
            if value.get_element_type() in (FP32, BF16) and value.get_element_type() != wanted:
                key = value.get_node().get_name(), value.get_index()
                if key not in converted:
                    converted[key] = _convert(value, wanted)
                port.replace_source_output(converted[key].output(0))
        node.validate_and_infer_types()


def precision_of(model: Any) -> str:
    if any(node.get_type_name() in _PRODUCTS and node.get_element_type() == BF16 for node in model.get_ops()):
        return "bf16"
    return "fp32"


def _suits_bf16(node: Any, fixed: set[str]) -> bool:
    kind, values = node.get_type_name(), node.input_values()
    if is_kept_fp32(node) or _embeds_patches(node):
        return False
    if kind in _PRODUCTS:
        return values[1].get_element_type() == BF16 or _multiplications(node) >= _MIN_MULTIPLICATIONS
    if kind == "Convert":
        return values[0].get_element_type() == BF16
    if kind not in _FOLLOWERS:
        return False
    types = []
    for value in values:
        if value.get_node().get_name() not in fixed:
            types.append(value.get_element_type())
        elif kind == "Add" and sum(size > 1 for size in value.shape) > 1:
            return False  # Not a bias but a table of positions, with which a transformer's running sum begins.
    return BF16 in types and FP32 not in types


def _embeds_patches(node: Any) -> bool:
    return node.get_type_name() == "Convolution" and max(node.get_attributes()["strides"]) >= _MIN_PATCH


def _multiplications(node: Any) -> int:
    if node.get_type_name() == "Convolution":
        per_output = math.prod(list(node.get_input_shape(1))[1:])
    else:
        per_output = list(node.get_input_shape(0))[-1]
    return math.prod(node.shape) * per_output


def _convert(value: Any, wanted: Any) -> Any:
    source = value.get_node()
    if source.get_type_name() == "Constant" and wanted == BF16:
        return bf16_constant(source.get_data())
    if source.get_type_name() in ("Reshape", "Transpose") and wanted == BF16 and len(value.get_target_inputs()) == 1:
        # Converting before them lets it fuse with the arithmetic that made the numbers.
        inputs = [_convert(source.input_value(0), wanted).output(0), source.input_value(1)]
        return NodeFactory("opset13").create(source.get_type_name(), inputs, source.get_attributes())
    return ops.convert(value, wanted)


def _fixed_nodes(nodes: list[Any]) -> set[str]:
    """The names of the nodes that are the same for every input: weights, shapes, and what is computed from them."""
    names: set[str] = set()
    for node in nodes:
        sources = {value.get_node().get_name() for value in node.input_values()}
        if node.get_type_name() in ("Constant", "ShapeOf") or (sources and sources <= names):
            names.add(node.get_name())
    return names


def _nodes_before_logarithm(nodes: list[Any]) -> set[str]:
    names: set[str] = set()
    for node in reversed(nodes):
        if node.get_type_name() == "Log" or node.get_name() in names:
            names.update(value.get_node().get_name() for value in node.input_values())
    return names
