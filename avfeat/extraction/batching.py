"""Gathering network inputs into batches, which fill across videos."""

from collections.abc import Callable
from dataclasses import dataclass

from avfeat.extraction.messages import NetworkInput


@dataclass(frozen=True)
class Item:
    """An input, and where its output belongs."""

    video: str
    position: int  # among this video's inputs for this feature
    input: NetworkInput


@dataclass(frozen=True)
class Batch:
    """Inputs of one shape, for one feature's network."""

    feature: str
    items: list[Item]


class Batcher:
    def __init__(self, batch_size: Callable[[str], int]) -> None:
        """`batch_size` gives a feature's size. It is asked each time, since a GPU that runs short lowers it."""
        self._batch_size = batch_size
        self._partial: dict[tuple[str, tuple[int, ...]], Batch] = {}

    def add(self, item: Item) -> Batch | None:
        """Return the item's batch if that is now full."""
        feature = item.input.feature
        key = feature, tuple(item.input.data.shape)
        batch = self._partial.setdefault(key, Batch(feature, []))
        batch.items.append(item)
        if len(batch.items) >= self._batch_size(feature):
            return self._partial.pop(key)
        return None

    def take_partial(self, is_due: Callable[[Item], bool]) -> Batch | None:
        """Give up waiting for one batch whose oldest item is due."""
        for key, batch in self._partial.items():
            if is_due(batch.items[0]):
                return self._partial.pop(key)
        return None

    def discard(self, video: str) -> None:
        """Drop the waiting inputs of a video that has failed."""
        for key, batch in list(self._partial.items()):
            batch.items[:] = [item for item in batch.items if item.video != video]
            if not batch.items:
                del self._partial[key]
