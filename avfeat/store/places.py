"""Where a video's features lie, and which of several writes of one id count."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from avfeat.store.records import Entry, Spec

SpecKeys = Mapping[str, str]  # feature to the key of its spec


class Place(Struct, frozen=True, array_like=True, gc=False):
    """One row of one shard's table."""

    shard: str
    position: int
    entry: Entry
    features: dict[str, str]  # those that still count, each with the key of its spec
    redo: tuple[str, ...] = ()  # features that stay readable, but that the next `extract` computes again


def spec_keys(specs: Mapping[str, Spec]) -> dict[str, str]:
    return {name: spec.key for name, spec in specs.items()}


def current(places: Sequence[Place], in_force: SpecKeys) -> dict[str, Place]:
    """The place of each feature of the newest version of the file. `places` are in the order written."""
    found: dict[str, Place] = {}
    for place in places:
        names = [name for name, key in place.features.items() if in_force.get(name) == key]
        if names and found and not place.entry.same_clips(entry_of(found)):
            found = {}
        for name in names:
            found.pop(name, None)
            found[name] = place
    return found


def entry_of(found: Mapping[str, Place]) -> Entry:
    """The entry that describes a video, given the result of `current`: that of the newest write."""
    return list(found.values())[-1].entry


def trimmed(places: Sequence[Place], views: Sequence[SpecKeys]) -> list[Place]:
    """Only what counts under at least one of these sets of specs."""
    counted = [current(places, in_force) for in_force in views]
    kept = []
    for place in places:
        features = {name: key for name, key in place.features.items() if any(c.get(name) is place for c in counted)}
        if features:
            kept.append(structs.replace(place, features=features))
    return kept


def conflicts(stored: Mapping[str, Spec], specs: Mapping[str, Spec]) -> dict[str, str]:
    """The stored features that cannot stand beside `specs`, each with how it differs."""
    reasons = {}
    clips = next((spec.clips for spec in specs.values()), None)
    for name, old in stored.items():
        if name in specs and old.key != specs[name].key:
            reasons[name] = old.differences(specs[name])
        elif specs and old.clips != clips:
            reasons[name] = f"clips {old.clips!r}, not {clips!r}"
    return reasons


def specs_after(stored: Mapping[str, Spec], specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """What is in force once `specs` have replaced whatever conflicts with them."""
    dropped = conflicts(stored, specs)
    return {name: spec for name, spec in stored.items() if name not in dropped} | dict(specs)
