"""A store as a torch Dataset, for people who bring their own model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from avfeat.cards import feature_names
from avfeat.datasets.choice import choose_split
from avfeat.errors import choose
from avfeat.files import PathLike
from avfeat.store import open_store


class StoreDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Items are dicts of `video`, `features` (name to raw (clips, width)), `times`, `has_audio`, `topic` and `target`.

    `target` is NaN for clips without labels. No file stays open, so any number of DataLoader workers may share one.
    """

    def __init__(
        self,
        store: PathLike,
        features: str | list[str] | None = None,
        subset: str | None = None,
        split: str | None = None,
    ) -> None:
        self.store = open_store(store)
        self.features = [choose("feature", name, self.store.specs) for name in feature_names(features)] or None
        dataset = self.store.dataset
        self.videos = choose_split(dataset, split).videos.subset(subset) if subset else list(self.store)
        self.labels = dataset.videos if dataset else {}

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = self.store.read(self.videos[index], self.features or self.store.specs)
        labels = self.labels.get(video.id)
        return {
            "video": video.id,
            "features": {name: torch.from_numpy(rows) for name, rows in video.features.items()},
            "times": torch.from_numpy(video.times),
            "has_audio": video.has_audio,
            "topic": labels.topic if labels else "",
            "target": torch.tensor(labels.target if labels and labels.target else [torch.nan] * len(video.times)),
        }

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """For `collate_fn`: pads with zeros to the longest video, and adds a `mask` that is true for real clips."""

        def pad(rows: list[torch.Tensor]) -> torch.Tensor:
            return pad_sequence(rows, batch_first=True)

        return {
            **{key: [item[key] for item in items] for key in ("video", "topic")},
            **{key: pad([item[key] for item in items]) for key in ("times", "target")},
            "features": {name: pad([item["features"][name] for item in items]) for name in items[0]["features"]},
            "has_audio": torch.tensor([item["has_audio"] for item in items]),
            "mask": pad([torch.ones(len(item["times"]), dtype=torch.bool) for item in items]),
        }
