"""Folds, validation shares, and splits that a user gives."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from avfeat.errors import AvfeatError, some
from avfeat.files import key_of, read_json
from avfeat.observer import note
from avfeat.store.labels import SUBSETS, Split

FOLDS = 5


class _Lists(Struct, forbid_unknown_fields=True):
    train: list[str] = []
    val: list[str] = []
    test: list[str] = []


def folds(topics: Mapping[str, str]) -> dict[str, Split]:
    """Five 80:20 splits within each topic; each video is tested once."""
    order = _shuffled(topics, "folds")
    return {
        f"fold{fold}": Split(
            train=sorted(video for place, video in enumerate(order) if place % FOLDS != fold),
            test=sorted(order[fold::FOLDS]),
        )
        for fold in range(FOLDS)
    }


def hold_out(topics: Mapping[str, str], share: float, seed: int) -> tuple[list[str], list[str]]:
    """Divide training videos into those to fit and those to validate on. Each topic keeps a video to fit."""
    left, held = Counter(topics.values()), set[str]()
    for place, video in enumerate(_shuffled(topics, seed)):
        if int((place + 1) * share + 1e-9) > len(held) and left[topics[video]] > 1:
            held.add(video)
            left[topics[video]] -= 1
    return sorted(topics.keys() - held), sorted(held)


def read_given(path: Path) -> Split:
    """Read JSON of topic to `train`, `val` and `test` ids."""
    topics = read_json(path, dict[str, _Lists]).values()
    train, val, test = (sorted({video for lists in topics for video in getattr(lists, name)}) for name in SUBSETS)
    if twice := [video for video, count in Counter(train + val + test).items() if count > 1]:
        raise AvfeatError(f"{path} puts {some(twice)} in more than one subset. List each video once.")
    if test:
        return Split(train, val, test)
    note(f"{path.name} has no test list, so its val list is the test set, as in UMT.")
    return Split(train, [], val)


def _shuffled(topics: Mapping[str, str], salt: object) -> list[str]:
    """Videos by topic, and within a topic in an order that is the same on every machine."""
    return sorted(topics, key=lambda video: (topics[video], key_of(salt, video)))
