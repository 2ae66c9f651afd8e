"""Extraction settings: a flag beats the pipeline, which beats the card."""

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from avfeat.backbones.catalog import as_stored, backbone_card, is_published
from avfeat.backbones.weights import Checkpoint, find_checkpoint
from avfeat.cards import BackboneCard, feature_names, read_pipeline
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_path, key_of, read_bytes
from avfeat.store.records import Spec

DECODERS = ("av", "decord", "nvdec")
PRECISIONS = ("auto", "fp32")
CLIP_SECONDS, LEAST_CLIP_SECONDS, MOST_CLIP_SECONDS = 2.0, 0.1, 600.0


@dataclass(frozen=True)
class Recipe:
    cards: dict[str, BackboneCard]
    given_weights: dict[str, Path]
    clip_seconds: float
    clips: str  # the clip rule's name in a spec
    decoder: str
    device: str
    precision: str = "auto"
    audio_track: int | None = None  # counted from 1; None chooses as a player would

    @property
    def needs_only_sound(self) -> bool:
        return all(card.input.modality == "sound" for card in self.cards.values())

    def checkpoints(self) -> dict[str, Checkpoint]:
        """Downloads what is missing. Files that the user must supply are looked for first."""
        by_hand = [name for name, card in self.cards.items() if name in self.given_weights or card.weights.by_hand]
        found = {name: self.checkpoint(name) for name in dict.fromkeys([*by_hand, *self.cards])}
        return {name: found[name] for name in self.cards}

    def checkpoint(self, name: str) -> Checkpoint:
        card = self.cards[name]
        if not card.weights.file:
            return Checkpoint(Path(), sha256="")
        return find_checkpoint(card, self.given_weights.get(name))

    def specs(self, hashes: Mapping[str, str]) -> dict[str, Spec]:
        """`hashes` gives the SHA-256 of each feature's checkpoint."""
        return {name: self._spec(card, hashes[name]) for name, card in self.cards.items()}

    def current_specs(self) -> dict[str, Spec]:
        """With the checkpoints as they are now."""
        return self.specs({name: checkpoint.sha256 for name, checkpoint in self.checkpoints().items()})

    def _spec(self, card: BackboneCard, weights: str) -> Spec:
        preprocessing = msgspec.to_builtins(card.input) | card.options
        if self.audio_track is not None and card.input.modality == "sound":
            preprocessing["audio_track"] = self.audio_track
        return Spec(
            backbone=card.name,
            modality=card.input.modality,
            width=card.width,
            weights=weights,
            preprocessing=preprocessing,
            clips=self.clips,
            decoder=self.decoder,
            kind=card.output,
        )

    def reuse_keys(self, specs: Mapping[str, Spec]) -> dict[str, str]:
        """What must match for a feature to be taken from elsewhere: its spec and, for a user's builder, its code."""
        builders = self.own_builders()
        return {
            name: key_of(spec.key, builders[name]) if name in builders else spec.key for name, spec in specs.items()
        }

    def own_builders(self) -> dict[str, str]:
        """For each feature whose builder is the user's, a key of its code."""
        return {
            name: _code_key(card.builder_file())
            for name, card in self.cards.items()
            if card.builder.endswith(".py") or not card.builder.startswith("avfeat.")
        }

    def as_stored(self, specs: Mapping[str, Spec]) -> "Recipe":
        """Where a store or run was made with a card's earlier preprocessing, go on with that."""
        return replace(self, cards={name: as_stored(card, specs.get(name)) for name, card in self.cards.items()})

    def describe(self) -> dict[str, Any]:
        """The settings that a store records."""
        return {
            "features": list(self.cards),
            "clips": self.clips,
            "decoder": self.decoder,
            "device": self.device,
            "precision": self.precision,
        }


def _code_key(file: Path) -> str:
    """Comments and layout do not count."""
    code = read_bytes(file)
    with suppress(SyntaxError, ValueError):  # Loading the builder will report it.
        code = ast.unparse(ast.parse(code)).encode()
    return key_of(code)


