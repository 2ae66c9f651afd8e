"""From a feature's name to its card."""

from avfeat.cards import BackboneCard, built_in, read_backbone_card
from avfeat.errors import choose
from avfeat.files import as_path


def backbone_card(name: str) -> BackboneCard:
    """The card for a built-in name, for `clip:MODEL/TAG`, or in a user's .toml file."""
    if name.lower().endswith(".toml"):
        return read_backbone_card(as_path(name))
    cards = built_in(BackboneCard)
    if name.startswith("clip:"):
        from avfeat.backbones.clip import open_clip_card

        return open_clip_card(cards["clip"], name)
    return cards[choose("feature", name, cards)]
