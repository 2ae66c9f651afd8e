"""From a torch network to an OpenVINO model, by way of `torch.export`."""

import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any

import torch

from avfeat.engines.openvino import ConversionError, import_openvino


def to_openvino(network: torch.nn.Module, example: torch.Tensor, shape: Sequence[int]) -> Any:
    """`shape` is the input's, with -1 where it varies. There `example` must be longer than 1. Nothing is computed."""
    varying = {axis: torch.export.Dim.AUTO for axis, length in enumerate(shape) if length == -1}
    logging.getLogger("torch.fx.experimental.symbolic_shapes").setLevel(logging.ERROR)  # It reports harmless failures.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            with redirect_stderr(io.StringIO()):  # On failure it prints the whole graph.
                program = torch.export.export(network.eval(), (example,), dynamic_shapes=(varying or None,))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ConversionError(f"torch.export failed: {reason}") from error
        return import_openvino().convert_model(program, input=[list(shape)])
