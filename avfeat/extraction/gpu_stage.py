"""The stage for NVDEC and for several GPUs: each GPU decodes and runs its networks in a process of its own.

Paths go in and finished videos come out; frames never travel. A video that fails with NVDEC, for whatever reason, is
done again by the CPU's decoders, and so are those of a process that dies.
"""

import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from avfeat.backbones.weights import Checkpoint
from avfeat.engines.hardware import Hardware
from avfeat.errors import AvfeatError, counted
from avfeat.extraction import channel
from avfeat.extraction.decoders import spawn
from avfeat.extraction.networks import Networks
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.stage import Job, Stage, Status, Update
from avfeat.extraction.worker import Worker
from avfeat.observer import note
from avfeat.store import Video
from avfeat.store.failures import Failure

COMMAND = [sys.executable, "-P", "-m", "avfeat.extraction.gpu_process"]
NVDEC_THREADS = 4  # per GPU
_TICK_SECONDS = 0.25


def local_stage(recipe: Recipe, checkpoints: Mapping[str, Checkpoint], hardware: Hardware) -> Stage:
    """The stage for one machine."""
    if hardware.is_cuda and (recipe.decoder == "nvdec" or len(hardware.devices) > 1):
        return GpuStage(recipe, checkpoints, hardware)
    return Worker(Networks(recipe, checkpoints, hardware))


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    checkpoints: Mapping[str, Checkpoint]
    hardware: Hardware  # with one device
    nvdec_threads: int


@dataclass(frozen=True)
class Round:
    jobs: list[Job]
    nvdec: bool


@dataclass(frozen=True)
class RoundEnded:
    exit_status: int | None = None  # if it ended because the process died


class _Process:
    """A GPU's process, and the thread that puts what it says on `events`."""

    def __init__(self, setup: Setup, events: "queue.SimpleQueue[tuple[_Process, object]]") -> None:
        self.unfinished: dict[str, Job] = {}
        self.status = Status()
        self._events, self._child = events, spawn(COMMAND)
        self._outbox: queue.SimpleQueue[Setup | Round | None] = queue.SimpleQueue()
        self._outbox.put(setup)
        self._thread = threading.Thread(target=self._converse, daemon=True)
        self._thread.start()

    def start(self, task: Round) -> None:
        self.unfinished, self.status = {job.id: job for job in task.jobs}, Status()
        self._outbox.put(task)

    def close(self) -> None:
        self._outbox.put(None)
        self._child.kill()
        self._thread.join()
        with suppress(OSError), self._child:  # closes its pipes
            pass

    def _converse(self) -> None:
        assert self._child.stdin
        try:
            while message := self._outbox.get():
                channel.send(self._child.stdin, message)
                while isinstance(message, Round):
                    self._events.put((self, answer := channel.receive(self._child.stdout)))
                    if isinstance(answer, RoundEnded | AvfeatError):
                        break
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            self._child.kill()
            self._events.put((self, RoundEnded(exit_status=self._child.wait())))


class GpuStage:
    def __init__(self, recipe: Recipe, checkpoints: Mapping[str, Checkpoint], hardware: Hardware) -> None:
        self._recipe, self._checkpoints, self._hardware = recipe, checkpoints, hardware
        self._processes: dict[int, _Process] = {}  # by place among the devices
        self._events: queue.SimpleQueue[tuple[_Process, object]] = queue.SimpleQueue()

    def run(self, jobs: Sequence[Job]) -> Generator[Update, None, None]:
        self._earlier_rounds = Status()
        try:
            left = yield from self._round(list(jobs), nvdec=self._recipe.decoder == "nvdec")
            if left:
                job, cause = left[0]
                note(f"Going back to the CPU's decoders for {counted(len(left), 'video')}, such as {job.id}: {cause}.")
                left = yield from self._round([job for job, _ in left], nvdec=False)
            for job, cause in left:
                yield job.failure("network", cause, lasting=False)
            yield self._earlier_rounds
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()
        self._events = queue.SimpleQueue()

    def _round(self, jobs: list[Job], nvdec: bool) -> Generator[Update, None, list[tuple[Job, str]]]:
        """Returns the jobs that deserve another try, each with the reason."""
        started: dict[_Process, int] = {}
        for place, share in enumerate(share_out(jobs, len(self._hardware.devices))):
            process = self._process(place, nvdec)
            process.start(Round(share, nvdec))
            started[process] = place
        left, busy = [], set(started)
        while busy:
            try:
                process, message = self._events.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                yield self._status(list(started))
                continue
            if isinstance(message, AvfeatError):
                raise message
            if isinstance(message, str):
                note(message)
            elif isinstance(message, Status):
                process.status = message
                yield self._status(list(started))
            elif isinstance(message, RoundEnded):
                busy.remove(process)
                if message.exit_status is not None:
                    self._processes.pop(started[process]).close()
                    cause = f"its GPU's process crashed or hung (status {message.exit_status})"
                    left += [(job, cause) for job in process.unfinished.values()]
            elif isinstance(message, Failure) and nvdec and message.stage == "decode":
                left.append((process.unfinished.pop(message.id), message.cause))
            else:
                assert isinstance(message, Video | Failure)
                del process.unfinished[message.id]
                yield message
        self._earlier_rounds = self._status(list(started))
        return left

    def _process(self, place: int, nvdec: bool) -> _Process:
        if place not in self._processes:
            devices, cores = self._hardware.devices, self._hardware.cores
            own_cores = max(cores // len(devices), 1)
            own = replace(self._hardware, devices=[devices[place]], cores=own_cores, cuda_graphs=nvdec)
            setup = Setup(self._recipe, self._checkpoints, own, NVDEC_THREADS)
            self._processes[place] = _Process(setup, self._events)
        return self._processes[place]

    def _status(self, processes: list[_Process]) -> Status:
        return Status.total([self._earlier_rounds, *(process.status for process in processes)])


def share_out(jobs: list[Job], most: int) -> list[list[Job]]:
    """Up to `most` shares of nearly equal bytes, each with its largest files first."""
    shares: list[list[Job]] = [[] for _ in jobs[:most]]
    sizes = [0] * len(shares)
    for job in sorted(jobs, key=lambda job: job.size, reverse=True):
        place = sizes.index(min(sizes))
        shares[place].append(job)
        sizes[place] += max(job.size, 1)
    return shares
