"""A run on disk: run.json says what was trained and how; weights.safetensors exists once training has finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
from msgspec import Struct
from torch import Tensor

from avfeat.cards import model_card
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import parse_json, read_bytes, write_bytes
from avfeat.learning.examples import Inputs
from avfeat.learning.inference import Detector
from avfeat.learning.settings import Settings
from avfeat.store import Spec
from avfeat.store.labels import Split
from avfeat.store.records import check_version

RUN_VERSION = 1
RECORD, WEIGHTS, CHECKPOINT = "run.json", "weights.safetensors", "checkpoint.safetensors"
LOG, CURVES = "log.jsonl", "curves.png"


class Record(Struct, frozen=True):
    model: str
    seed: int
    settings: Settings
    options: dict[str, Any]
    specs: dict[str, Spec]
    dataset: str
    split: str  # empty if every labelled video is for training
    videos: Split  # fitted, validated on, and held out
    tags: dict[str, str]  # video to topic
    data: str  # a key of the training videos' contents and labels
    format_version: int = RUN_VERSION

    @property
    def topics(self) -> list[str]:
        return sorted({self.tags[video] for video in self.videos.train if video in self.tags})

    @property
    def members(self) -> list[str]:
        """The topic of each network; one empty topic if a single network serves them all."""
        return self.topics if self.settings.per_topic or model_card(self.model).method == "weak" else [""]

    def inputs(self) -> Inputs:
        return Inputs(self.specs, self.settings, self.topics)

    def new_network(self) -> Any:
        module, _, name = model_card(self.model).network.partition(":")
        try:
            if not all(self.options.get(size, 1) for size in ("width", "inner", "rank", "iterations")):
                raise ValueError("sizes must be 1 or more")
            network = getattr(import_module(module), name)(self.inputs().shape, **self.options)
        except ValueError as error:
            raise UsageError(f"These settings make no {self.model} network: {error}.") from error
        if self.settings.window > getattr(network, "most_clips", self.settings.window):
            raise UsageError(f"{self.model} takes a window of at most {network.most_clips} clips.")
        return network


@dataclass(frozen=True)
class Run:
    path: Path
    record: Record
    inputs: Inputs
    detectors: dict[str, Detector]  # by topic


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    if not path.is_file():
        raise AvfeatError(f"{folder} is not an avfeat run. Make one with `avfeat train`.")
    data = read_bytes(path)
    check_version(parse_json(data, dict[str, Any], path).get("format_version", 0), path, RUN_VERSION)
    return parse_json(data, Record, path)


def load_run(folder: Path, device: str = "cpu") -> Run:
    record = read_record(folder)
    if not (folder / WEIGHTS).exists():
        raise AvfeatError(f"Training in {folder} has not finished. Run the same `avfeat train` command to resume it.")
    detectors = {}
    try:
        tensors = safetensors.torch.load_file(folder / WEIGHTS)
        for number, topic in enumerate(record.members):
            network = record.new_network().to(device).eval()
            network.load_state_dict(under(tensors, f"{number}.network."))
            detectors[topic] = Detector(
                network, {n: t.to(device) for n, t in under(tensors, f"{number}.fisher.").items()}
            )
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise AvfeatError(f"{folder / WEIGHTS} is damaged or from another run ({error}). Train again.") from error
    inputs = record.inputs()
    inputs.statistics = under(tensors, "inputs.")
    return Run(folder, record, inputs, detectors)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: object = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {"notes": msgspec.json.encode(notes).decode()}))


def under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prefixed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
