"""A run on disk: run.json says what was trained and how; weights.safetensors exists once training has finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
from msgspec import Struct
from torch import Tensor, nn

from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike, parse_json, read_bytes, write_bytes
from avfeat.learning.examples import Inputs
from avfeat.learning.inference import Detector
from avfeat.learning.method import Method
from avfeat.learning.models import Model, built_in_model, find_model
from avfeat.learning.prefixes import under
from avfeat.learning.settings import convert
from avfeat.observer import note
from avfeat.store import Spec
from avfeat.store.labels import Split
from avfeat.store.records import check_version

RUN_VERSION = 2
RECORD, WEIGHTS, CHECKPOINT = "run.json", "weights.safetensors", "checkpoint.safetensors"
LOG, CURVES = "log.jsonl", "curves.png"


class Record(Struct, frozen=True):
    """run.json"""

    model: str
    seed: int
    settings: dict[str, Any]  # the method's
    options: dict[str, Any]  # the network's
    specs: dict[str, Spec]
    dataset: str
    split: str  # empty if every labelled video is for training
    videos: Split  # fitted, validated on, and held out
    tags: dict[str, str]  # video to topic
    data: str  # a key of the training videos' contents and labels
    card: str = ""  # Where a user's own card was. It is quoted in messages, and never opened.
    code: str = ""  # a key of that card's network file
    format_version: int = RUN_VERSION

    @property
    def topics(self) -> list[str]:
        return sorted({self.tags[video] for video in self.videos.train if video in self.tags})


class Blueprint:
    """A record, with the code that it needs: everything about a run but its weights."""

    def __init__(self, record: Record, model: Model) -> None:
        self.record, self.model = record, model
        self.method: Method = model.method_type(convert(record.settings, model.method_type.settings_type))
        self.inputs = Inputs(record.specs, self.method.settings, record.topics)

    @property
    def members(self) -> list[str]:
        """The topic of each network; one empty topic if a single network serves them all."""
        return self.record.topics if self.method.per_topic else [""]

    def new_network(self) -> nn.Module:
        return self.model.new_network(self.method, self.inputs.shape, self.record.options)


@dataclass(frozen=True)
class Run:
    path: Path
    record: Record
    method: Method
    inputs: Inputs
    detectors: dict[str, Detector]  # by topic
    device: str


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    if not path.is_file():
        raise AvfeatError(f"{folder} is not an avfeat run. Make one with `avfeat train`.")
    data = read_bytes(path)
    check_version(parse_json(data, dict[str, Any], path).get("format_version", 0), path, RUN_VERSION)
    return parse_json(data, Record, path)


def load_run(folder: Path, device: str = "cpu", model: PathLike | None = None) -> Run:
    """`model` is the card of a user's own detector, which a run that was trained with one needs."""
    record = read_record(folder)
    if not (folder / WEIGHTS).exists():
        raise AvfeatError(f"Training in {folder} has not finished. Run the same `avfeat train` command to resume it.")
    blueprint = Blueprint(record, _model_of(record, folder, model))
    detectors = {}
    try:
        tensors = safetensors.torch.load_file(folder / WEIGHTS)
        for number, topic in enumerate(blueprint.members):
            network = blueprint.new_network()
            network.load_state_dict(under(tensors, f"{number}.network."))
            extras = {
                name: tensor.to(device)
                for name, tensor in under(tensors, f"{number}.").items()
                if not name.startswith("network.")
            }
            detectors[topic] = Detector(network.to(device).eval(), extras)
    except (safetensors.SafetensorError, RuntimeError) as error:
        cause = f"does not fit the network that {model} names" if record.card else "is damaged or from another run"
        raise AvfeatError(f"{folder / WEIGHTS} {cause} ({error}). Train again.") from error
    blueprint.inputs.statistics = under(tensors, "inputs.")
    return Run(folder, record, blueprint.method, blueprint.inputs, detectors, device)


def _model_of(record: Record, folder: Path, named: PathLike | None) -> Model:
    if not named and not record.card:
        return built_in_model(record.model)
    if not named:
        raise AvfeatError(
            f"{folder} was trained with your own detector, {record.model}, and avfeat runs only code that you name. "
            f"Pass its card with --model; it was at {record.card}."
        )
    model = find_model(named)
    if model.card.name != record.model or bool(model.path) != bool(record.card):
        remedy = f"Pass its own card, which was at {record.card}." if record.card else "Leave out --model."
        raise UsageError(f"{folder} was trained with the model {record.model}, not with {named}. {remedy}")
    if model.code_key != record.code:
        note(f"The code of {record.model} has changed since {folder} was trained.")
    return model


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: object = None) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain, {"notes": msgspec.json.encode(notes).decode()}))
