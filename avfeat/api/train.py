from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from avfeat.cards import feature_names
from avfeat.engines.devices import resolve_devices
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_path, holds_other_files, read_json_lines, sweep, write_json, writing
from avfeat.learning import run
from avfeat.learning.method import Epoch
from avfeat.learning.models import find_model
from avfeat.learning.plan import plan_run
from avfeat.learning.trainer import Trainer
from avfeat.observer import note
from avfeat.store import open_store


@dataclass(frozen=True)
class Training:
    path: Path
    record: run.Record
    log: list[dict[str, Any]]  # one line per epoch
    validation_metric: str
    verdict: str  # how well it did on labels that it was not fitted to, in plain words


def train(
    store: PathLike,
    output: PathLike,
    *,
    model: PathLike = "blend",
    labels: PathLike | None = None,
    split: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    features: str | list[str] | None = None,
    pipeline: PathLike | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Training:
    """Train a highlight detector on a store, into the folder `output`. Called again, it resumes."""
    folder = as_path(output)
    plan = plan_run(
        open_store(store),
        find_model(model),
        labels=as_path(labels) if labels else None,
        split=split,
        seed=seed,
        settings=settings or {},
        features=feature_names(features),
        pipeline=pipeline,
        weights=weights,
    )
    record, method, chosen_device = plan.blueprint.record, plan.blueprint.method, resolve_devices(device)[0]
    plan.blueprint.new_network()  # Refuse impossible settings before anything is written or overwritten.
    if holds_other_files(folder) and not (folder / run.RECORD).exists():
        raise AvfeatError(f"{folder} exists and is not an avfeat run. Give -o a new or empty folder.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".lock").touch()
    metric = method.validation_name(record.dataset)
    try:
        with FileLock(folder / ".lock", timeout=0):
            _claim(folder, record, overwrite)
            if (folder / run.WEIGHTS).exists():
                note(f"{folder} is already trained with these settings.")
                log = read_json_lines(folder / run.LOG, Epoch)
            else:
                log = Trainer(folder, plan, chosen_device).train()
                from avfeat.learning.curves import plot_curves

                plot_curves(log, folder / run.CURVES, metric)
    except KeyboardInterrupt as interrupt:
        if (folder / run.CHECKPOINT).exists():
            interrupt.add_note("The last checkpoint is kept; the same command resumes.")
        raise
    except Timeout as error:
        raise AvfeatError(
            f"Another `avfeat train` is writing {folder}. Wait for it, or give -o another folder."
        ) from error
    return Training(folder, record, msgspec.to_builtins(log), metric, method.verdict(log, record.dataset))


def _claim(folder: Path, record: run.Record, overwrite: bool) -> None:
    if overwrite:
        for name in (run.WEIGHTS, run.CHECKPOINT, run.LOG, run.CURVES):
            (folder / name).unlink(missing_ok=True)
    elif (folder / run.WEIGHTS).exists() or (folder / run.CHECKPOINT).exists():  # Otherwise nothing can be lost.
        old, new = (_flat(each) for each in (run.read_record(folder), record))
        if changed := [key for key in new if old.get(key, new[key]) != new[key]]:
            raise AvfeatError(
                f"{folder} holds a run that differs in {', '.join(changed)}. "
                "Give -o another folder, or pass --overwrite to replace it."
            )
    if not (folder / run.WEIGHTS).exists():
        write_json(folder / run.RECORD, record)
    sweep(folder)


def _flat(record: run.Record) -> dict[str, Any]:
    fields = msgspec.json.decode(msgspec.json.encode(record))
    del fields["card"], fields["format_version"]  # A card may move, and a finished run of an older version is good.
    return fields.pop("settings") | fields.pop("options") | fields
