"""From a feature's name to its card."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec

from avfeat.cards import BackboneCard, built_in, read_backbone_card
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import as_path, cache_dir, key_of, sha256, write_json
from avfeat.store.records import Spec

# A name's prefix, and the module whose `make_card(name)` describes such a model.
_FAMILIES = {"clip": "clip_cards", "hf": "hub_cards"}


def backbone_card(name: str) -> BackboneCard:
    """The card for a built-in name, for a published model (`clip:...` or `hf:...`), or in a user's .toml file."""
    if name.lower().endswith(".toml"):
        return read_backbone_card(as_path(name))
    family, colon, _ = name.partition(":")
    if colon and family in _FAMILIES:
        return _published_card(name, _FAMILIES[family])
    cards = built_in(BackboneCard)
    if name not in cards:
        raise UsageError(
            f"Unknown feature {name!r}. Choose from: {', '.join(cards)}; "
            "or write hf:OWNER/NAME, clip:MODEL/TAG, clip:hf-hub:OWNER/NAME or CARD.toml."
        )
    return cards[name]


def as_stored(card: BackboneCard, spec: Spec | None) -> BackboneCard:
    """The card with the input rule that made `spec`, if that is one that the card used to have.

    A store or run made before a card's preprocessing changed then goes on getting features that match its own.
    """
    for rule in card.earlier_inputs:
        if spec and spec.preprocessing == msgspec.to_builtins(rule) | card.options:
            return msgspec.structs.replace(card, input=rule)
    return card


def _published_card(name: str, module: str) -> BackboneCard:
    """Making such a card imports torch and may need the network, so it is made once and kept."""
    source = Path(__file__).with_name(f"{module}.py")
    path = cache_dir() / "cards" / f"{key_of(name, sha256(source))}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=BackboneCard)
    make_card: Callable[[str], BackboneCard] = import_module(f"avfeat.backbones.{module}").make_card
    card = make_card(name)
    with suppress(AvfeatError):  # A read-only cache only makes the next start slower.
        write_json(path, card)
    return card
