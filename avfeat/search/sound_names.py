"""From what a user calls a sound to AudioSet's classes."""

import re
import tomllib
from collections import defaultdict
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import snowballstemmer

from avfeat.backbones.sounds.classes import audioset_classes
from avfeat.errors import UsageError

_FILLER = frozenset(["a", "an", "the", "of", "on", "and", "etc", "sound", "sounds", "someone", "person", "people"])


def resolve_sound(name: str) -> list[list[str]]:
    """Groups of classes. The sound is heard where some class of every group is.

    "barking" is one group. "horse running", which no class describes, is two.
    """
    words = _words(name)
    if classes := _named(words) or _containing(words):
        return [classes]
    groups = [_named((word,)) for word in words]
    if groups and all(groups):
        return groups
    near = get_close_matches(" ".join(words), [" ".join(known) for known in _names()], n=4, cutoff=0.7)
    near += [word for word, group in zip(words, groups, strict=True) if group]
    advice = f"Did you mean: {', '.join(dict.fromkeys(near))}?" if near else "Try applause, laughter, music or dog."
    raise UsageError(f"No sound is called {name!r}. {advice} Names are in English, and follow AudioSet's classes.")


def _named(words: tuple[str, ...]) -> list[str]:
    """The very words come before their stems, which confuse "crow" with "crowing"."""
    return _names().get(words) or _stemmed_names().get(_stems(words), [])


def _containing(words: tuple[str, ...]) -> list[str]:
    """The classes with all these words in their names, as "Church bell" has "church"."""
    stems = _stems(words)
    return [name for name in audioset_classes() if stems and stems <= _stems(_words(name))]


@cache
def _names() -> dict[tuple[str, ...], list[str]]:
    names = defaultdict(list)
    for full in audioset_classes():
        synonyms = re.sub(r"\(.*\)", "", full).split(",")
        for words in {_words(synonym) for synonym in (full, *synonyms)} - {()}:
            names[words].append(full)
    everyday = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return dict(names) | {_words(name): classes for key, classes in everyday.items() for name in key.split(",")}


@cache
def _stemmed_names() -> dict[frozenset[str], list[str]]:
    stemmed: dict[frozenset[str], list[str]] = {}
    for words, classes in _names().items():
        stemmed[_stems(words)] = list(dict.fromkeys([*stemmed.get(_stems(words), []), *classes]))
    return stemmed


def _words(text: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _FILLER)


@cache
def _stems(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(snowballstemmer.stemmer("english").stemWords(words))
