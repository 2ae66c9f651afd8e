"""From a torch network to a compiled OpenVINO graph that has been checked against it."""

import gc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from avfeat.cards import BackboneCard
from avfeat.engines.fidelity import clip_rows, is_faithful, lowest_cosine, trial_inputs
from avfeat.engines.hardware import Hardware, release_memory
from avfeat.engines.openvino import ConversionError, OpenVinoEngine, configuration, core, import_openvino
from avfeat.observer import note

_HEAVY_GFLOP = 20  # Heavier networks are checked on fewer inputs.


def convert(
    card: BackboneCard, weights: Path, shape: tuple[int, ...], hardware: Hardware, may_use_bf16: bool
) -> OpenVinoEngine:
    """In bf16 if that is allowed and, with these weights, close enough to torch's fp32. Otherwise in fp32."""
    network = card.module().build(card, weights)
    note(f"Converting {card.name} for this processor, once")
    count = 1
    if may_use_bf16:
        count = 2 if card.gflop > _HEAVY_GFLOP else 4
    inputs = trial_inputs(card.input, shape[1:], count)
    try:
        model, outputs = _trace(network, inputs, shape)
        # A few of Whisper's single states swing with the least rounding, so the rows that are stored are what count.
        expected = clip_rows(outputs, card.input)
        del network  # Each step holds its own copy of the weights.
        gc.collect()
        if may_use_bf16:
            engine = _compile(model.clone(), shape, hardware, bf16=True)
            if is_faithful(clip_rows(_run(engine, inputs), card.input), expected, engine.precision):
                return engine
            del engine
        engine = _compile(model, shape, hardware, bf16=False)
        found = clip_rows(_run(engine, inputs), card.input)
    except Exception as error:  # The converter has no one type of error.
        raise ConversionError((str(error).strip() or repr(error)).splitlines()[-1]) from error
    if not is_faithful(found, expected, "fp32"):
        raise ConversionError(f"its results differ from torch's, with a cosine of {lowest_cosine(found, expected):.5f}")
    return engine


def _trace(network: torch.nn.Module, inputs: np.ndarray, shape: tuple[int, ...]) -> tuple[Any, np.ndarray]:
    """The network as an OpenVINO model, and torch's outputs for `inputs`. The traced pass counts as one.

    It takes no more than a batch, since a network may have its batch size written into the trace.
    """
    outputs = []
    whole = torch.nn.Sequential(network)
    whole.register_forward_hook(lambda module, arguments, output: outputs.append(output))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example, *others = torch.from_numpy(inputs).split(shape[0])
        traced = torch.jit.trace(whole.eval(), example, check_trace=False)
        model = import_openvino().convert_model(traced, example_input=example, input=[[-1, *shape[1:]]])
        expected = torch.cat([outputs[0], *map(network, others)])
    return model, expected.numpy()


def _compile(model: Any, shape: tuple[int, ...], hardware: Hardware, bf16: bool) -> OpenVinoEngine:
    from avfeat.engines.rewrites import rewrite
    from avfeat.engines.rewrites.half import precision_of

    if -1 not in shape:
        model.reshape(list(shape))
        rewrite(model, bf16)
    release_memory()
    compiled = core().compile_model(model, "CPU", configuration(hardware.lanes, hardware.cores))
    return OpenVinoEngine(compiled, shape, hardware.lanes, precision_of(model))


def _run(engine: OpenVinoEngine, inputs: np.ndarray) -> np.ndarray:
    starts = range(0, len(inputs), engine.batch)
    return np.concatenate([engine.run(list(inputs[start : start + engine.batch])) for start in starts])
