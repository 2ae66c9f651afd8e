"""A store as a torch Dataset, for people who bring their own model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from avfeat.cards import feature_names
from avfeat.datasets.choice import choose_split
from avfeat.datasets.targets import query_target
from avfeat.errors import AvfeatError, choose
from avfeat.files import PathLike
from avfeat.store import open_store
from avfeat.store.labels import Labels, Query


class StoreDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Items are dicts of `video`, `features` (name to raw (clips, width)), `times`, `has_audio`, `topic` and `target`.

    `target` is NaN for clips without labels. With `queries`, there is one item per query, which also has `qid`,
    `query`, `windows` (n, 2) in seconds, and the text's `tokens` and `embedding`; its `target` is that query's.
    No file stays open, so any number of DataLoader workers may share one.
    """

    def __init__(
        self,
        store: PathLike,
        features: str | list[str] | None = None,
        subset: str | None = None,
        split: str | None = None,
        *,
        queries: bool = False,
        weights: Mapping[str, PathLike] | None = None,
    ) -> None:
        self.store = open_store(store)
        on_clips = [name for name, spec in self.store.specs.items() if spec.kind == "clips"]
        self.features = [choose("feature", name, on_clips) for name in feature_names(features)] or on_clips
        dataset = self.store.dataset
        self.videos = choose_split(dataset, split).videos.subset(subset) if subset else list(self.store)
        self.labels = dataset.videos if dataset else {}
        self.queries: list[tuple[str, Query]] = []
        if queries:
            from avfeat.datasets.query_features import query_features

            labelled = (video for video in self.videos if video in self.labels)
            self.queries = [(video, query) for video in labelled for query in self.labels[video].queries]
            if not self.queries:
                raise AvfeatError(f"These videos of {self.store.path} have no queries. Leave out queries=True.")
            self._texts = query_features(self.store, [query for _, query in self.queries], weights)

    def __len__(self) -> int:
        return len(self.queries or self.videos)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = self.store.read(self.queries[index][0] if self.queries else self.videos[index], self.features)
        labels = self.labels.get(video.id, Labels())
        item = {
            "video": video.id,
            "features": {name: torch.from_numpy(rows) for name, rows in video.features.items()},
            "times": torch.from_numpy(video.times),
            "has_audio": video.has_audio,
            "topic": labels.topic,
            "target": torch.tensor(labels.target or [torch.nan] * len(video.times)),
        }
        if not self.queries:
            return item
        query, text = self.queries[index][1], self._texts[index]
        return item | {
            "qid": query.qid,
            "query": query.text,
            "windows": torch.tensor(query.windows).reshape(-1, 2),
            "tokens": torch.from_numpy(text.tokens),
            "embedding": torch.from_numpy(text.embedding),
            "target": torch.from_numpy(query_target(video.times, query)).float(),
        }

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """For `collate_fn`: pads with zeros to the longest video, and adds a `mask` that is true for real clips.

        Queries' `tokens` are padded too, with a `token_mask`. Their `windows` stay a list.
        """

        def pad(rows: list[torch.Tensor]) -> torch.Tensor:
            return pad_sequence(rows, batch_first=True)

        def mask(key: str) -> torch.Tensor:
            return pad([torch.ones(len(item[key]), dtype=torch.bool) for item in items])

        batch: dict[str, Any] = {key: [item[key] for item in items] for key in items[0]}
        batch |= {key: pad(batch[key]) for key in ("times", "target", "tokens", "embedding") if key in batch}
        batch["features"] = {name: pad([item["features"][name] for item in items]) for name in items[0]["features"]}
        batch["has_audio"], batch["mask"] = torch.tensor(batch["has_audio"]), mask("times")
        if "tokens" in batch:
            batch["token_mask"] = mask("tokens")
        return batch