def resolve_recipe(
    pipeline: PathLike | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    clip_seconds: float | None = None,
    device: str | None = None,
    decoder: str | None = None,
    clips: str | None = None,
    precision: str | None = None,
    audio_track: int | None = None,
) -> Recipe:
    """`clips` names a dataset whose own ranges take the place of regular clips."""
    file = read_pipeline(pipeline or "default")
    names = feature_names(features) or file.features or read_pipeline("default").features
    cards = {card.name: card for card in map(backbone_card, names)}
    if len(cards) < len(names):
        raise UsageError(f"Two of {', '.join(names)} have the same name. Rename one in its card.")
    for name in weights or {}:
        if name not in cards:
            raise UsageError(f"--weights names {name!r}, which is not among the features: {', '.join(cards)}.")
    seconds = next(float(value) for value in (clip_seconds, file.clip_seconds, CLIP_SECONDS) if value is not None)
    if not LEAST_CLIP_SECONDS <= seconds <= MOST_CLIP_SECONDS:
        raise UsageError(f"A clip lasts from {LEAST_CLIP_SECONDS:g} to {MOST_CLIP_SECONDS:g} s, not {seconds:g}.")
    decoder = choose("decoder", decoder or file.decoder or "av", DECODERS)
    if audio_track is not None and audio_track < 1:
        raise UsageError(f"--audio-track counts from 1; got {audio_track}.")
    given = {**file.weights, **(weights or {})}
    return Recipe(
        cards=cards,
        given_weights={name: as_path(path) for name, path in given.items() if name in cards},
        clip_seconds=seconds,
        clips=clips or f"{seconds:.10g} s",
        decoder=decoder,
        device=device or file.device or "auto",
        precision=choose("precision", precision or file.precision or "auto", PRECISIONS),
        audio_track=audio_track,
    )


def check_alike(stored: Mapping[str, Spec], specs: Mapping[str, Spec]) -> None:
    """Stop unless features made with `specs` could be compared with the `stored` ones."""
    for name, spec in specs.items():
        if stored[name].weights != spec.weights:
            raise AvfeatError(
                f"The stored {name} features were made with other weights. Name those with --weights {name}=PATH."
            )
        if stored[name].key != spec.key:
            raise AvfeatError(
                f"The stored {name} features have {stored[name].differences(spec)}. Use the card that made them."
            )


def recipe_like(
    specs: Mapping[str, Spec],
    names: Iterable[str] | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str | None = None,
) -> Recipe:
    """The recipe for `names` (by default all of `specs`) with the clips, decoder and sound of a store's or run's specs.

    `features` and `weights` are the user's options. They supply any custom cards and checkpoints that `names` need.
    """
    names = list(specs if names is None else names)
    own_cards = {backbone_card(card).name: card for card in feature_names(features)}
    settings: dict[str, Any] = {}
    for spec in specs.values():
        if spec.imported:
            raise AvfeatError(
                f"The {spec.backbone} features were imported, so avfeat cannot make matching ones from videos. "
                "Use a store that holds them."
            )
        settings |= {"clips": spec.clips, "decoder": spec.decoder}
        if spec.clips.endswith(" s"):
            settings["clip_seconds"] = float(spec.clips.removesuffix(" s"))
        if "audio_track" in spec.preprocessing:
            settings["audio_track"] = spec.preprocessing["audio_track"]
    for name in names:
        # A name in a run or store is never opened as a card: that would run code which the user did not name.
        if name in specs and name not in own_cards and not is_published(name):
            raise AvfeatError(
                f"The {name} features were made with a card of your own. Pass its .toml file with --features."
            )
    for name in weights or {}:
        if name not in names and name not in own_cards:
            backbone_card(name)  # A mistyped name is an error; weights that these features do not need are not.
    return resolve_recipe(
        features=[own_cards.get(name, name) for name in names],
        weights={name: path for name, path in (weights or {}).items() if name in names},
        device=device,
        **settings,
    ).as_stored(specs)
