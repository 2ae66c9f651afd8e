"""How far a run has come."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from avfeat.extraction.messages import Beat
from avfeat.store.failures import Failure


@dataclass(frozen=True)
class Status:
    videos: int  # done or failed
    seconds: float  # of video, open ones included
    seconds_per_byte: float

    def expected_seconds(self, all_bytes: int) -> float:
        """Opening 100,000 files to add up their lengths would take longer than many jobs, so sizes stand in."""
        return max(self.seconds_per_byte * all_bytes, self.seconds)


Report = Callable[[Status], None]


@dataclass
class Tally:
    done: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # done, with damaged clips flagged
    video_seconds: float = 0.0
    video_bytes: int = 0
    spent: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # seconds by stage; stages overlap

    def add(self, other: "Tally") -> None:
        self.done += other.done
        self.failed += other.failed
        self.damaged += other.damaged
        self.video_seconds += other.video_seconds
        self.video_bytes += other.video_bytes
        for stage, seconds in other.spent.items():
            self.spent[stage] += seconds

    def status(self, in_flight: Iterable[tuple[Beat, int]] = ()) -> Status:
        """`in_flight` gives each open video's last beat and its size."""
        reached, length, size = self.video_seconds, self.video_seconds, self.video_bytes
        for beat, own_size in in_flight:
            reached, length, size = reached + beat.seconds, length + beat.rough_length, size + own_size
        return Status(len(self.done) + len(self.failed), reached, length / max(size, 1))
