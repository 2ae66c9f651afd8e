"""The settings that methods share, and how they are resolved: a flag beats the pipeline, which beats the card."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from avfeat.cards import Count, ModelCard, Pipeline
from avfeat.errors import UsageError, choose

Whole = Annotated[int, Meta(ge=0, le=1 << 20)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(ge=0, lt=1)]


class Settings(Struct, frozen=True):
    """What every method has. A method adds its own in a subclass; docs/models.md explains each."""

    window: Annotated[int, Meta(ge=4, le=4096)] = 256
    root: bool = True
    scale: Literal["clip", "corpus"] = "clip"
    centre: Literal["corpus", "video", "none"] = "corpus"
    length: Annotated[float, Meta(gt=0, le=1e6)] = 10.0


class GradientSettings(Settings, frozen=True):
    """For methods that train by gradient descent."""

    batch: Count = 4
    rate: Amount = 3e-4
    weight_decay: Amount = 0.0
    least_steps: Whole = 20
    validation: Share = 0.15
    keep: Literal["best", "last"] = "best"


def resolve[T](
    card: ModelCard, kind: type[T], pipeline: Pipeline, given: Mapping[str, Any]
) -> tuple[T, dict[str, Any]]:
    """The method's settings, of type `kind`, and the network's options."""
    given = dict(given)
    values = card.training | card.options | pipeline.train.get(card.name, {})
    if choose("schedule", given.pop("schedule", "default"), ["default", "paper"]) == "paper":
        if not card.paper:
            raise UsageError(f"No published schedule exists for {card.name}. Leave out schedule=paper.")
        values |= card.paper | pipeline.paper.get(card.name, {})
    values |= given
    known = [*setting_names(kind), *card.options]
    for key in values:
        choose(f"{card.name} setting", key, known)
    options = {key: _option(key, values.pop(key), default) for key, default in card.options.items()}
    return convert(values, kind), options


def setting_names(kind: Any) -> list[str]:
    return [field.name for field in msgspec.structs.fields(kind)]


def convert[T](values: Mapping[str, Any], kind: type[T]) -> T:
    """Settings from values that may have been typed as text. Keys that `kind` lacks are ignored."""
    try:
        return msgspec.convert({key: _as_typed(value) for key, value in values.items()}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"A setting is not allowed: {error}. docs/models.md lists them.") from error


def _option(key: str, value: Any, default: Any) -> Any:
    """A network's option has the type of its default in the card."""
    if value == default or (isinstance(default, str) and isinstance(value, str)):
        return type(default)(value)
    kind = {int: Whole, float: Amount}.get(type(default), type(default))
    try:
        return msgspec.convert(_as_typed(value), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"The setting {key}={value} is not allowed: {error}.") from error


def _as_typed(value: Any) -> Any:
    """People type .5 and 1_000, which are not JSON's numbers."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    return value
