from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from avfeat.cards import feature_names, model_card
from avfeat.engines.devices import resolve_devices
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_path, holds_other_files, read_json_lines, sweep, write_json
from avfeat.learning import run
from avfeat.learning.examples import Corpus
from avfeat.learning.plan import plan_run
from avfeat.learning.trainer import Trainer
from avfeat.metrics.figures import metrics_of
from avfeat.observer import note
from avfeat.store import open_store


@dataclass(frozen=True)
class Training:
    path: Path
    record: run.Record
    log: list[dict[str, Any]]  # a line an epoch
    validation_metric: str


def train(
    store: PathLike,
    output: PathLike,
    *,
    model: str = "blend",
    labels: PathLike | None = None,
    split: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    features: str | list[str] | None = None,
    pipeline: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Training:
    """Train a highlight detector on a store, into the folder `output`. Called again, it resumes."""
    card, opened, folder = model_card(model), open_store(store), as_path(output)
    labels_path = as_path(labels) if labels else None
    record, seen = plan_run(opened, card, labels_path, split, seed, settings or {}, feature_names(features), pipeline)
    corpus = Corpus(opened, record.inputs(), seen, resolve_devices(device)[0])
    record.new_network()  # Refuse impossible settings before anything is written or overwritten.
    if holds_other_files(folder) and not (folder / run.RECORD).exists():
        raise AvfeatError(f"{folder} exists and is not an avfeat run. Give -o a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    metric = "minus the loss on tags" if card.method == "weak" else metrics_of(record.dataset)[0].name
    try:
        with FileLock(folder / ".lock", timeout=0):
            _claim(folder, record, overwrite)
            if (folder / run.WEIGHTS).exists():
                note(f"{folder} is already trained with these settings.")
                return Training(folder, record, read_json_lines(folder / run.LOG, dict[str, Any]), metric)
            log = Trainer(folder, record, corpus).train()
    except Timeout as error:
        raise AvfeatError(
            f"Another `avfeat train` is writing {folder}. Wait for it, or give -o another folder."
        ) from error
    from avfeat.learning.curves import plot_curves

    plot_curves(log, folder / run.CURVES, metric)
    return Training(folder, record, log, metric)


def _claim(folder: Path, record: run.Record, overwrite: bool) -> None:
    if overwrite:
        for name in (run.WEIGHTS, run.CHECKPOINT, run.LOG, run.CURVES):
            (folder / name).unlink(missing_ok=True)
    elif (folder / run.RECORD).exists():
        old, new = (_flat(each) for each in (run.read_record(folder), record))
        if changed := [key for key in new if old.get(key) != new[key]]:
            raise AvfeatError(
                f"{folder} holds a run that differs in {', '.join(changed)}. "
                "Give -o another folder, or pass --overwrite to replace it."
            )
    write_json(folder / run.RECORD, record)
    sweep(folder)


def _flat(record: run.Record) -> dict[str, Any]:
    fields = msgspec.json.decode(msgspec.json.encode(record))
    return fields.pop("settings") | fields.pop("options") | fields
