"""A network on an NVIDIA GPU: in fp16, channels-last, and replayed as a CUDA graph."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avfeat.errors import AvfeatError

# One batch computes on a GPU at a time, whichever network it is for. So a batch that finds too little memory is
# really too large, and not just waiting for another to end.
_COMPUTING: dict[str, threading.Lock] = defaultdict(threading.Lock)


class CudaEngine:
    """Inputs are arrays, or tensors on the GPU whose computing has ended."""

    def __init__(self, network: nn.Module, batch: int, device: str, precision: str = "fp16") -> None:
        self.batch, self.device, self.precision = batch, device, precision
        self._computing, self._stream = _COMPUTING[device], torch.cuda.Stream(device)
        self._replay: _Replay | None = None
        with self._turn():
            try:
                self._network = channels_last(network.to(device))
            except torch.OutOfMemoryError as error:
                raise _too_little_memory(device) from error

    @torch.inference_mode()
    def record(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        """From now on, replay the kernels of a batch of this shape, if it fits in memory.

        Only for a network that runs the same kernels for every input. No other thread may be using the GPU.
        """
        with self._turn(), suppress(torch.OutOfMemoryError):
            self._replay = _Replay(self._forward, torch.zeros(shape, dtype=dtype, device=self.device), self._stream)

    @torch.inference_mode()
    def run(self, inputs: Sequence[Any]) -> np.ndarray:
        tensors = _pinned(inputs)  # while another lane computes
        outputs: list[np.ndarray] = []
        with self._turn():
            while len(outputs) < len(tensors):
                part = tensors[len(outputs) :][: self.batch]
                try:
                    outputs.extend(self._compute(part))
                    continue
                except torch.OutOfMemoryError as error:
                    if self.batch == 1:
                        raise _too_little_memory(self.device) from error
                self.batch, self._replay = self.batch // 2, None
                torch.cuda.empty_cache()  # Only here, past `except`, is the failed attempt's memory free.
        return np.stack(outputs)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._computing, torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def _compute(self, tensors: list[Tensor]) -> np.ndarray:
        batch = torch.stack([tensor.to(self.device, non_blocking=True) for tensor in tensors])
        outputs = (self._replay or self._forward)(batch).cpu().numpy()
        for row in np.flatnonzero(~np.isfinite(outputs.reshape(len(outputs), -1)).all(axis=1)):
            with _exact_convolutions():  # It overflowed fp16.
                outputs[row] = self._network(batch[row : row + 1])[0].cpu().numpy()
        return outputs

    def _forward(self, batch: Tensor) -> Tensor:
        if self.precision == "fp32":
            with _exact_convolutions():
                return self._network(batch)
        with torch.autocast(batch.device.type, torch.float16, cache_enabled=False):  # A CUDA graph can use no cache.
            return self._network(batch).float()


class _Replay:
    """A network's kernels for one full batch, recorded once and then launched by a single call.

    Launching hundreds of them one by one would take turns with the decoding threads for Python's lock.
    """

    def __init__(self, forward: Callable[[Tensor], Tensor], inputs: Tensor, stream: torch.cuda.Stream) -> None:
        self._inputs = inputs
        forward(self._inputs)  # cuDNN chooses its kernels, which it cannot do while recording.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = forward(self._inputs)

    def __call__(self, batch: Tensor) -> Tensor:
        self._inputs[: len(batch)] = batch
        self._graph.replay()
        return self._outputs[: len(batch)]


def channels_last(network: nn.Module) -> nn.Module:
    """The layout that tensor cores read. A convolution's output follows its weights', so this is all it takes."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
            module.weight.data = module.weight.data.contiguous(memory_format=layout)
    return network


def _pinned(inputs: Sequence[Any]) -> list[Tensor]:
    """Each array as a tensor in pinned memory, which the GPU copies from fastest. torch reuses such memory."""
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    if not arrays:
        return list(inputs)
    dtype = getattr(torch, arrays[0].dtype.name)
    pinned = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=True)
    np.stack(arrays, out=pinned.numpy())
    rows = iter(pinned)
    return [next(rows) if isinstance(each, np.ndarray) else each for each in inputs]


def _exact_convolutions() -> AbstractContextManager[Any]:
    """Left alone, cuDNN rounds fp32 inputs to 11 bits."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _too_little_memory(device: str) -> AvfeatError:
    return AvfeatError(
        f"{device} has too little free memory for even one input. Free some, or pass --device cpu; "
        "finished videos are kept."
    )
