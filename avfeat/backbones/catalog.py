"""From a feature's name to its card."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec

from avfeat.backbones.downloads import checked_repository
from avfeat.cards import BackboneCard, Weights, built_in, read_backbone_card
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import as_path, cache_dir, key_of, sha256, write_json
from avfeat.store.records import Spec

# A name's prefix, and the module whose `make_card(name)` describes such a model.
_FAMILIES = {"clip": "clip_cards", "hf": "hub_cards"}


def is_published(name: str) -> bool:
    """Whether a stored feature's name is enough to find its card, with no file of the user's."""
    return not name.lower().endswith(".toml") and name.partition(":")[0] in {*_FAMILIES, *built_in(BackboneCard)}


def backbone_card(name: str) -> BackboneCard:
    """The card for a built-in name, for a published model (`clip:...` or `hf:...`), or in a user's .toml file."""
    if name.lower().endswith(".toml"):
        return read_backbone_card(as_path(name))
    family, colon, _ = name.partition(":")
    if colon and family in _FAMILIES:
        return _published_card(name, _FAMILIES[family])
    cards = built_in(BackboneCard)
    if colon and family == "words":
        return _other_whisper(cards["words"], name.removeprefix("words:"))
    if name not in cards:
        raise UsageError(
            f"Unknown feature {name!r}. Choose from: {', '.join(cards)}; "
            "or write hf:OWNER/NAME, clip:MODEL/TAG, clip:hf-hub:OWNER/NAME, words:OWNER/NAME or CARD.toml."
        )
    return cards[name]


def as_stored(card: BackboneCard, spec: Spec | None) -> BackboneCard:
    """The card with the input rule that made `spec`, if that is one that the card used to have.

    A store or run made before a card's preprocessing changed then goes on getting features that match its own.
    Likewise, plain `words` means the Whisper model that made the stored ones.
    """
    if spec and card.name == "words" and card == built_in(BackboneCard)["words"]:
        return _other_whisper(card, spec.preprocessing.get("model", card.options["model"]))
    for rule in card.earlier_inputs:
        if spec and spec.preprocessing == msgspec.to_builtins(rule) | card.options:
            return msgspec.structs.replace(card, input=rule)
    return card


def _other_whisper(words: BackboneCard, repository: str) -> BackboneCard:
    """The track is still called `words`, whichever model makes it."""
    if repository == words.options["model"]:
        return words
    return msgspec.structs.replace(
        words,
        summary=f"The transcript, by {repository}",
        licence="see its publisher",
        weights=Weights(words.weights.file, hub=checked_repository(repository), folder=f"hf:{repository}"),
        options=words.options | {"model": repository},
    )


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
