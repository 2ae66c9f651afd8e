"""Small steps in building an OpenVINO graph.

A graph is made of *nodes* (layers), and each node reads *values* (other nodes' outputs). OpenVINO's Python classes
carry no types, so both are `Any` here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops
import torch

FP32, BF16 = openvino.Type.f32, openvino.Type.bf16
_KEEP_FP32 = "avfeat_keep_fp32"


def constant_input(node: Any, position: int) -> Any:
    """The array that a node's input holds, or None if that input is computed."""
    source = node.input_value(position).get_node()
    return source.get_data() if source.get_type_name() == "Constant" else None


def fp32_constant(array: np.ndarray) -> Any:
    return ops.constant(np.ascontiguousarray(array, np.float32))


def bf16_constant(array: np.ndarray) -> Any:
    """Rounded by torch, to the nearest. OpenVINO's own conversion leans towards zero, which adds up over layers."""
    rounded = torch.from_numpy(np.require(array, np.float32, "W")).bfloat16()
    tensor = openvino.Tensor(BF16, list(array.shape))
    tensor.data.view(np.int16)[...] = rounded.view(torch.int16).numpy()
    return openvino.op.Constant(tensor, shared_memory=True)


def keep_fp32(node: Any) -> Any:
    """Mark a node that `use_bf16` must leave alone."""
    node.get_rt_info()[_KEEP_FP32] = "yes"
    return node


def is_kept_fp32(node: Any) -> bool:
    return _KEEP_FP32 in node.get_rt_info()


def reshape(x: Any, shape: Sequence[int]) -> Any:
    return ops.reshape(x, list(shape), False)


def channels_last(x: Any) -> Any:
    """From (batch, channels, *sizes) to (batch, *sizes, channels).

    OpenVINO's convolutions hold their data channels-last already. It notices, and moves nothing, only if the transpose
    comes with a reshape that joins or parts exactly two dimensions.
    """
    batch, channels, *sizes = x.shape
    x = reshape(x, [batch, channels, *sizes[:-2], -1])
    return reshape(ops.transpose(x, [0, *range(2, len(x.shape)), 1]), [batch, *sizes, channels])


def channels_first(x: Any) -> Any:
    """The reverse of `channels_last`."""
    batch, *sizes, channels = x.shape
    x = reshape(x, [batch, *sizes[:-2], -1, channels])
    return reshape(ops.transpose(x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)]), [batch, channels, *sizes])
