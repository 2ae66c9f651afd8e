"""One GPU's process: its networks, the threads that drive NVDEC, and CPU decoders on the other cores.

It takes a `Setup` and then `Round`s on stdin, and answers each round with updates, notes and at last `RoundEnded`.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import torch

from avfeat.errors import AvfeatError
from avfeat.extraction.decoders import Decoder, DecoderProcess, Deliver, Watchdog
from avfeat.extraction.decoding import connect_to_parent
from avfeat.extraction.gpu_reader import GpuReader, Unsuited
from avfeat.extraction.gpu_stage import Round, RoundEnded, Setup
from avfeat.extraction.messages import DecodeFailed, Message, Request
from avfeat.extraction.networks import Networks
from avfeat.extraction.reading import decode
from avfeat.extraction.stage import Update
from avfeat.extraction.worker import Worker
from avfeat.media.nvdec_reader import open_gpu
from avfeat.observer import Observer, observing

_NETWORK_RULES = "midpoint", "span", "frame-windows"
HUNG = 70  # the exit status
_CORES_FOR_THIS_PROCESS = 2  # Its threads share Python's lock, so they use little more than one.


class NvdecThread:
    """A decoder in the networks' own process, so that both can use the same memory on the GPU."""

    def __init__(self, device: str, networks_loaded: threading.Event) -> None:
        self._device, self._networks_loaded = device, networks_loaded
        self._requests: queue.SimpleQueue[tuple[Request, Deliver] | None] = queue.SimpleQueue()
        self._watchdog = Watchdog()
        self._cpu_seconds = 0.0
        threading.Thread(target=self._serve, daemon=True).start()

    def start(self, request: Request, deliver: Deliver) -> None:
        self._requests.put((request, deliver))

    def watch(self, seconds: float) -> None:
        if self._watchdog.has_hung(seconds):
            os._exit(HUNG)  # A thread cannot be killed. The stage redoes this process's videos without NVDEC.

    def cpu_seconds(self) -> float:
        return self._cpu_seconds

    def close(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while item := self._requests.get():
            request, deliver = item
            self._networks_loaded.wait()  # Recording a CUDA graph needs the GPU to itself.
            self._watchdog.start()
            try:
                last: Message = self._decode(request, partial(self._send, deliver))
            except Exception as error:  # Whatever the cause, a CPU decoder has the last word.
                last = DecodeFailed(str(error).strip().partition("\n")[0] or repr(error), lasting=False)
            self._watchdog.stop()
            self._cpu_seconds = time.thread_time()
            deliver(last)

    @torch.inference_mode()
    def _decode(self, request: Request, send: Deliver) -> Message:
        if any(rule.modality == "picture" and rule.rule not in _NETWORK_RULES for rule in request.rules.values()):
            raise Unsuited("a track needs its frames on the CPU")
        decoded = decode(replace(request, cores=1), send, partial(GpuReader, self._device))
        if decoded.damaged.any():  # FFmpeg counts errors for the whole process, so they may be another thread's.
            raise Unsuited("it may be damaged")
        return decoded

    def _send(self, deliver: Deliver, message: Message) -> None:
        self._watchdog.stop()
        deliver(message)
        self._watchdog.start()


class NvdecWorker(Worker):
    """Its first decoders are NVDEC threads. The rest are the usual processes, since both kinds can work at once."""

    def __init__(self, networks: Networks, threads: int) -> None:
        super().__init__(networks, self._next_decoder)
        self._threads, self.networks_loaded = threads, threading.Event()

    def _next_decoder(self) -> Decoder:
        if len(self._decoders) < self._threads:
            return NvdecThread(self.networks.hardware.devices[0], self.networks_loaded)
        return DecoderProcess()

    def _most_decoders(self) -> int:
        return self._threads + max(self.networks.hardware.cores - _CORES_FOR_THIS_PROCESS, 0)


class _Notes(Observer):
    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send

    def note(self, message: str) -> None:
        self._send(message)


def serve() -> None:
    receive, send = connect_to_parent()
    setup: Setup = receive()
    recipe = replace(setup.recipe, decoder="av") if setup.recipe.decoder == "nvdec" else setup.recipe
    networks = Networks(recipe, setup.checkpoints, setup.hardware)
    worker, nvdec_worker = Worker(networks), NvdecWorker(networks, setup.nvdec_threads)

    def updates(task: Round) -> Iterator[Update]:
        if not task.nvdec:
            yield from worker.run(task.jobs)
            return
        if setup.hardware.is_cuda:
            open_gpu(int(setup.hardware.devices[0].removeprefix("cuda:")))  # before torch makes the context its way
        nvdec_worker.networks_loaded.clear()
        for update in nvdec_worker.run(task.jobs):
            nvdec_worker.networks_loaded.set()
            yield update

    with observing(_Notes(send)), closing(worker), closing(nvdec_worker):
        while True:
            try:
                for update in updates(receive()):
                    send(update)
                send(RoundEnded())
            except AvfeatError as error:
                send(error)


if __name__ == "__main__":
    serve()
