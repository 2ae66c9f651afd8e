"""A network as torch runs it, in fp32: on Apple's GPU, or on a CPU without OpenVINO."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

_ONE_AT_A_TIME = threading.Lock()  # Each call already uses every core, or the whole of Apple's GPU.


class EagerEngine:
    precision = "fp32"

    def __init__(self, network: nn.Module, batch: int, device: str = "cpu") -> None:
        self.network, self.batch, self.device = network.to(device), batch, device

    @torch.inference_mode()
    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with _ONE_AT_A_TIME:
            return self.network(torch.from_numpy(np.stack(inputs)).to(self.device)).cpu().numpy()
