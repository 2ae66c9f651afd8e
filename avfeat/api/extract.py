import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from avfeat.backbones.weights import Checkpoint, cached_path, find_checkpoint
from avfeat.engines.choice import Hardware
from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.extraction.inputs import find_videos
from avfeat.extraction.plan import Job, Plan, make_plan, take_shard
from avfeat.extraction.recipe import Recipe, resolve_recipe
from avfeat.extraction.tally import Status, Tally
from avfeat.extraction.worker import Worker
from avfeat.files import PathLike, as_list, as_path, key_of
from avfeat.observer import Progress
from avfeat.store import Spec, Store, writer
from avfeat.store.failures import Failure, forget_failure, record_failure
from avfeat.store.manifest import is_store

_FILES_TO_ESTIMATE_FROM = 500


@dataclass(frozen=True)
class Extraction:
    path: Path
    done: list[str]  # in a dry run, the videos that would be extracted
    skipped: list[str]  # already in the store
    failed: list[Failure]
    video_seconds: float  # of those done; a dry run estimates it from headers
    damaged: list[str] = field(default_factory=list)  # done, with some clips flagged as damaged
    failed_before: int = 0  # how many of `failed` were not tried again
    seconds: float = 0.0
    spent: dict[str, float] = field(default_factory=dict)  # seconds by stage; stages overlap
    expected_bytes: int = 0  # dry runs only


def extract(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    pipeline: PathLike | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    clip_seconds: float | None = None,
    device: str | None = None,
    decoder: str | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
) -> Extraction:
    """Extract features from files, folders and lists of paths into the store `output`. Called again, it resumes.

    A video that cannot be read never raises: it is listed in the result's `failed`.
    """
    recipe = resolve_recipe(pipeline, features, weights, clip_seconds, device, decoder)
    files = find_videos(as_list(inputs))
    return extract_files(
        files,
        as_path(output),
        recipe,
        shard=shard,
        ray=ray,
        retry_failed=retry_failed,
        overwrite=overwrite,
        dry_run=dry_run,
    )


def extract_files(
    files: Mapping[str, Path],
    store: Path,
    recipe: Recipe,
    *,
    ranges: Mapping[str, np.ndarray] | None = None,
    shard: str | None = None,
    ray: str | None = None,
    retry_failed: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
) -> Extraction:
    """`extract` for files whose ids, and perhaps clips, are already decided."""
    started, files = time.monotonic(), take_shard(files, shard) if shard else files

    def plan_for(specs: Mapping[str, Spec]) -> Plan:
        opened = Store(store) if is_store(store) else None
        if opened is not None:
            writer.conflicts(store, opened.specs, specs, overwrite)
        return make_plan(files, opened, specs, key_of(specs), ranges or {}, retry_failed, overwrite)

    if dry_run:
        return _estimate(store, recipe, plan_for(recipe.specs(_known_hashes(recipe, store))))
    writer.check_place(store)
    hardware = None if ray else Hardware(resolve_devices(recipe.device), usable_cores())
    checkpoints = recipe.checkpoints()
    specs = recipe.specs({name: checkpoint.sha256 for name, checkpoint in checkpoints.items()})
    plan = plan_for(specs)

    def claim() -> None:
        writer.claim(store, specs, recipe.describe(), overwrite)
        with writer.Writer(store, specs) as shards:
            for video in plan.moved:
                shards.add(video)
        for failure in plan.refused:
            record_failure(store, failure)
        for mended in plan.mended:
            forget_failure(store, mended)

    tally = Tally()
    if plan.jobs:
        tally = _run(store, recipe, checkpoints, specs, plan.jobs, hardware, ray, claim)
    else:
        claim()
    if overwrite:
        writer.prune(store)
    failed = plan.refused + plan.failed_before + tally.failed
    return Extraction(
        store,
        tally.done,
        plan.skipped,
        failed,
        tally.video_seconds,
        tally.damaged,
        len(plan.failed_before),
        time.monotonic() - started,
        dict(tally.spent),
    )


def _run(
    store: Path,
    recipe: Recipe,
    checkpoints: Mapping[str, Checkpoint],
    specs: Mapping[str, Spec],
    jobs: list[Job],
    hardware: Hardware | None,
    ray: str | None,
    claim: Callable[[], None],
) -> Tally:
    """The store is claimed only once the networks have loaded, so that a wrong checkpoint changes nothing in it."""
    all_bytes, started = sum(job.size for job in jobs), time.monotonic()
    with Progress("Extracting", 1) as progress:

        def report(status: Status) -> None:
            progress.total = status.expected_seconds(all_bytes) or 1
            speed = status.seconds / (time.monotonic() - started)
            videos = f"{status.videos}/{len(jobs)} videos"
            progress.update(status.seconds, f"{status.seconds:,.0f}/~{progress.total:,.0f} s, {videos}, {speed:.1f}x")

        if hardware:
            with closing(Worker(store, recipe, checkpoints, specs, hardware)) as worker:
                return worker.run(jobs, all_bytes, report, loaded=claim)
        from avfeat.extraction.cluster import run_on_ray

        for name, card in recipe.cards.items():
            card.module().build(card, checkpoints[name].path)
        claim()
        return run_on_ray(ray or "local", store, recipe, specs, jobs, report)


def _known_hashes(recipe: Recipe, store: Path) -> dict[str, str]:
    """A dry run downloads nothing: weights that are not here are taken to be those that the store was made with."""
    stored = Store(store).specs if is_store(store) else {}
    hashes = {name: spec.weights for name, spec in stored.items()}
    for name, card in recipe.cards.items():
        here = name in recipe.given_weights or cached_path(card).exists()
        hashes[name] = find_checkpoint(card, recipe.given_weights.get(name)).sha256 if here else hashes.get(name, "")
    return hashes


def _estimate(store: Path, recipe: Recipe, plan: Plan) -> Extraction:
    from avfeat.media.probe import rough_file_seconds

    sample = plan.jobs[:: len(plan.jobs) // _FILES_TO_ESTIMATE_FROM + 1]
    lengths = np.array([rough_file_seconds(job.path) for job in sample]) * len(plan.jobs) / max(len(sample), 1)
    widths = np.array([sum(recipe.cards[name].width for name in job.features) for job in sample])
    clips = lengths / recipe.clip_seconds + 0.375 * (lengths > 0) * len(plan.jobs) / max(len(sample), 1)
    return Extraction(
        store,
        [job.id for job in plan.jobs],
        plan.skipped,
        plan.refused + plan.failed_before,
        float(lengths.sum()),
        failed_before=len(plan.failed_before),
        expected_bytes=int(clips @ (4 * widths + 17)),
    )
