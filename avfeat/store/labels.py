"""dataset.json: the labels, topics and splits that `prepare` stores beside the features."""

from collections.abc import Collection

import msgspec
from msgspec import Struct, structs

from avfeat.errors import choose
from avfeat.files import parse_json
from avfeat.storage import Location, storage_at

SUBSETS = ("train", "val", "test")


class Query(Struct, frozen=True, omit_defaults=True, gc=False):
    """A sentence, and where in its video it holds. Ratings and windows are empty if withheld or never made."""

    qid: int | str
    text: str
    ratings: list[list[int]] = []  # annotators x clips, from 0 to 4
    windows: list[tuple[float, float]] = []  # seconds


class Span(Struct, frozen=True, array_like=True, gc=False):
    """One row of a user's labels."""

    start: float
    end: float
    score: float  # from 0, which rejects the span, to 1


class Labels(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a dataset says of one video."""

    topic: str = ""
    target: list[float] = []  # a training target from 0 to 1 for each clip; empty without clip labels
    ratings: list[list[int]] = []  # annotators x clips, on the dataset's own scale
    votes: list[float] = []  # YouTube's crowd votes for each clip
    queries: list[Query] = []
    fps: float = 0.0  # the rate at which frame numbers were read, for datasets that count frames
    seconds: float = 0.0  # the length that the labels describe
    title: str = ""  # which other projects use as a highlight dataset's query
    # Only a user's labels leave clips unjudged, so only they have these three.
    marked: list[float] = []  # the share of each clip that a row covers. A marked clip with a target of 0 is rejected.
    spans: list[Span] = []  # the rows, in order of time
    whole: float | None = None  # the score of a row that covers the whole video

    @property
    def clips(self) -> int:
        return len(self.target)

    @property
    def is_labelled(self) -> bool:
        return bool(self.target) or any(query.windows for query in self.queries)


class Split(Struct, frozen=True):
    train: list[str] = []
    val: list[str] = []
    test: list[str] = []

    def subset(self, name: str) -> list[str]:
        return getattr(self, choose("subset", name, SUBSETS))


class Dataset(Struct, frozen=True):
    """The labels of a set of videos. `avfeat.datasets.registry` has the definition that goes with `name`."""

    name: str
    videos: dict[str, Labels]
    splits: dict[str, Split] = {}
    left_out: dict[str, str] = {}  # annotated videos without usable features, and why

    @property
    def default_split(self) -> str:
        return next((name for name in ("given", "native") if name in self.splits), "fold0")

    def split(self, name: str | None = None) -> Split:
        """A split's lists, less the videos that were left out."""
        whole = self.splits[choose("split", name or self.default_split, self.splits)]
        return Split(*([video for video in whole.subset(subset) if video in self.videos] for subset in SUBSETS))

    def without(self, videos: Collection[str]) -> "Dataset":
        """The dataset with no trace of these videos."""
        gone = set(videos)
        return structs.replace(
            self,
            videos={video: labels for video, labels in self.videos.items() if video not in gone},
            splits={
                name: Split(*([video for video in split.subset(subset) if video not in gone] for subset in SUBSETS))
                for name, split in self.splits.items()
            },
            left_out={video: reason for video, reason in self.left_out.items() if video not in gone},
        )


def read_dataset(store: Location) -> Dataset | None:
    try:
        return parse_json(storage_at(store).get("dataset.json"), Dataset, store / "dataset.json")
    except FileNotFoundError:
        return None


def write_dataset(store: Location, dataset: Dataset) -> None:
    storage_at(store).put("dataset.json", msgspec.json.encode(dataset))
