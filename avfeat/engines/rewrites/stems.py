"""Filling the vector registers in a network's first convolution, which has few channels.

bf16 instructions multiply input channels two at a time, into sixteen output channels. With three input channels a
quarter of that is wasted, and with eight output channels half of the rest. In channels-last data, two neighbouring
columns of c channels are also one column of 2c channels. So the same convolution can be written with twice the channels
on either side, and no data has to move.
"""

from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.rewrites.nodes import channels_first, channels_last, fp32_constant, reshape
from avfeat.engines.rewrites.winograd import Axis

_COLOURS, _REGISTER_CHANNELS = 3, 16


def suits_pairing(kernel: np.ndarray, axes: tuple[Axis, ...]) -> bool:
    """Whether it takes colours, and steps along them two columns at a time with a wide kernel."""
    columns = axes[-1]
    return (
        kernel.shape[1] == _COLOURS and len(axes) > 1 and columns.stride == 2 < columns.taps and not columns.length % 2
    )


def paired_convolution(x: Any, kernel: np.ndarray, axes: tuple[Axis, ...]) -> Any:
    """From (batch, *lengths, in channels) to (batch, out channels, *outputs). `kernel` is (out, in, *taps)."""
    out_channels, in_channels = kernel.shape[:2]
    *others, columns = axes
    together = 2 if 2 * out_channels <= _REGISTER_CHANNELS and columns.outputs % 2 == 0 else 1  # output columns
    paired = _paired_kernel(kernel, together, odd_padding=columns.padding % 2)
    before = (columns.padding + 1) // 2
    after = max(columns.outputs - together + paired.shape[-1] - before - columns.length // 2, 0)
    paddings = [axis.padding for axis in others]
    x = reshape(x, [*list(x.shape)[:-2], columns.length // 2, 2 * in_channels])
    product = ops.convolution(
        channels_first(x),
        fp32_constant(paired),
        [*(axis.stride for axis in others), together],
        [*paddings, before],
        [*paddings, after],
        [1] * len(axes),
    )
    if together == 1:
        return product
    return channels_first(reshape(channels_last(product), [x.shape[0], *(axis.outputs for axis in axes), out_channels]))


def _paired_kernel(kernel: np.ndarray, together: int, odd_padding: int) -> np.ndarray:
    """From (out, in, *taps) to (together * out, 2 * in, *taps), where the last axis now counts pairs of columns."""
    taps = kernel.shape[-1]
    pairs = (odd_padding + taps + 1) // 2 + together - 1
    wide = np.zeros((together, *kernel.shape[:-1], 2 * pairs), np.float32)
    for column in range(together):
        start = odd_padding + 2 * column
        wide[column, ..., start : start + taps] = kernel
    wide = wide.reshape(-1, *kernel.shape[1:-1], pairs, 2)
    return np.moveaxis(wide, -1, 1).reshape(len(wide), -1, *kernel.shape[2:-1], pairs)
