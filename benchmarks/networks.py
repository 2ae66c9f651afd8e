"""Each converted network alone, against the processor's arithmetic peak.

python -m benchmarks.networks WORK
"""

import argparse
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines.choice import load_engine
from avfeat.engines.devices import usable_cores
from avfeat.engines.hardware import Hardware, input_shape
from avfeat.engines.openvino import import_openvino
from benchmarks.extraction import checkpoints


def peak_gflops() -> float:
    """The best of a few large fp32 matrix products, by OpenVINO. NumPy's reach half of that on some processors."""
    openvino, matrix, best = import_openvino(), np.random.default_rng(0).random((3072, 3072), np.float32), math.inf
    rows = openvino.opset13.parameter(matrix.shape, np.float32)
    model = openvino.Model([openvino.opset13.matmul(rows, matrix, False, True)], [rows])
    request = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    for _ in range(10):
        started = time.perf_counter()
        request.infer([matrix], share_inputs=True, share_outputs=True)
        best = min(best, time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / best / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work, hardware, peak = parser.parse_args().work, Hardware(["cpu"], usable_cores()), peak_gflops()
    os.environ["AVFEAT_CACHE"] = str(work / "cache")
    print(f"| Network | Precision | GFLOP, direct | One input | GFLOP/s | Of the fp32 peak ({peak:.0f}) |")
    print("|---" * 6 + "|")
    paths = checkpoints(work, "slowfast,resnet3d34,panns,clip,whisper")
    for name, precision in product(paths, ("fp32", "auto")):
        card = backbone_card(name)
        engine = load_engine(card, find_checkpoint(card, paths[name]), replace(hardware, precision=precision), 2.0)
        data = np.random.default_rng(0).integers(256, size=input_shape(card, 2.0), dtype=np.uint8)
        batch = [data if card.input.modality == "picture" else data / np.float32(255)] * engine.batch
        with ThreadPoolExecutor(hardware.lanes) as lanes:
            for turns in (1, 4):  # The first warms up.
                started = time.perf_counter()
                list(lanes.map(engine.run, [batch] * hardware.lanes * turns))
                seconds = (time.perf_counter() - started) / (engine.batch * hardware.lanes * turns)
        rate = card.gflop / seconds
        figures = f"{card.gflop:g} | {1e3 * seconds:.0f} ms | {rate:.0f} | {rate / peak:.0%}"
        print(f"| `{name}` | {engine.precision} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
