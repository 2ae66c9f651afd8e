import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import cached_path, find_checkpoint, origin
from avfeat.cards import BackboneCard, built_in, feature_names
from avfeat.engines.choice import Hardware, new_engine, saved_engine
from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.extraction.recipe import CLIP_SECONDS
from avfeat.files import PathLike, as_list


@dataclass(frozen=True)
class Weights:
    name: str
    summary: str
    licence: str
    origin: str
    path: Path
    present: bool


def weights(
    names: str | Iterable[str] | None = None, *, weights: Mapping[str, PathLike] | None = None
) -> list[Weights]:
    """List the backbones' weights. Those named are fetched, checked and converted, for use offline."""
    given = weights or {}
    cards = [backbone_card(name) for name in feature_names(",".join([*as_list(names), *given]))]
    paths = {}
    for card in cards:
        checkpoint = find_checkpoint(card, given.get(card.name))
        job = card, checkpoint, Hardware(resolve_devices(), usable_cores()), CLIP_SECONDS
        if not saved_engine(*job):
            new_engine(*job, lambda: math.inf)
        paths[card.name] = checkpoint.path
    listed = [(card, paths.get(card.name, cached_path(card))) for card in cards or built_in(BackboneCard).values()]
    return [Weights(card.name, card.summary, card.licence, origin(card), path, path.exists()) for card, path in listed]
