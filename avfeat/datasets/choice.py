"""Which split a command works on. `train`, `score`, `evaluate` and `StoreDataset` all ask here."""

from dataclasses import dataclass

from avfeat.datasets.registry import definition_of
from avfeat.errors import AvfeatError
from avfeat.store.labels import SUBSETS, Dataset, Split


@dataclass(frozen=True)
class Choice:
    """A split and its lists. A run or a score file remembers the one that it was made on."""

    dataset: str
    name: str  # empty if every labelled video is for training
    videos: Split


def choose_split(dataset: Dataset | None, name: str | None = None, earlier: Choice | None = None) -> Choice:
    """The split that the user names, else the one that an earlier step used, else the dataset's default.

    An earlier step's lists fill in what the dataset lacks, such as the videos that training validated on.
    """
    if earlier and not name:
        if definition_of(earlier.dataset).users_own and earlier.videos != Split():
            return earlier
        if dataset and dataset.name == earlier.dataset and earlier.name in dataset.splits:
            stored = dataset.split(earlier.name)
            lists = (stored.subset(subset) or earlier.videos.subset(subset) for subset in SUBSETS)
            return Choice(dataset.name, earlier.name, Split(*lists))
    if not dataset:
        raise AvfeatError("This store has no splits, and so no subsets. `avfeat prepare` stores them.")
    if not name and definition_of(dataset.name).users_own:
        return Choice(dataset.name, "", Split(train=list(dataset.videos)))
    name = name or dataset.default_split
    return Choice(dataset.name, name, dataset.split(name))


def val_may_validate(dataset: Dataset, lists: Split) -> bool:
    """A split's own `val` list serves training only beside a labelled test set. Otherwise people report on it."""
    tested = any(dataset.videos[video].is_labelled for video in lists.test)
    return bool(lists.val) and tested and not definition_of(dataset.name).reports_on_val
