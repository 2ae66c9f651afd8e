import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Self

from avfeat.errors import AvfeatError, UsageError, VideoError
from avfeat.extraction.inputs import find_inputs, find_videos
from avfeat.extraction.plan import Task
from avfeat.extraction.producer import Producer
from avfeat.extraction.recipe import resolve_recipe
from avfeat.extraction.storing import Extraction, extract_into_store
from avfeat.files import PathLike, as_list
from avfeat.observer import note
from avfeat.storage import locate
from avfeat.store import Spec, Video
from avfeat.store.failures import Failure


class Extractor:
    """Turns video files into features. Its networks load on first use and stay loaded.

    It takes `extract`'s settings. With `cache=False`, features are neither looked for nor kept in avfeat's cache.
    Threads may share one; their calls take turns.
    """

    def __init__(
        self,
        features: str | list[str] | None = None,
        *,
        pipeline: PathLike | None = None,
        weights: Mapping[str, PathLike] | None = None,
        clip_seconds: float | None = None,
        device: str | None = None,
        decoder: str | None = None,
        precision: str | None = None,
        audio_track: int | None = None,
        cache: bool = True,
    ) -> None:
        recipe = resolve_recipe(
            pipeline, features, weights, clip_seconds, device, decoder, precision=precision, audio_track=audio_track
        )
        self._producer = Producer(recipe)
        if not cache:
            self._producer.cache = None
        self.failed: list[Failure] = []  # of the latest call of `videos`
        self._turn, self._busy = threading.RLock(), False
        self._process: int | None = None  # the one that first used it
        weakref.finalize(self, _close_in, os.getpid(), self._producer)

    @property
    def specs(self) -> dict[str, Spec]:
        return self._producer.specs

    def __call__(self, path: PathLike) -> Video:
        """One file's features, in memory. Raises `VideoError` if it cannot be read."""
        file = locate(path)
        if not file.is_file() and file.is_dir():
            raise UsageError(f"{file} is a folder. Use extractor.videos(folder).")
        with self._in_use():
            (outcome,) = self._producer.in_memory({file.name: file})
        if isinstance(outcome, Failure):
            raise VideoError(f"{file}: {outcome.cause}.")
        return outcome

    def videos(self, inputs: PathLike | Iterable[PathLike]) -> Iterator[Video]:
        """The videos in files, folders and lists, in memory, as each is finished. Bad files go into `failed`."""
        files = find_videos(as_list(inputs), self._producer.recipe.needs_only_sound)
        with self._in_use(), closing(self._producer.in_memory(files)) as outcomes:
            self.failed = []
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    note(f"Cannot read {outcome.path}: {outcome.cause}.")
                    self.failed.append(outcome)
                else:
                    yield outcome

    def extract(
        self,
        inputs: PathLike | Iterable[PathLike],
        output: PathLike,
        *,
        retry_failed: bool = False,
        overwrite: bool = False,
    ) -> Extraction:
        """Like `avfeat.extract`, with the networks that are already loaded."""
        store = locate(output)
        found = find_inputs(as_list(inputs), self._producer.recipe.needs_only_sound, store)
        task = Task(found.files, store, retry_failed=retry_failed, overwrite=overwrite)
        with self._in_use():
            result = extract_into_store(self._producer, task)
        result.passed_over = found.passed_over
        return result

    def close(self) -> None:
        """End the decoder processes and free the networks. A later call loads them again."""
        with self._in_use():
            self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._producer.close()

    def __repr__(self) -> str:
        return f"<avfeat extractor: {', '.join(self.specs)}; clips of {self._producer.recipe.clips}>"

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._process not in (None, os.getpid()):
            raise AvfeatError("An extractor that has been used does not survive a fork. Make one in each process.")
        self._process = os.getpid()
        with self._turn:
            if self._busy:
                raise AvfeatError("This extractor is in the middle of `videos`. Finish or close that iterator first.")
            self._busy = True
            try:
                yield
            finally:
                self._busy = False


def _close_in(process: int, producer: Producer) -> None:
    """A forked child must leave its parent's decoders alone."""
    if os.getpid() == process:
        producer.close()
