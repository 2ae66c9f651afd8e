"""A query put to some videos: what `find`, `score`, `reel` and `review` share."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from avfeat.api.scorers import Scorers
from avfeat.api.videos import open_videos
from avfeat.cards import feature_names
from avfeat.errors import AvfeatError
from avfeat.files import PathLike, as_path
from avfeat.observer import Progress
from avfeat.search.query import Query
from avfeat.search.results import Moment, Result
from avfeat.store.failures import Failure


class Search:
    """Opening one reads no features. `results` and `best` extract what the query needs, once."""

    def __init__(
        self,
        inputs: PathLike | Iterable[PathLike],
        query: Query,
        *,
        features: str | list[str] | None = None,
        weights: Mapping[str, PathLike] | None = None,
        device: str = "auto",
    ) -> None:
        self.query, self.run = query, None
        if query.run:
            from avfeat.engines.devices import resolve_devices
            from avfeat.learning.run import load_run

            self.run = load_run(as_path(query.run), resolve_devices(device)[0], query.model)
        listens_only = bool(query.said or query.sound) and not (query.prompts or query.avoid or query.like or query.run)
        like = self.run.record.specs if self.run else None
        self.videos = open_videos(inputs, features, weights, device, like, sound_files=listens_only)
        self.scorers = Scorers(self.videos, self.run, feature_names(features), weights or {}, device)

    @property
    def failed(self) -> list[Failure]:
        """The videos that could not be read or scored so far."""
        return self.videos.failed

    def results(self, ids: Iterable[str] | None = None) -> Iterator[Result]:
        """One result per video, as they become ready. A result's moments are only those that match."""
        scorer = self.scorers.for_query(self.query)
        min_score = scorer.min_score if self.query.min_score is None else self.query.min_score
        wanted, done = list(self.videos.ids if ids is None else ids), 0
        with Progress("Scoring", len(wanted)) as progress:
            for done, result in enumerate(scorer.score_all(self.videos.read(scorer.tracks, wanted)), 1):
                progress.update(done, f"{done}/{len(wanted)} videos")
                yield replace(result, moments=tuple(each for each in result.moments if each.score >= min_score))
        if self.failed and not done:
            raise AvfeatError(f"No video could be read. {self.failed[0].path}: {self.failed[0].cause}.")

    def best(self, top: int) -> list[Moment]:
        """The best moments of all the videos."""
        moments = (moment for result in self.results() for moment in result.moments)
        return heapq.nlargest(top, moments, key=lambda moment: moment.score)
