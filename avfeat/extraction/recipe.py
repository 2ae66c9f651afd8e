"""Extraction settings: a flag beats the pipeline, which beats the card."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import Checkpoint, find_checkpoint
from avfeat.cards import BackboneCard, feature_names, read_pipeline
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_path
from avfeat.store.records import Spec

DECODERS = ("av", "decord", "nvdec")
CLIP_SECONDS, LEAST_CLIP_SECONDS, MOST_CLIP_SECONDS = 2.0, 0.1, 600.0


@dataclass(frozen=True)
class Recipe:
    cards: dict[str, BackboneCard]
    given_weights: dict[str, Path]
    clip_seconds: float
    clips: str  # the rule's name in a spec
    decoder: str
    device: str

    def checkpoints(self) -> dict[str, Checkpoint]:
        """Downloads what is missing. Files that the user must supply are looked for first."""
        order = sorted(
            self.cards, key=lambda name: name not in self.given_weights and not self.cards[name].weights.by_hand
        )
        found = {name: find_checkpoint(self.cards[name], self.given_weights.get(name)) for name in order}
        return {name: found[name] for name in self.cards}

    def specs(self, hashes: Mapping[str, str]) -> dict[str, Spec]:
        return {
            name: Spec(
                card.name,
                card.input.modality,
                card.width,
                hashes[name],
                msgspec.to_builtins(card.input) | card.options,
                self.clips,
                self.decoder,
            )
            for name, card in self.cards.items()
        }

    def describe(self) -> dict[str, Any]:
        return {"features": list(self.cards), "clips": self.clips, "decoder": self.decoder, "device": self.device}


def resolve_recipe(
    pipeline: PathLike | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    clip_seconds: float | None = None,
    device: str | None = None,
    decoder: str | None = None,
    clips: str | None = None,
) -> Recipe:
    recipe = read_pipeline(pipeline or "default")
    names = feature_names(features) or recipe.features or read_pipeline("default").features
    cards = {card.name: card for card in map(backbone_card, names)}
    if len(cards) < len(names):
        raise UsageError(f"Two of {', '.join(names)} have the same name. Rename one in its card.")
    for name in weights or {}:
        if name not in cards:
            raise UsageError(f"--weights names {name!r}, which is not among the features: {', '.join(cards)}.")
    seconds = next(float(value) for value in (clip_seconds, recipe.clip_seconds, CLIP_SECONDS) if value is not None)
    if not LEAST_CLIP_SECONDS <= seconds <= MOST_CLIP_SECONDS:
        raise UsageError(f"A clip lasts from {LEAST_CLIP_SECONDS:g} to {MOST_CLIP_SECONDS:g} s, not {seconds:g}.")
    decoder = choose("decoder", decoder or recipe.decoder or "av", DECODERS)
    if decoder == "decord" and not find_spec("decord"):
        raise AvfeatError("--decoder decord needs the extra: run `pip install '.[decord]'` in avfeat's folder.")
    given = {name: as_path(path) for name, path in {**recipe.weights, **(weights or {})}.items() if name in cards}
    return Recipe(cards, given, seconds, clips or f"{seconds:.10g} s", decoder, device or recipe.device or "auto")
