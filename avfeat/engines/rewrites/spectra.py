"""A faster short-time Fourier transform. OpenVINO's own takes 6 s for one Whisper window; this takes milliseconds."""

from typing import Any

import numpy as np
import openvino.opset13 as ops

from avfeat.engines.rewrites.nodes import constant_input, fp32_constant, keep_fp32, reshape


def replace_stft(node: Any) -> None:
    """Copy the signal's overlapping frames into rows, then transform all the rows at once."""
    signal = node.input_value(0)  # (batch, samples)
    window, size, hop = (constant_input(node, position) for position in (1, 2, 3))
    if window is None or size is None or hop is None or len(window) != size or len(signal.shape) != 2:
        return
    starts = np.arange(0, signal.shape[1] - size + 1, hop)
    frames = ops.gather(signal, (starts[:, None] + np.arange(size)).astype(np.int32), 1)  # (batch, frames, size)
    if int(size).bit_count() == 1:  # OpenVINO's FFT is fast only at powers of two.
        spectrum = ops.rdft(ops.multiply(frames, fp32_constant(window)), [2])
    else:
        # Windowing and transforming are both linear, so together they are one (size, frequencies * 2) matrix.
        basis = np.fft.rfft(np.diag(window.astype(float))).view(float)
        product = keep_fp32(ops.matmul(frames, fp32_constant(basis), False, False))
        spectrum = reshape(product, [signal.shape[0], len(starts), -1, 2])
    # The spectrum is (batch, frames, frequencies, 2): real and imaginary parts.
    if node.get_attributes()["transpose_frames"]:
        spectrum = ops.transpose(spectrum, [0, 2, 1, 3])
    node.output(0).replace(spectrum.output(0))
