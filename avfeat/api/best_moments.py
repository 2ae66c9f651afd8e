"""A search's best moments: through an index where there are many videos, and only from files that are still there."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from avfeat.api.search import Search
from avfeat.extraction import cache
from avfeat.files import key_of
from avfeat.observer import Progress
from avfeat.search.best import best_by_ceilings, best_of, survey
from avfeat.search.combined import AnyOf
from avfeat.search.index import indexed_tables
from avfeat.search.pictures import Pictures
from avfeat.search.results import Moment, Result
from avfeat.search.table import ClipTable
from avfeat.storage import locate
from avfeat.store.sources import SourceError, check_source

FEWEST_TO_INDEX = 100  # Fewer videos are scored faster than an index is kept up.
_SOURCES_TRIED = 20


class BestMoments:
    def __init__(self, search: Search) -> None:
        self.search, self.videos = search, search.videos

    def of_each_query(self, top: int) -> dict[str, list[Moment]]:
        """For each prompt, or for the one query, its best moments. Those of missing or changed files are left out."""
        scorer = self.search.scorer
        versions = self._versions() if self.search.query.prompts or self.search.query.like else {}
        if scorer.pictures and len(versions) >= FEWEST_TO_INDEX:
            return self._by_index(scorer, scorer.pictures, versions, top)
        best: dict[str, list[Moment]] = {name: [] for name in scorer.queries}
        for result in self.search.results():
            for name, held in best.items():
                own = [moment for moment in result.moments if moment.query == name]
                if own and (len(held) < top or own[0].score >= held[-1].score) and self._is_usable(result):
                    best[name] = best_of([*held, *own], top)
        return best

    def _by_index(
        self, scorer: AnyOf, pictures: Pictures, versions: dict[str, str], top: int
    ) -> dict[str, list[Moment]]:
        def compute(ids: list[str]) -> Iterator[ClipTable]:
            with Progress("Indexing", len(ids)) as progress:
                for done, video in enumerate(self.videos.read([pictures.feature], ids), 1):
                    progress.update(done, f"{done}/{len(ids)} videos")
                    yield pictures.table(video)

        places = [ascii(str(locate(each))) for each in self.search.inputs]
        folder = cache.index_folder(key_of(places, self.videos.specs([pictures.feature]), pictures.key))
        tables = indexed_tables(folder, versions, compute) if folder else compute(list(versions))
        found, best = survey(tables, scorer.queries), {}
        self.search.check_some_were_read(len(found.videos))
        for name, part in scorer.queries.items():
            least, own = self.search.min_score(part, found.variety), AnyOf({name: part})

            def score(ids: list[str], own: AnyOf = own, least: float = least) -> Iterator[Result]:
                results = own.score_all(self.search.read(own, ids))
                return (r for r in results if r.moments and r.moments[0].score >= least and self._is_usable(r))

            best[name] = best_by_ceilings(found.videos, found.ceilings[name], score, top, least)
        return best

    def _versions(self) -> dict[str, str]:
        """For each video, a text that changes when its features do."""
        if self.videos.store is not None:
            return {each.id: f"{each.source.sha256} {each.revision}" for each in self.videos.store.entries()}
        versions = dict.fromkeys(self.videos.paths, "")
        for video, path in self.videos.paths.items():
            with suppress(OSError):
                stat = path.stat()
                versions[video] = f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        return versions

    def _is_usable(self, result: Result) -> bool:
        return self.search.check_file(result.video, result.fingerprint) or self._footage_is_elsewhere

    @cached_property
    def _footage_is_elsewhere(self) -> bool:
        """A store that has been copied without its videos, or whose drive is unplugged, can still be searched."""
        assert self.videos.store is not None
        for entry in islice(self.videos.store.entries(), _SOURCES_TRIED):
            try:
                check_source(entry.source, quick=True)
            except SourceError as error:
                if error.missing:
                    continue
            return False
        return True
