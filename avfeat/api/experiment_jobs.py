"""An experiment's work, one job per trained run, spread over cores, GPUs or a Ray cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import psutil

from avfeat.api.score import score
from avfeat.api.train import train
from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.errors import AvfeatError, some
from avfeat.extraction.ray_session import connected
from avfeat.observer import Observer, Progress, observing

_BYTES_PER_JOB = 2 << 30
_JOBS_PER_GPU = 4  # The networks are small, and one job leaves a GPU mostly idle.
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Test:
    store: str
    adaptation: str
    subset: str | None
    split: str | None


@dataclass(frozen=True)
class Job:
    store: str
    run: Path
    training: dict[str, Any]  # `train`'s other arguments
    tests: dict[Path, Test] = field(default_factory=dict)  # by the score file to write


def run_jobs(jobs: Sequence[Job], device: str, ray: str | None) -> None:
    """Run those whose score files are not all there. A job that fails does not stop the others."""
    todo = [job for job in jobs if not all(path.exists() for path in job.tests)]
    if not todo:
        return
    failures, done = [], len(jobs) - len(todo)
    with Progress("Experiment", len(jobs)) as progress:
        progress.update(done, f"{done}/{len(jobs)} runs")
        for failure in _on_ray(todo, device, ray) if ray else _on_this_machine(todo, device):
            if failure:
                failures.append(failure)
            done += 1
            progress.update(done, f"{done}/{len(jobs)} runs")
    if failures:
        raise AvfeatError(f"{len(failures)} of {len(jobs)} runs failed, and the rest are kept. {some(failures, 1)}")


def _run(job: Job, device: str) -> str:
    """Returns why it failed, or nothing."""
    model = job.training["model"]
    try:
        with observing(Observer()):
            train(job.store, job.run, device=device, **job.training)
            for path, test in job.tests.items():
                if not path.exists():
                    # A user's own labels are not in the store, so there the run's own lists give the subset.
                    split = None if job.training["labels"] and test.store == job.store else test.split
                    score(
                        test.store,
                        path,
                        run=job.run,
                        model=model,
                        adapt=test.adaptation,
                        subset=test.subset,
                        split=split,
                        device=device,
                    )
    except AvfeatError as error:
        return f"{job.run.name}: {error}"
    return ""


def _on_this_machine(jobs: Sequence[Job], device: str) -> Iterator[str]:
    devices, cores = resolve_devices(device), usable_cores()
    most = cores if devices == ["cpu"] else min(cores, _JOBS_PER_GPU * len(devices))
    workers = max(min(most, len(jobs), psutil.virtual_memory().available // _BYTES_PER_JOB), 1)
    calls = (joblib.delayed(_run)(job, devices[number % len(devices)]) for number, job in enumerate(jobs))
    with joblib.parallel_config("loky", inner_max_num_threads=cores // workers):
        yield from joblib.Parallel(workers, batch_size=1, return_as="generator_unordered")(calls)


def _on_ray(jobs: Sequence[Job], device: str, address: str) -> Iterator[str]:
    with connected(address) as ray:
        on_gpus = device.startswith("cuda") or (device == "auto" and ray.cluster_resources().get("GPU"))
        if on_gpus and not ray.cluster_resources().get("GPU"):
            raise AvfeatError("The Ray cluster has no GPU. Leave out --device.")
        task = ray.remote(num_cpus=1, num_gpus=1 / _JOBS_PER_GPU if on_gpus else 0)(_run_on_node)
        waiting = [task.remote(job, "cuda" if on_gpus else "cpu") for job in jobs]
        try:
            while waiting:
                ready, waiting = ray.wait(waiting, timeout=_POLL_SECONDS)
                for call in ready:
                    try:
                        yield ray.get(call)
                    except ray.exceptions.RayError as error:
                        yield f"A Ray worker died: {str(error).strip().splitlines()[-1]}"
        finally:
            for call in waiting:
                ray.cancel(call, force=True)


def _run_on_node(job: Job, device: str) -> str:
    folder = job.run.parents[1]
    if not folder.exists():
        return f"One of Ray's nodes cannot see {folder}. Mount it there, at the same path."
    return _run(job, device)
