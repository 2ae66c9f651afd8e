"""The product's configuration: a card for each backbone and highlight model, and a pipeline for each job."""

import tomllib
from fractions import Fraction
from importlib import import_module, resources, util
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike, as_path, read_text

Count = Annotated[int, Meta(ge=1, le=1 << 20)]


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a checkpoint comes from: a Hugging Face repository, a URL, a local path, or the user by hand."""

    file: str = ""  # empty for a track that needs no weights
    hub: str = ""
    url: str = ""
    path: str = ""
    sha256: str = ""  # the whole hash, or as much of its start as the publisher gives
    folder: str = ""  # its folder in the cache, where several models share the card's name
    by_hand: str = ""  # where to get it


class Resize(Struct, frozen=True):
    """How a frame becomes a square: it is scaled, and its centre is cropped."""

    short_side: int
    crop: int
    squash: bool = False  # scale to short_side high and squash_width wide, whatever the aspect
    squash_width: int = 0  # short_side, if not given
    filter: Literal["bicubic", "bilinear", "area"] = "bicubic"
    crop_first: bool = False  # Cut off a wide frame's sides before scaling, which is faster and very nearly the same.

    def scaled_size(self, width: float | Fraction, height: float | Fraction) -> tuple[int, int]:
        """The width and height to scale a frame of this display size to, before cropping."""
        if self.squash:
            return self.squash_width or self.short_side, self.short_side
        shorter = min(width, height)
        return int(width * self.short_side / shorter), int(height * self.short_side / shorter)

    def crop_corner(self, width: int, height: int) -> tuple[int, int]:
        """The crop's left and top in the scaled frame."""
        if self.squash_width:  # torchvision's video models round an odd margin, where the others drop the half.
            return round((width - self.crop) / 2), round((height - self.crop) / 2)
        return (width - self.crop) // 2, (height - self.crop) // 2


class Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How clips become a network's inputs. docs/features.md describes the rules."""

    rule: Literal["midpoint", "span", "frame-windows", "samples", "sound-windows", "frames", "stills", "sound"]
    short_side: int = 0
    crop: int = 0
    squash: bool = False  # This and the next two are as in `Resize`.
    squash_width: int = 0
    filter: Literal["bicubic", "bilinear", "area"] = "bicubic"
    frames: int = 1
    rate: int = 0  # frames or samples per second
    samples: int = 0  # the fewest in a clip, or exactly those in a window
    states: int = 1  # outputs per window

    def __post_init__(self) -> None:
        if self.modality == "picture" and not (0 < self.crop <= self.short_side <= 2048 and self.frames > 0):
            raise ValueError("a picture needs 0 < crop <= short_side <= 2048, and a frame or more")
        if self.squash_width and not (self.squash and self.crop <= self.squash_width <= 2048):
            raise ValueError("squash_width needs squash = true, and crop <= squash_width <= 2048")
        if self.rule not in ("midpoint", "span", "frames", "stills") and self.rate <= 0:
            raise ValueError(f"the rule {self.rule} needs a rate")
        if self.rule == "sound-windows" and min(self.samples, self.states) <= 0:
            raise ValueError("sound-windows needs samples and states")

    @property
    def resize(self) -> Resize:
        # Networks of single frames need few of them, and CLIP notices a change of one level in a dark frame.
        crop_first = self.frames > 1
        return Resize(self.short_side, self.crop, self.squash, self.squash_width, self.filter, crop_first)

    @property
    def modality(self) -> Literal["picture", "sound"]:
        return "sound" if self.rule in ("samples", "sound-windows", "sound") else "picture"


class BackboneCard(Struct, frozen=True, forbid_unknown_fields=True, tag="backbone", tag_field="kind"):
    name: str
    builder: str  # a module, or a .py file beside the card: docs/architecture.md and docs/tracks.md say what it defines
    input: Input
    output: Literal["clips", "rows", "events"] = "clips"  # one vector per clip; vectors with their own times; events
    width: Annotated[int, Meta(ge=0, le=1 << 20)] = 0  # of a vector
    weights: Weights = Weights()
    options: dict[str, Any] = {}  # for the builder; part of the feature's spec
    summary: str = ""
    licence: str = "unknown"
    cpu_batch: Count = 1
    cuda_batch: Count = 16
    cuda_graph: bool = False  # Does it run the same kernels for every input, so that a GPU can replay them?
    gflop: float = 10.0  # of one input; decides how many decoders feed the network
    text: bool = False  # Does the builder also have build_text(card, weights)?
    earlier_inputs: list[Input] = []  # rules that the feature used to have, which stores and runs made then keep

    def __post_init__(self) -> None:
        if (self.output == "clips") == (self.input.rule in ("frames", "stills", "sound")):
            raise ValueError('only the rules "frames", "stills" and "sound" go with output = "rows" or "events"')
        if (self.output == "events") != (self.width == 0):
            raise ValueError("vectors need a width, and events have none")
        if self.output == "clips" and not self.weights.file:
            raise ValueError("a network needs a [weights] table that names its file")

    @property
    def reads_text(self) -> bool:
        return self.text or self.builder == "avfeat.backbones.clip"

    def builder_file(self) -> Path:
        """The builder's source, found without running it."""
        spec = None if self.builder.endswith(".py") else util.find_spec(self.builder)
        return Path(spec.origin if spec and spec.origin else self.builder)

    def module(self) -> Any:
        if not self.builder.endswith(".py"):
            return import_module(self.builder)
        spec = util.spec_from_file_location(f"avfeat_builder_{Path(self.builder).stem}", self.builder)
        assert spec and spec.loader
        module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


