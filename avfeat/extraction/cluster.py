"""The stage for a Ray cluster: one long-lived worker per GPU or group of cores.

Paths go out and finished videos come back; frames never travel. Only the process that started the run writes the store.
"""

import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from avfeat.engines.devices import resolve_devices
from avfeat.engines.hardware import Hardware
from avfeat.errors import AvfeatError, some
from avfeat.extraction.gpu_stage import local_stage
from avfeat.extraction.ray_session import connected
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.stage import Job, Stage, Status, Update
from avfeat.store import Spec

CORES_PER_ACTOR = 8
_MOST_VIDEOS_PER_CALL = 64
_TRIES = 3
_STATUS_SECONDS = 1.0
_RESTART_SECONDS = 120


class Actor:
    """A worker in one of Ray's processes."""

    def __init__(self, recipe: Recipe, specs: Mapping[str, Spec], cores: int) -> None:
        self.recipe, self.specs, self.cores = recipe, specs, cores
        self.worker: Stage | None = None

    def ping(self) -> None:
        pass

    def run(self, jobs: Sequence[Job]) -> Iterator[bytes]:
        """Yields pickled updates. Arrays that Ray sent itself would stay pinned in its small object store."""
        try:
            self.worker = self.worker or self._new_worker()
            status, reported = Status(), 0.0
            for update in self.worker.run(jobs):
                if isinstance(update, Status):
                    status = update
                    if time.monotonic() - reported < _STATUS_SECONDS:
                        continue
                    reported = time.monotonic()
                yield pickle.dumps(update)
            yield pickle.dumps(status)
        except AvfeatError as error:
            yield pickle.dumps(error)

    def _new_worker(self) -> Stage:
        recipe = self.recipe
        if recipe.device.startswith("cuda"):
            recipe = replace(recipe, device="cuda")  # Ray chooses which.
        found = recipe.checkpoints()
        if differ := [found[name].path for name in found if found[name].sha256 != self.specs[name].weights]:
            raise AvfeatError(
                f"{some(differ)} on one of Ray's nodes is not the file on this machine. Make them the same."
            )
        return local_stage(recipe, found, Hardware(resolve_devices(recipe.device), self.cores, recipe.precision))


@dataclass(frozen=True)
class Resources:
    """What one actor reserves."""

    cpus: int
    gpus: int


@dataclass
class _Slot:
    """An actor, and the call that it is working on."""

    resources: Resources
    actor: Any
    unfinished: dict[str, Job] = field(default_factory=dict)
    status: Status = field(default_factory=Status)


class RayStage:
    def __init__(self, address: str, recipe: Recipe, specs: Mapping[str, Spec]) -> None:
        self.recipe, self.specs = recipe, specs
        self._session = ExitStack()
        self._ray = self._session.enter_context(connected(address))

    def close(self) -> None:
        self._session.close()

    def run(self, jobs: Sequence[Job]) -> Generator[Update, None, None]:
        sample = [job.path for job in jobs[:: len(jobs) // 16 + 1] if isinstance(job.path, Path)]
        self._check_shared([*sample, *self.recipe.given_weights.values()])
        shares = divide_nodes(self._ray.nodes(), self.recipe.device)[: len(jobs)]
        slots = [_Slot(resources, self._start_actor(resources)) for resources in shares]
        try:
            yield from self._share_out(deque(jobs), slots)
        finally:
            for slot in slots:
                self._ray.kill(slot.actor)

    def _share_out(self, todo: deque[Job], slots: list[_Slot]) -> Iterator[Update]:
        idle, busy = list(slots), dict[Any, _Slot]()
        tries, ended, reported = Counter[str](), Status(), 0.0
        while todo or busy:
            while todo and idle:
                # Calls shrink toward the end, so that actors finish together. A video that was lost goes alone.
                count = min(math.ceil(len(todo) / (2 * len(slots))), _MOST_VIDEOS_PER_CALL)
                jobs = [todo.popleft() for _ in range(1 if tries[todo[0].id] else count)]
                slot = idle.pop()
                slot.unfinished, slot.status = {job.id: job for job in jobs}, Status()
                busy[slot.actor.run.remote(jobs)] = slot
            for call in self._ray.wait(list(busy), timeout=_STATUS_SECONDS)[0]:
                slot = busy.pop(call)
                try:
                    update = pickle.loads(self._ray.get(next(call)))
                except StopIteration:
                    ended = Status.total([ended, slot.status])
                    idle.append(slot)
                    continue
                except self._ray.exceptions.RayError as error:
                    yield from _retry_or_fail(slot, tries, todo, error)
                    if self._restart(slot) or not (busy or idle):  # Otherwise its node has gone, and the others go on.
                        idle.append(slot)
                    continue
                busy[call] = slot
                if isinstance(update, AvfeatError):
                    raise update
                if isinstance(update, Status):
                    slot.status = update
                else:
                    del slot.unfinished[update.id]
                    yield update
            if time.monotonic() - reported > _STATUS_SECONDS or not busy:
                reported = time.monotonic()
                yield Status.total([ended, *(slot.status for slot in busy.values())])

    def _start_actor(self, resources: Resources) -> Any:
        actor = self._ray.remote(Actor).options(num_cpus=resources.cpus, num_gpus=resources.gpus)
        return actor.remote(self.recipe, self.specs, resources.cpus)

    def _restart(self, slot: _Slot) -> bool:
        """Returns whether the new actor found a node to run on."""
        self._ray.kill(slot.actor)
        slot.actor = self._start_actor(slot.resources)
        started, _ = self._ray.wait([slot.actor.ping.remote()], timeout=_RESTART_SECONDS)
        return bool(started)

    def _check_shared(self, paths: list[Path]) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        check = self._ray.remote(num_cpus=0)(lambda paths: [path for path in paths if not path.exists()])
        nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        calls = [
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(paths)
            for node in nodes
        ]
        for node, unseen in zip(nodes, self._ray.get(calls), strict=True):
            if unseen:
                raise AvfeatError(
                    f"Ray's node {node['NodeManagerHostname']} cannot see {some(unseen)}. "
                    "Mount it there, at the same path."
                )


def _retry_or_fail(slot: _Slot, tries: Counter[str], todo: deque[Job], error: Exception) -> Iterator[Update]:
    """Queue a dead actor's unfinished videos again."""
    for job in slot.unfinished.values():
        tries[job.id] += 1
        if tries[job.id] < _TRIES:
            todo.appendleft(job)
        else:
            last_line = str(error).strip().splitlines()[-1]
            yield job.failure("network", f"its Ray worker died {_TRIES} times: {last_line}", lasting=False)


def divide_nodes(nodes: list[dict[str, Any]], device: str) -> list[Resources]:
    """One share per actor, largest first."""
    sizes = [
        Resources(cpus=int(node["Resources"].get("CPU", 0)), gpus=int(node["Resources"].get("GPU", 0)))
        for node in nodes
        if node["Alive"]
    ]
    on_gpus = device.startswith("cuda") or (device == "auto" and any(size.gpus for size in sizes))
    shares = []
    for size in sizes:
        actors = min(size.gpus, size.cpus) if on_gpus else math.ceil(size.cpus / CORES_PER_ACTOR)
        shares += [Resources(cpus=size.cpus // actors, gpus=1 if on_gpus else 0) for _ in range(actors)]
    if not shares:
        raise AvfeatError(f"The Ray cluster has no node with {'a GPU' if on_gpus else 'a CPU'} to run on.")
    return sorted(shares, key=lambda share: -share.cpus)
