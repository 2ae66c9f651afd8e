"""Extracting files into a store."""

import os
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from msgspec import structs

from avfeat.errors import AvfeatError
from avfeat.extraction.plan import Plan, Task, make_plan
from avfeat.extraction.producer import Done, Outcome, Producer
from avfeat.extraction.stage import Status
from avfeat.extraction.store_list import register_store
from avfeat.observer import note
from avfeat.storage import Location
from avfeat.store import Store
from avfeat.store.failures import Failure, forget_failure, record_failure
from avfeat.store.update import Dropped
from avfeat.store.writer import Writer


@dataclass
class Extraction:
    """What a run did or, in a dry run, would do."""

    path: Location
    done: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # already in the store
    failed: list[Failure] = field(default_factory=list)
    video_seconds: float = 0.0  # of the videos that were computed; a dry run estimates it from headers
    damaged: list[str] = field(default_factory=list)  # done, with some clips flagged as damaged
    reused: list[str] = field(default_factory=list)  # done, with features that were found by the file's content
    replaced: list[str] = field(default_factory=list)  # done, in the place of a different file's features
    dropped: Dropped | None = None  # by `drop_conflicting`
    passed_over: dict[str, int] = field(default_factory=dict)  # the folders' other files, counted by extension
    failed_before: int = 0  # how many of `failed` were not tried again
    seconds: float = 0.0
    spent: dict[str, float] = field(default_factory=dict)  # seconds by step; steps overlap
    expected_bytes: int = 0  # dry runs only

    @classmethod
    def planned(cls, store: Location, plan: Plan) -> "Extraction":
        failed = plan.refused + plan.failed_before
        return cls(store, skipped=plan.skipped, failed=failed, failed_before=len(plan.failed_before))


def extract_into_store(producer: Producer, task: Task) -> Extraction:
    """However it ends, finished videos are written."""
    started = time.monotonic()
    plan = make_plan(task, producer.specs, producer.recipe.precision)
    update, result = plan.update, Extraction.planned(task.store, plan)
    if not task.overwrite:
        _check_builders(producer, plan.update.store)
    if plan.jobs:
        _check_writable(task.store)
    if task.drop_conflicting and update.to_drop:
        note(f"Once a video has succeeded, the end of this run will drop {update.to_drop}.")
    with closing(producer.produce(plan.jobs, own_store=update.store, reuse=not task.overwrite)) as outcomes:
        # A wrong checkpoint or card is found before the first video ends, and leaves the store as it was.
        first = list(islice((outcome for outcome in outcomes if not isinstance(outcome, Status)), 1))
        _begin(producer, task, plan)
        try:
            with Writer(task.store, producer.specs) as writer:
                for entry in plan.moved:
                    writer.move(entry)
                for outcome in chain(first, outcomes):
                    _record(outcome, writer, plan, result)
        except KeyboardInterrupt as interrupt:
            if result.done:
                interrupt.add_note(f"Finished videos are kept ({len(result.done)}); the same command resumes.")
            raise
    _settle(writer, task, result)
    result.dropped = update.finish(succeeded=bool(result.done or result.skipped))
    result.seconds = time.monotonic() - started
    return result


def _check_builders(producer: Producer, store: Store) -> None:
    """A spec does not cover the code of a user's builder, so the store's settings record that."""
    recorded = store.settings.get("builders", {})
    for name, key in producer.recipe.own_builders().items():
        is_added_to = name in store.root.specs and store.root.specs[name].key == producer.specs[name].key
        if is_added_to and recorded.get(name, key) != key and len(store.lacking([name])) < len(store):
            raise AvfeatError(
                f"{producer.recipe.cards[name].builder_file()} has been edited since it made the {name} features of "
                f"{store.path}. Redo its videos with `avfeat extract --overwrite` (one is enough if the edit changes "
                "no values), or write to another store."
            )


def _check_writable(store: Location) -> None:
    """The store is first written when a video has finished, which may be an hour away."""
    if isinstance(store, Path):
        folder = next(folder for folder in (store, *store.parents) if folder.exists())
        if not os.access(folder, os.W_OK):
            raise AvfeatError(f"Cannot write {store}: {folder} is read-only. Give -o a folder that you can write to.")


def _begin(producer: Producer, task: Task, plan: Plan) -> None:
    settings = producer.recipe.describe()
    if builders := producer.recipe.own_builders():
        settings["builders"] = plan.update.store.settings.get("builders", {}) | builders
    plan.update.begin(settings)
    if producer.cache and isinstance(task.store, Path):
        register_store(task.store, plan.update.store.root.specs, producer.specs, producer.cache.keys)
    for failure in plan.refused:
        if plan.failures.get(failure.id) != failure:
            record_failure(task.store, failure)
    for video in plan.failures.keys() & plan.skipped:
        forget_failure(task.store, video)


def _record(outcome: Outcome, writer: Writer, plan: Plan, result: Extraction) -> None:
    if isinstance(outcome, Status):
        result.spent = outcome.spent
        writer.flush_if_due()
    elif isinstance(outcome, Done):
        video = outcome.video
        writer.add(replace(video, entry=structs.replace(video.entry, revision=plan.update.revision)))
        if video.id in plan.failures:
            forget_failure(writer.store, video.id)
        result.done.append(video.id)
        if outcome.reused:
            result.reused.append(video.id)
        else:
            result.video_seconds += video.seconds
        if video.entry.damaged_clips:
            result.damaged.append(video.id)
    else:
        record_failure(writer.store, outcome)
        result.failed.append(outcome)


def _settle(writer: Writer, task: Task, result: Extraction) -> None:
    """A video counts as done only if the store took it."""
    for video, cause in writer.refused.items():
        result.failed.append(Failure(id=video, path=str(task.files[video]), stage="store", cause=cause))
        record_failure(task.store, result.failed[-1])
    for videos in (result.done, result.reused, result.damaged):
        videos[:] = [video for video in videos if video not in writer.refused]
    result.replaced = writer.replaced
    result.spent = result.spent | {"writing": writer.seconds_writing}
