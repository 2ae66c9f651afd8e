"""The worker routine on Ray: one long-lived actor a GPU or a group of cores. Paths travel; frames never do."""

import os
import secrets
import tempfile
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from avfeat.backbones.weights import Checkpoint, find_checkpoint
from avfeat.engines.choice import Hardware
from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.errors import AvfeatError, some
from avfeat.extraction.plan import Job
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.tally import Report, Tally
from avfeat.extraction.worker import Worker
from avfeat.store import Spec
from avfeat.store.failures import record_failure

_CORES_AN_ACTOR = 8
_MOST_VIDEOS_A_CALL = 64
_TRIES = 3


class Actor:
    def __init__(self, store: Path, recipe: Recipe, specs: Mapping[str, Spec], cores: int) -> None:
        self.store, self.recipe, self.specs, self.cores = store, recipe, specs, cores
        self.worker: Worker | None = None

    def unseen(self, paths: list[Path]) -> list[Path]:
        return [path for path in paths if not path.exists()]

    def run(self, jobs: Sequence[Job], all_bytes: int) -> Tally | AvfeatError:
        try:
            if not self.worker:
                device = "cuda" if self.recipe.device.startswith("cuda") else self.recipe.device  # Ray picks which.
                hardware = Hardware(resolve_devices(device), self.cores)
                self.worker = Worker(self.store, self.recipe, self._checkpoints(), self.specs, hardware)
            return self.worker.run(jobs, all_bytes)
        except AvfeatError as error:
            return error

    def _checkpoints(self) -> dict[str, Checkpoint]:
        recipe = self.recipe
        found = {name: find_checkpoint(card, recipe.given_weights.get(name)) for name, card in recipe.cards.items()}
        if differ := [str(found[name].path) for name in found if found[name].sha256 != self.specs[name].weights]:
            raise AvfeatError(
                f"{some(differ)} on one of Ray's nodes is not the file on this machine. Make them the same."
            )
        return found


def run_on_ray(
    address: str, store: Path, recipe: Recipe, specs: Mapping[str, Spec], jobs: Sequence[Job], report: Report
) -> Tally:
    all_bytes, tally = sum(job.size for job in jobs), Tally()
    with _connected(address) as ray:
        seats = _seats(ray.nodes(), recipe.device)[: len(jobs)]

        def start(seat: dict[str, int]) -> Any:
            return ray.remote(Actor).options(**seat).remote(store, recipe, specs, seat["num_cpus"])

        _check_shared(ray, store, [*(job.path for job in jobs[:: len(jobs) // 16 + 1]), *recipe.given_weights.values()])
        idle = [(seat, start(seat)) for seat in seats]
        todo, tries = deque(jobs), dict[str, int]()
        busy: dict[Any, tuple[dict[str, int], Any, list[Job]]] = {}
        while todo or busy:
            while todo and idle:
                # Calls shrink toward the end, so that actors finish together. A video that was lost goes alone.
                size = 1 if todo[0].id in tries else min(-(-len(todo) // (2 * len(seats))), _MOST_VIDEOS_A_CALL)
                (seat, actor), chunk = idle.pop(), [todo.popleft() for _ in range(size)]
                busy[actor.run.remote(chunk, all_bytes)] = seat, actor, chunk
            for call in ray.wait(list(busy), timeout=1)[0]:
                seat, actor, chunk = busy.pop(call)
                try:
                    result = ray.get(call)
                except ray.exceptions.RayError as error:
                    ray.kill(actor)
                    actor, result = start(seat), _lost(store, chunk, tries, todo, error)
                    if not ray.wait([actor.unseen.remote([])], timeout=120)[0] and (busy or idle):
                        ray.kill(actor)  # Its node has gone; the other actors go on.
                        actor = None
                if isinstance(result, AvfeatError):
                    raise result
                tally.add(result)
                idle += [(seat, actor)] if actor else []
            report(tally.status())
    return tally


def _lost(store: Path, chunk: list[Job], tries: dict[str, int], todo: deque[Job], error: Exception) -> Tally:
    """Queue a dead actor's videos again. Any that it had already written are merely written twice."""
    tally = Tally()
    for job in chunk:
        tries[job.id] = tries.get(job.id, 0) + 1
        if tries[job.id] < _TRIES:
            todo.appendleft(job)
        else:
            last_line = str(error).strip().splitlines()[-1]
            tally.failed.append(job.failure("network", f"its Ray worker died {_TRIES} times: {last_line}"))
            record_failure(store, tally.failed[-1])
    return tally


def _seats(nodes: list[dict[str, Any]], device: str) -> list[dict[str, int]]:
    """What each actor reserves."""
    sizes = [
        (int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0))) for node in nodes if node["Alive"]
    ]
    on_gpus = device.startswith("cuda") or (device == "auto" and any(gpus for _, gpus in sizes))
    counts = [(cpus, gpus if on_gpus else -(-cpus // _CORES_AN_ACTOR)) for cpus, gpus in sizes if cpus]
    seats = [
        {"num_cpus": max(cpus // count, 1), "num_gpus": int(on_gpus)} for cpus, count in counts for _ in range(count)
    ]
    if not seats:
        raise AvfeatError(f"The Ray cluster has no node with {'a GPU' if on_gpus else 'a CPU'} to run on.")
    return sorted(seats, key=lambda seat: -seat["num_cpus"])


def _check_shared(ray: Any, store: Path, paths: list[Any]) -> None:
    """Every node must see the same store, not merely a folder of the same name."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    token = store / f".shared-{uuid.uuid4().hex}"
    token.touch()
    try:
        check = ray.remote(num_cpus=0)(lambda paths: [str(path) for path in paths if not Path(path).exists()])
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        placed = (
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)) for node in nodes
        )
        calls = [each.remote([str(path) for path in (token, *paths)]) for each in placed]
        for node, unseen in zip(nodes, ray.get(calls), strict=True):
            if unseen:
                names = some(str(store) if path == str(token) else path for path in unseen)
                raise AvfeatError(
                    f"Ray's node {node['NodeManagerHostname']} cannot see {names}. Mount it there, at the same path."
                )
    finally:
        token.unlink()


def without_usage_server() -> AbstractContextManager[Any]:
    """Even with its dashboard and usage reports off, a new Ray head starts a process that asks cloud providers'
    metadata services where it is running. No setting stops that, and avfeat needs nothing else from the process."""
    return mock.patch("ray._private.node.Node.start_api_server")


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if not find_spec("ray"):
        raise AvfeatError("--ray needs the extra: run `pip install '.[ray]'` in avfeat's folder.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    options: dict[str, Any] = {"address": address, "log_to_driver": False, "logging_level": "ERROR"}
    with ExitStack() as stack:
        if address == "local":
            # Ray reads these when imported: listen on loopback only, and admit only this run's own processes.
            os.environ.update(
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()
            )
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            options |= {"include_dashboard": False, "num_cpus": usable_cores(), "object_store_memory": 128 << 20}
            options |= {"_node_ip_address": "127.0.0.1", "_temp_dir": folder}
        import ray

        if not ray.is_initialized():
            try:
                with without_usage_server():
                    ray.init(**options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise AvfeatError(f"Cannot reach Ray at {address}: {error}") from error
            stack.callback(ray.shutdown)
        yield ray