class ModelCard(Struct, frozen=True, forbid_unknown_fields=True, tag="model", tag_field="kind"):
    name: str
    network: str  # module:class, or file.py:class beside the card
    method: str = "supervised"  # a module of avfeat.learning.methods
    summary: str = ""
    options: dict[str, Any] = {}  # the network's arguments
    training: dict[str, Any] = {}  # the method's settings, where they differ from its defaults
    paper: dict[str, Any] = {}  # what `--set schedule=paper` changes


class Pipeline(Struct, frozen=True, forbid_unknown_fields=True):
    features: list[str] | str = []
    clip_seconds: float | None = None
    decoder: str | None = None
    precision: str | None = None
    device: str | None = None
    weights: dict[str, str] = {}
    train: dict[str, dict[str, Any]] = {}  # model to settings
    paper: dict[str, dict[str, Any]] = {}  # model to what `--set schedule=paper` changes


def read_toml[T](path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(tomllib.loads(read_text(path, 1 << 20)), kind, strict=False)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        hint = " Put Windows paths in 'single quotes'." if "\\" in str(error) or "hex value" in str(error) else ""
        raise AvfeatError(f"{path}: {error}.{hint}") from error


def built_in[T](kind: type[T]) -> dict[str, T]:
    """The backbones' or the models' cards, by name."""
    tables = (tomllib.loads(path.read_text("utf-8")) for path in _packaged("models").values())
    cards = (msgspec.convert(table, BackboneCard | ModelCard) for table in tables)
    return {card.name: card for card in cards if isinstance(card, kind)}  # type: ignore[attr-defined]


def batch_sizes(gflop: float) -> dict[str, Any]:
    """`cpu_batch` and `cuda_batch` for a picture network of this cost, in proportion to CLIP ViT-B/32's."""
    return {"cpu_batch": min(max(round(70 / gflop), 1), 8), "cuda_batch": min(max(round(2230 / gflop), 8), 256)}


def read_backbone_card(path: Path) -> BackboneCard:
    """A user's own card. Its builder and weights are looked for beside it."""
    card = read_toml(path, BackboneCard)
    builder = str(path.parent / card.builder) if card.builder.endswith(".py") else card.builder
    local = str(path.parent / Path(card.weights.path).expanduser()) if card.weights.path else ""
    return msgspec.structs.replace(card, builder=builder, weights=msgspec.structs.replace(card.weights, path=local))


def read_pipeline(name: PathLike) -> Pipeline:
    """A built-in pipeline or a user's file. Paths in the file count from its folder."""
    packaged = _packaged("pipelines")
    if own := packaged.get(str(name)):  # It is known to be UTF-8, and guessing an encoding takes a slow import.
        return msgspec.convert(tomllib.loads(own.read_text("utf-8")), Pipeline, strict=False)
    path = as_path(name)
    if not path.exists():
        raise UsageError(f"No pipeline {str(name)!r}. Name a .toml file, or one of: {', '.join(packaged)}.")
    pipeline = read_toml(path, Pipeline)

    def beside(file: str) -> str:
        return str(path.parent / Path(file).expanduser())

    features = [beside(f) if f.lower().endswith(".toml") else f for f in feature_names(pipeline.features)]
    weights = {feature: beside(file) for feature, file in pipeline.weights.items()}
    return msgspec.structs.replace(pipeline, features=features, weights=weights)


def feature_names(features: str | list[str] | tuple[str, ...] | None) -> list[str]:
    """From `"a,b"` or a list, without repeats."""
    parts = features.split(",") if isinstance(features, str) else features or []
    names = [str(part).strip() for part in parts]
    return list(dict.fromkeys(name for name in names if name))


def _packaged(folder: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files(f"avfeat.{folder}"))).glob("*.toml"))}
