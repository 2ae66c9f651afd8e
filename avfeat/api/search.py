"""A query put to some videos: what `find`, `score`, `reel` and `review` share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from avfeat.api.marks import read_marks
from avfeat.api.scorers import Scorers
from avfeat.api.videos import open_videos
from avfeat.cards import feature_names
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_list, as_path, refuse_overwriting
from avfeat.observer import Progress
from avfeat.search.best import survey
from avfeat.search.combined import AnyOf
from avfeat.search.feedback import Feedback
from avfeat.search.query import Query
from avfeat.search.ranking import Ranking
from avfeat.search.results import Result
from avfeat.search.scorer import Scorer
from avfeat.storage import locate
from avfeat.store import Source, Video
from avfeat.store.failures import Failure
from avfeat.store.sources import SourceError, check_source

_CLIPS_FOR_VARIETY = 20_000  # A stream's variety is judged from its start.


class Search:
    """Opening one reads no features. `results` extracts what the query needs, once.

    With `shots`, video files that are searched by picture have their shots found too, so that moments end at cuts.
    A store's videos use the shots that it holds.
    """

    def __init__(
        self,
        inputs: PathLike | Iterable[PathLike],
        query: Query,
        *,
        features: str | list[str] | None = None,
        weights: Mapping[str, PathLike] | None = None,
        device: str = "auto",
        shots: bool = False,
    ) -> None:
        self.query, self.run, self.inputs, self._shots = query, None, as_list(inputs), shots
        if query.run:
            from avfeat.engines.devices import resolve_devices
            from avfeat.learning.run import load_run

            self.run = load_run(as_path(query.run), resolve_devices(device)[0], query.model)
        listens_only = bool(query.said or query.sound) and not (query.prompts or query.avoid or query.like or query.run)
        like = self.run.record.specs if self.run else None
        self.videos = open_videos(self.inputs, features, weights, device, like, sound_files=listens_only)
        self.scorers = Scorers(self.videos, self.run, feature_names(features), weights or {}, device)
        cards = [name for name in feature_names(features) if name.lower().endswith(".toml")]
        self.min_score_used = 0.0  # by `results`, once it has begun
        self._model_files = [*cards, *(weights or {}).values(), query.model]

    @property
    def failed(self) -> list[Failure]:
        """The videos that could not be read so far, and the stored ones whose files were found missing or changed."""
        return self.videos.failed

    def refuse_overwriting(self, target: Path, *others: PathLike | None) -> None:
        """Stop if writing `target` would replace anything that the search reads, or one of `others`."""
        store, query = self.videos.store, self.query
        inputs = (*self.inputs, *self._model_files, *others, query.run, query.labels, query.like)
        named = [locate(path) for path in inputs if path]
        videos = self.videos.paths.values() if store is None or target.exists() else []
        refuse_overwriting(target, [path for path in (*named, *videos) if isinstance(path, Path)])

    def ranking(self) -> Ranking:
        """An empty ranking in memory. Add the videos that `read` gives."""
        return Ranking(self.scorers.for_query, self.scorers.pictures)

    def tracks(self, scorer: Scorer) -> list[str]:
        """The tracks to extract for `scorer`."""
        wants_shots = self._shots and self.videos.store is None and scorer.pictures and not scorer.exact_times
        return [*scorer.tracks, "shots"] if wants_shots else list(scorer.tracks)

    def read(
        self, scorer: Scorer, ids: Iterable[str] | None = None, tracks: list[str] | None = None
    ) -> Iterator[Video]:
        """Videos with the tracks that `scorer` needs, or `tracks`, and the optional ones that the store holds."""
        store, ids = self.videos.store, list(self.videos.ids if ids is None else ids)
        tracks = tracks or self.tracks(scorer)
        if store is None:
            yield from self.videos.read(tracks, ids)
            return
        optional = [name for name in scorer.optional_tracks if name in store.specs and name not in tracks]
        groups = defaultdict(list)
        for video in ids:
            places = store.places(video) if optional else {}
            groups[tuple(name for name in optional if name in places)].append(video)
        if len(groups) > 1:  # Read together once, so that one video that lacks a needed track stops no other.
            with_needed = {video.id for video in self.videos.read(tracks, ids)}
            groups = defaultdict(list, {held: [v for v in own if v in with_needed] for held, own in groups.items()})
        for held, own in groups.items():
            yield from self.videos.read([*tracks, *held], own)

    @cached_property
    def scorer(self) -> AnyOf:
        """The query's scorer, with what the marks in its labels file teach."""
        scorer = self.scorers.for_query(self.query)
        if not self.query.labels:
            return scorer
        pictures = self.scorers.pictures()
        marks, marked = read_marks(as_path(self.query.labels), self.videos, [*scorer.tracks, pictures.feature])
        if not marks:
            return scorer
        return AnyOf({name: Feedback(part, pictures, marks, marked) for name, part in scorer.queries.items()})

    def results(
        self, ids: Iterable[str] | None = None, on_read: Callable[[Video], None] = lambda video: None
    ) -> Iterator[Result]:
        """One result per video, as they become ready. A result's moments are only those that match."""

        def read() -> Iterator[Video]:
            for video in self.read(scorer, wanted):
                on_read(video)
                yield video

        scorer, wanted, done = self.scorer, list(self.videos.ids if ids is None else ids), 0
        with Progress("Scoring", len(wanted)) as progress:
            videos, variety = read(), 0
            if scorer.pictures and self.query.min_score is None and scorer.min_score_among(2**15) > scorer.min_score:
                first = _first_clips(videos, _CLIPS_FOR_VARIETY)
                videos, variety = chain(first, videos), survey(map(scorer.pictures.table, first), {}).variety
            least = self.min_score_used = self.min_score(scorer, variety)
            for done, result in enumerate(scorer.score_all(videos), 1):
                progress.update(done, f"{done}/{len(wanted)} videos")
                yield replace(result, moments=tuple(each for each in result.moments if each.score >= least))
        self.check_some_were_read(done)

    def min_score(self, scorer: Scorer, variety: int) -> float:
        return scorer.min_score_among(variety) if self.query.min_score is None else self.query.min_score

    def check_some_were_read(self, count: int) -> None:
        if self.failed and not count:
            raise AvfeatError(f"No video could be read. {self.failed[0].path}: {self.failed[0].cause}.")

    def check_file(self, video: str, source: Source) -> bool:
        """Whether a stored video's file is as it was. If not, the video is added to `failed`."""
        if self.videos.store is None or not source.path:
            return True
        try:
            check_source(source, quick=True)
        except SourceError as error:
            self.videos.fail(Failure(video, source.path, stage="plan", cause=str(error)))
            return False
        return True


def _first_clips(videos: Iterator[Video], clips: int) -> list[Video]:
    """Take videos until they hold this many clips."""
    taken = []
    for video in videos:
        taken.append(video)
        clips -= len(video.times)
        if clips <= 0:
            break
    return taken
