"""The two kinds of track that a video can hold. All times are seconds on the video's one clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Vectors with their own times."""

    times: np.ndarray  # (rows, 2) float64, [start, end)
    vectors: np.ndarray  # (rows, width) float32

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True, slots=True)
class Event:
    """Something with a start and an end, such as a word or a shot."""

    start: float
    end: float
    text: str = ""
    label: str = ""
    score: float = 1.0


@dataclass(frozen=True)
class Events(Sequence[Event]):
    """A sequence of events in order of time. It may be empty."""

    events: Sequence[Event] = ()
    facts: dict[str, Any] = field(default_factory=dict)  # about the whole track, such as its language; JSON values

    def __post_init__(self) -> None:
        object.__setattr__(self, "events", tuple(self.events))

    def __len__(self) -> int:
        return len(self.events)

    def __iter__(self) -> Iterator[Event]:
        return iter(self.events)

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | Sequence[Event]:
        return self.events[index]

    @property
    def times(self) -> np.ndarray:
        """(events, 2) float64 starts and ends."""
        return np.array([(event.start, event.end) for event in self.events], np.float64).reshape(-1, 2)


Track = Rows | Events
