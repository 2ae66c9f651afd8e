"""Noticing a prompt that an English-only model cannot read."""

import re
import unicodedata

from avfeat.errors import UsageError
from avfeat.observer import note

MULTILINGUAL = "hf:google/siglip-base-patch16-256-multilingual"
# Articles and other short words of the most used languages with Latin letters. None is a common English word.
_FOREIGN = re.compile(
    r"\b(un|una|uno|unos|unas|une|el|la|las|los|le|les|des|du|de|del|en|et|est|dans|avec|sur|qui|que|con|por|il|gli|di"
    r"|che|della|nel|um|uma|da|na|em|com|der|das|ein|eine|einen|einem|und|mit|auf|im|een|het|op|ett|och|på|og|bir|ve"
    r"|się|jest|yang|seorang|seekor|một)\b"
)
_ENGLISH = re.compile(r"\b(the|an|of|in|on|at|with|and|is|are|to|from)\b|^a\b")


def check_language(prompt: str, feature: str) -> None:
    """Another script gives meaningless scores, so it is refused. Other languages in Latin letters work poorly."""
    letters = [letter for letter in unicodedata.normalize("NFKC", prompt) if letter.isalpha()]
    latin = [letter for letter in letters if unicodedata.name(letter, "").startswith("LATIN")]
    advice = f"Write it in English, or use a multilingual model: --features {MULTILINGUAL}"
    if 2 * len(latin) < len(letters):
        raise UsageError(f"{feature} reads only English, so it cannot search for {prompt!r}. {advice}")
    text = prompt.lower()
    if (_FOREIGN.search(text) or not "".join(latin).isascii()) and not _ENGLISH.search(text):
        note(f"{prompt!r} may not be English, and {feature} reads other languages poorly. {advice}")
