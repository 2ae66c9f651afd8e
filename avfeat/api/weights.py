from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.weights import Checkpoint, cached_path, find_checkpoint, origin
from avfeat.cards import BackboneCard, built_in, feature_names
from avfeat.engines.choice import load_engine
from avfeat.engines.devices import resolve_devices, usable_cores
from avfeat.engines.hardware import Hardware
from avfeat.engines.text import text_encoder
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
    given = dict(weights or {})
    cards = {name: backbone_card(name) for name in feature_names(",".join(as_list(names)))}
    named = {card.name for card in cards.values()}
    cards |= {name: backbone_card(name) for name in given if name not in named}
    if not cards:
        return [_describe(card, cached_path(card)) for card in built_in(BackboneCard).values() if card.weights.file]
    listed = []
    for name, card in cards.items():
        if card.weights.file:
            checkpoint = find_checkpoint(card, given.get(card.name))
            _convert(card, checkpoint)
            if card.reads_text:
                text_encoder(name, checkpoint.path).embed(["a trial"])
            listed.append(_describe(card, checkpoint.path))
    return listed


def _convert(card: BackboneCard, checkpoint: Checkpoint) -> None:
    hardware = Hardware(resolve_devices(), usable_cores())
    if card.output != "clips":
        card.module().load(card, checkpoint.path, hardware)
    else:
        load_engine(card, checkpoint, hardware, CLIP_SECONDS)


def _describe(card: BackboneCard, path: Path) -> Weights:
    return Weights(card.name, card.summary, card.licence, origin(card), path, present=path.exists())
