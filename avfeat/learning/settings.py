"""Training settings: a flag beats the pipeline, which beats the card."""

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
Method = Literal["none", "hallucination", "tent", "eata", "pseudo-label", "look-alikes"]
_ADAPTATIONS = {"meta": ("hallucination", "tent", "eata", "pseudo-label"), "stacking": ("look-alikes",)}


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A card lists those that apply to its model, with their defaults; docs/models.md explains each."""

    window: Annotated[int, Meta(ge=4, le=4096)]
    root: bool
    scale: Literal["clip", "corpus"]
    centre: Literal["corpus", "video", "none"]
    validation: Share = 0.0
    keep: Literal["best", "last"] = "last"
    batch: Count = 1
    rate: Amount = 0.0
    weight_decay: Amount = 0.0
    least_steps: Whole = 0
    epochs: Whole = 0
    per_topic: bool = False
    adapt: Method = "none"
    # Highlight-TTA
    joint_epochs: Whole = 0
    meta_epochs: Whole = 0
    meta_rate: Amount = 0.0
    auxiliary_weight: Amount = 0.0
    inner_steps: Count = 3
    inner_rate: Amount = 0.1
    baseline_rate: Amount = 0.0
    second_order: bool = True
    permanent: Literal["shared", "hallucinators", "none"] = "none"
    # Blend
    stack: bool = True
    smooth: bool = True
    votes: Share = 0.0
    # Low-rank fusion
    crop: Count = 1
    score_loss: bool = True
    variation_loss: bool = True
    video_loss: bool = True
    sparsity: Amount = 0.0
    sparsity_of: Literal["scores", "margins"] = "scores"


def resolve(card: ModelCard, pipeline: Pipeline, given: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The training settings, and the network's options."""
    given = dict(given)
    values = card.training | card.options | pipeline.train.get(card.name, {})
    if choose("schedule", given.pop("schedule", "default"), ["default", "paper"]) == "paper":
        if not card.paper:
            raise UsageError(f"No published schedule exists for {card.name}. Leave out schedule=paper.")
        values |= card.paper | pipeline.paper.get(card.name, {})
    values |= given
    for key in values:
        choose(f"{card.name} setting", key, [*card.training, *card.options])
    options: dict[str, Any] = {}
    for key, default in card.options.items():
        value = values.pop(key)
        try:
            options[key] = msgspec.convert(
                _as_typed(value), {int: Whole, float: Amount}.get(type(default), type(default)), strict=False
            )
        except msgspec.ValidationError as error:
            raise UsageError(f"The setting {key}={value} is not allowed: {error}.") from error
    settings = convert(values)
    check_adaptation(card, settings.adapt)
    return settings, options


def check_adaptation(card: ModelCard, method: str) -> str:
    if method != "none" and card.method not in _ADAPTATIONS:
        raise UsageError(f"The {card.name} model does not adapt. Leave out --adapt, or train blend, jav or umt.")
    return choose(f"{card.name} adaptation", method, ["none", *_ADAPTATIONS.get(card.method, ())])


def convert(values: Mapping[str, Any]) -> Settings:
    try:
        return msgspec.convert({key: _as_typed(value) for key, value in values.items()}, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"A setting is not allowed: {error}. docs/models.md lists them.") from error


def _as_typed(value: Any) -> Any:
    """People type .5 and 1_000, which are not JSON's numbers."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    return value
