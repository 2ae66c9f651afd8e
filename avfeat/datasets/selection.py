"""Which videos a score file is judged on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from avfeat.datasets.choice import Choice, choose_split
from avfeat.datasets.predictions import Prediction
from avfeat.datasets.registry import definition_of
from avfeat.errors import AvfeatError, some
from avfeat.observer import note
from avfeat.store.labels import Dataset, Split

ALL = "all"


@dataclass(frozen=True)
class Part:
    """The videos judged under one split, and those that a model may have been trained on."""

    split: str
    subset: str
    videos: list[str]
    train: list[str]


def select(
    dataset: Dataset, lines: Sequence[Prediction], split: str | None, subset: str | None, *, whole: bool
) -> list[Part]:
    """Unless told otherwise, what `score` was asked for. A file that joins several splits' scores gives a part each.

    With `whole`, scores that name no split are judged on every labelled video, not on the default split.
    """
    recorded = {line.split: line for line in reversed(lines) if line.split in dataset.splits}
    if split == ALL or (whole and not (split or subset or recorded)):
        return [Part("", "", list(dataset.videos), [])]
    if definition_of(dataset.name).users_own and lines[0].subset:
        return [Part("", lines[0].subset, list(dataset.videos), [])]  # Only the scored videos' labels were read.
    if split or not recorded:
        name = split or _split_that_was_scored(dataset, lines, subset)
        return [_part(dataset, choose_split(dataset, name), subset, recorded.get(name or "", lines[0]))]
    parts = [
        _part(dataset, choose_split(dataset, earlier=Choice(dataset.name, name, Split())), subset, line)
        for name, line in sorted(recorded.items())
    ]
    counts = Counter(video for part in parts for video in part.videos)
    if twice := [video for video, count in counts.items() if count > 1]:
        raise AvfeatError(
            f"These scores join the splits {some(sorted(recorded))}, which all judge {some(twice, 3)}, "
            "so they are no cross-validation. Choose one with --split."
        )
    return parts


def lines_for(parts: Sequence[Part], lines: Sequence[Prediction]) -> dict[str, Prediction]:
    """Each line by name. Where every fold scored a video, the line of the fold that tests it counts."""
    split_of = {video: part.split for part in parts for video in part.videos}
    ordered = sorted(lines, key=lambda line: (line.split == split_of.get(line.video), not line.trained_on))
    return {line.name: line for line in ordered}


def _part(dataset: Dataset, choice: Choice, subset: str | None, line: Prediction) -> Part:
    lists = choice.videos
    subset = subset or line.subset
    if not subset:
        tested = any(dataset.videos[video].is_labelled for video in lists.test)
        about_val = line.qid is not None and line.video in lists.val
        subset = "val" if lists.val and (about_val or not tested) else "test"
    listed = dataset.splits[choice.name].subset(subset) if choice.name else []
    if (absent := len(listed) - len(lists.subset(subset))) > 0:
        note(f"{absent} of {choice.name}'s {subset} videos have no features in the store, and do not count.")
    return Part(choice.name, subset, lists.subset(subset), lists.train if subset != "train" else [])


def _split_that_was_scored(dataset: Dataset, lines: Sequence[Prediction], subset: str | None) -> str | None:
    """A submission names no split. If its videos are exactly one split's test set, that is the one."""
    if lines[0].qid is None:
        return None
    scored = {line.video for line in lines}
    names = sorted(dataset.splits, key=lambda name: name != dataset.default_split)
    return next((name for name in names if scored == set(dataset.split(name).subset(subset or "test"))), None)
