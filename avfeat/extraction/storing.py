"""Extracting files into a store."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from msgspec import structs

from avfeat.extraction.plan import Plan, make_plan
from avfeat.extraction.producer import Done, Producer
from avfeat.extraction.stage import Status
from avfeat.files import key_of
from avfeat.store import Spec, writer
from avfeat.store.failures import Failure, forget_failure, record_failure
from avfeat.store.update import Update


@dataclass(frozen=True)
class Task:
    """Which files go into which store."""

    files: Mapping[str, Path]  # by id
    store: Path
    ranges: Mapping[str, np.ndarray] = field(default_factory=dict)  # by id, where a dataset has its own clips
    retry_failed: bool = False
    overwrite: bool = False

    def plan(self, specs: Mapping[str, Spec]) -> tuple[Update, Plan]:
        """Reads the store, and changes nothing."""
        update = Update(self.store, specs, self.files, overwrite=self.overwrite)
        plan = make_plan(
            self.files,
            update.store,
            specs,
            settings=key_of(specs),
            ranges=self.ranges,
            retry_failed=self.retry_failed,
            overwrite=self.overwrite,
        )
        return update, plan


@dataclass
class Extraction:
    path: Path
    done: list[str] = field(default_factory=list)  # in a dry run, the videos that would be extracted
    skipped: list[str] = field(default_factory=list)  # already in the store
    failed: list[Failure] = field(default_factory=list)
    video_seconds: float = 0.0  # of the videos that were computed; a dry run estimates it from headers
    damaged: list[str] = field(default_factory=list)  # done, with some clips flagged as damaged
    reused: list[str] = field(default_factory=list)  # done, with features that were found by the file's content
    replaced: list[str] = field(default_factory=list)  # done, in the place of a different file's features
    failed_before: int = 0  # how many of `failed` were not tried again
    seconds: float = 0.0
    spent: dict[str, float] = field(default_factory=dict)  # seconds by step; steps overlap
    expected_bytes: int = 0  # dry runs only

    @classmethod
    def planned(cls, store: Path, plan: Plan) -> "Extraction":
        failed = plan.refused + plan.failed_before
        return cls(store, skipped=plan.skipped, failed=failed, failed_before=len(plan.failed_before))


def extract_into_store(producer: Producer, task: Task) -> Extraction:
    """However it ends, finished videos are written."""
    started, specs = time.monotonic(), producer.specs
    update, plan = task.plan(specs)
    result, store, revision = Extraction.planned(task.store, plan), update.store, update.revision
    with closing(producer.produce(plan.jobs, own_store=store, reuse=not task.overwrite)) as outcomes:
        # A wrong checkpoint or card is found before the first video ends, and leaves the store as it was.
        first = list(islice((outcome for outcome in outcomes if not isinstance(outcome, Status)), 1))
        update.begin(producer.recipe.describe())
        if producer.cache:
            producer.cache.register_store(task.store, store.specs.values())
        for failure in plan.refused:
            record_failure(task.store, failure)
        for video in plan.on_record.intersection(plan.skipped):
            forget_failure(task.store, video)
        with writer.Writer(task.store, specs) as shards:
            for entry in plan.moved:
                shards.move(entry)
            for outcome in chain(first, outcomes):
                if isinstance(outcome, Status):
                    result.spent = outcome.spent
                    shards.flush_if_due()
                elif isinstance(outcome, Done):
                    video = outcome.video
                    shards.add(replace(video, entry=structs.replace(video.entry, revision=revision)))
                    if video.id in plan.on_record:
                        forget_failure(task.store, video.id)
                    _count(result, outcome, plan)
                else:
                    record_failure(task.store, outcome)
                    result.failed.append(outcome)
    update.finish(succeeded=bool(result.done or result.skipped))
    result.spent = result.spent | {"writing": shards.seconds_writing}
    result.seconds = time.monotonic() - started
    return result


def _count(result: Extraction, done: Done, plan: Plan) -> None:
    video = done.video
    result.done.append(video.id)
    if done.reused:
        result.reused.append(video.id)
    else:
        result.video_seconds += video.seconds
    if video.id in plan.replacing:
        result.replaced.append(video.id)
    if video.entry.damaged_clips:
        result.damaged.append(video.id)
