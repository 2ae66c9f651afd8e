"""Bringing videos' features into the ranking in the background, with progress and cancellation."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from avfeat.api.videos import Videos
from avfeat.errors import AvfeatError, Cancelled
from avfeat.observer import Observer, observing
from avfeat.search.ranking import Ranking
from avfeat.store import Entry, Video
from avfeat.store.failures import Failure

Read = Callable[[list[str]], Iterator[Video]]  # from ids to their videos
_VIDEOS_PER_PREPARATION = 64  # so that a ranking never waits for many videos to be prepared


@dataclass(frozen=True)
class Status:
    videos: int
    ready: int  # those that have every track that the current query needs
    running: bool
    share: float  # of the work, from 0 to 1
    detail: str
    stopped: str  # why it stopped early, if it did
    failed: list[Failure]


class _Job(Observer):
    """One pass over the videos that lack some tracks."""

    def __init__(self, tracks: Sequence[str], read: Read) -> None:
        self.tracks, self.read = tracks, read
        self.share, self.detail, self.error = 0.0, "", ""
        self.stop, self.ended = threading.Event(), threading.Event()

    def note(self, message: str) -> None:
        self.detail = message

    def progress(self, task: str, done: float, total: float, detail: str) -> None:
        self.share = min(done / total, 1.0) if total else 0.0
        if detail:
            self.detail = f"{task}: {detail}"

    def cancelled(self) -> bool:
        return self.stop.is_set()


class Loader:
    """Runs one job at a time. A query that needs other tracks ends the running job and starts its own."""

    def __init__(self, videos: Videos, ranking: Ranking) -> None:
        self._videos, self._ranking = videos, ranking
        self.entries: dict[str, Entry] = {}  # of the videos loaded so far
        self._loaded: dict[str, set[str]] = {}  # by track, the videos that have it
        self._lock = threading.Lock()
        self._job: _Job | None = None

    def need(self, tracks: Sequence[str], read: Read) -> bool:
        """Have every video get `tracks`, which `read` supplies. Returns whether that started a new job."""
        with self._lock:
            if self._job and set(self._job.tracks) == set(tracks):
                return False
            self._start(tracks, read)
            return True

    def has(self, video: str, tracks: Sequence[str]) -> bool:
        return all(video in self._loaded.get(track, ()) for track in tracks)

    def resume(self) -> None:
        with self._lock:
            if self._job and self._job.stop.is_set():
                self._start(self._job.tracks, self._job.read)

    def cancel(self) -> None:
        if self._job:
            self._job.stop.set()

    def wait(self, seconds: float | None = None) -> None:
        if self._job:
            self._job.ended.wait(seconds)

    def status(self) -> Status:
        with self._lock:
            job = self._job
            ready = len(self._having(job.tracks)) if job else 0
        unfinished = job is not None and ready + len(self._videos.failed) < len(self._videos.ids)
        stopped = ""
        if job and unfinished and job.stop.is_set():
            stopped = job.error or "Extraction was cancelled."
        return Status(
            videos=len(self._videos.ids),
            ready=ready,
            running=job is not None and not job.ended.is_set() and not job.stop.is_set(),
            share=job.share if job else 0.0,
            detail=job.detail if job else "",
            stopped=stopped,
            failed=self._videos.failed,
        )

    def _having(self, tracks: Sequence[str]) -> set[str]:
        return set.intersection(*(self._loaded.get(track, set()) for track in tracks))

    def _start(self, tracks: Sequence[str], read: Read) -> None:
        self.cancel()
        earlier, self._job = self._job, _Job(tracks, read)
        threading.Thread(target=self._run, args=(self._job, earlier), daemon=True).start()

    def _run(self, job: _Job, earlier: _Job | None) -> None:
        try:
            if earlier:
                earlier.ended.wait()
            with observing(job):
                self._load(job)
        except Cancelled:
            pass
        except Exception as error:  # Nobody else would see it: this thread has no caller.
            job.error = str(error) if isinstance(error, AvfeatError) else f"{type(error).__name__}: {error}"
            job.stop.set()
        finally:
            job.ended.set()

    def _load(self, job: _Job) -> None:
        with self._lock:
            done = self._having(job.tracks) | {failure.id for failure in self._videos.failed}
        if not (lacking := [video for video in self._videos.ids if video not in done]):
            return
        for count, video in enumerate(job.read(lacking), 1):
            self.entries[video.id] = video.entry
            self._ranking.add(video)
            with self._lock:
                for track in job.tracks:
                    self._loaded.setdefault(track, set()).add(video.id)
            if job.cancelled():
                return
            if count % _VIDEOS_PER_PREPARATION == 0:
                self._ranking.prepare()
        self._ranking.prepare()
