"""Small steps in building an OpenVINO graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops


def constant(node: Any, place: int) -> Any:
    source = node.input_value(place).get_node()
    return source.get_data() if source.get_type_name() == "Constant" else None


def floats(array: np.ndarray) -> Any:
    return ops.constant(np.ascontiguousarray(array, np.float32))


def reshape(x: Any, shape: Sequence[int]) -> Any:
    return ops.reshape(x, list(shape), False)


def channels_last(x: Any) -> Any:
    """OpenVINO's convolutions hold their data channels-last already. It notices, and moves nothing, only if the
    transpose comes with a reshape that joins or parts exactly two dimensions."""
    batch, channels, *sizes = x.shape
    x = reshape(x, [batch, channels, *sizes[:-2], -1])
    return reshape(ops.transpose(x, [0, *range(2, len(x.shape)), 1]), [batch, *sizes, channels])


def channels_first(x: Any) -> Any:
    batch, *sizes, channels = x.shape
    x = reshape(x, [batch, *sizes[:-2], -1, channels])
    return reshape(ops.transpose(x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)]), [batch, channels, *sizes])
