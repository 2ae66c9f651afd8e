"""Networks as torch runs them: in fp32 as the reference, and in half precision on NVIDIA GPUs."""

import copy
import queue
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from avfeat.errors import AvfeatError

_ONE_AT_A_TIME = threading.Lock()  # Each call already uses every core, or the whole of Apple's GPU.


class EagerEngine:
    def __init__(self, network: nn.Module, batch: int, device: str = "cpu") -> None:
        self.network, self.batch, self.device = network.to(device), batch, device

    @torch.inference_mode()
    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        with _ONE_AT_A_TIME:
            return self.network(torch.from_numpy(np.stack(inputs)).to(self.device)).cpu().numpy()


class CudaEngine:
    """Two lanes a GPU, each with its own stream, so that one batch is copied in while another is computed."""

    def __init__(self, network: nn.Module, batch: int, devices: Sequence[str]) -> None:
        self.batch = batch
        self._lanes: queue.SimpleQueue[tuple[nn.Module, torch.cuda.Stream]] = queue.SimpleQueue()
        copies = [channels_last(copy.deepcopy(network).to(device)) for device in devices]
        for own, device in [*zip(copies, devices, strict=True)] * 2:
            torch.cuda.synchronize(device)
            self._lanes.put((own, torch.cuda.Stream(device)))

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        network, stream = lane = self._lanes.get()
        try:
            # torch keeps pinned blocks for reuse, so asking for one each time costs little.
            pinned = torch.empty(
                (len(inputs), *inputs[0].shape),
                dtype=torch.from_numpy(np.empty(0, inputs[0].dtype)).dtype,
                pin_memory=True,
            )
            np.stack(inputs, out=pinned.numpy())
            with torch.cuda.device(stream.device), torch.cuda.stream(stream):
                outputs, self.batch = within_memory(network, pinned, stream.device, self.batch)
            return outputs
        finally:
            self._lanes.put(lane)


def within_memory(network: nn.Module, inputs: Tensor, device: torch.device, batch: int) -> tuple[np.ndarray, int]:
    """Run in batches of at most `batch`, halving that until they fit. Returns the size that did."""
    while True:
        try:
            parts = [half_precision(network, part.to(device, non_blocking=True)).cpu() for part in inputs.split(batch)]
            return torch.cat(parts).numpy(), batch
        except torch.OutOfMemoryError as error:
            if not (batch := min(batch, len(inputs)) // 2):
                raise AvfeatError(
                    f"{device} has too little free memory for even one input. Free some, or pass --device cpu; "
                    "finished videos are kept."
                ) from error
        torch.cuda.empty_cache()


@torch.inference_mode()
def half_precision(network: nn.Module, inputs: Tensor) -> Tensor:
    """An input that overflows fp16 is run again in fp32."""
    with torch.autocast(inputs.device.type, torch.float16):
        outputs = network(inputs).float()
    if (overflowed := ~outputs.flatten(1).isfinite().all(1)).any():
        outputs[overflowed] = network(inputs[overflowed])
    return outputs


def channels_last(network: nn.Module) -> nn.Module:
    """The layout that tensor cores read. A convolution's output follows its weights', so this is all it takes."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
            module.weight.data = module.weight.data.contiguous(memory_format=layout)
    return network
