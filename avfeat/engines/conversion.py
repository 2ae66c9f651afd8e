"""From a torch network to a compiled OpenVINO graph that has been checked against it."""

import gc
from pathlib import Path
from typing import Any

import numpy as np
import torch

from avfeat.cards import BackboneCard
from avfeat.engines.exporting import to_openvino
from avfeat.engines.fidelity import clip_rows, is_faithful, lowest_cosine, trial_inputs
from avfeat.engines.hardware import Hardware, release_memory
from avfeat.engines.openvino import ConversionError, OpenVinoEngine, configuration, core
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
        model = _export(network, inputs[0], shape)
        # A few of Whisper's single states swing with the least rounding, so the rows that are stored are what count.
        expected = clip_rows(_torch_outputs(network, inputs, shape[0]), card.input)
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


def _export(network: torch.nn.Module, example: np.ndarray, shape: tuple[int, ...]) -> Any:
    batch = shape[0]
    if -1 in shape:  # Where the inputs' length varies, so does the batch's, and torch takes a length of 1 as fixed.
        batch, shape = 2, (-1, *shape[1:])
    return to_openvino(network, torch.from_numpy(np.stack([example] * batch)), shape)


def _torch_outputs(network: torch.nn.Module, inputs: np.ndarray, batch: int) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([network(part) for part in torch.from_numpy(inputs).split(batch)]).numpy()


def _compile(model: Any, shape: tuple[int, ...], hardware: Hardware, bf16: bool) -> OpenVinoEngine:
    from avfeat.engines.rewrites import rewrite
    from avfeat.engines.rewrites.half import precision_of

    if -1 not in shape:
        rewrite(model, bf16)
    release_memory()
    compiled = core().compile_model(model, "CPU", configuration(hardware.lanes, hardware.cores))
    return OpenVinoEngine(compiled, shape, hardware.lanes, precision_of(model))


def _run(engine: OpenVinoEngine, inputs: np.ndarray) -> np.ndarray:
    starts = range(0, len(inputs), engine.batch)
    return np.concatenate([engine.run(list(inputs[start : start + engine.batch])) for start in starts])
