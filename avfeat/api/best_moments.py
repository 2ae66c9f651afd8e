"""A search's best moments: through an index where there are many videos, and only from files that are still there."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from avfeat.api.search import Search
from avfeat.api.surveying import survey_of
from avfeat.search.best import Survey, best_by_ceilings, best_of
from avfeat.search.combined import AnyOf
from avfeat.search.results import Moment, Result
from avfeat.store.sources import SourceError, check_source

_SOURCES_TRIED = 20


class BestMoments:
    def __init__(self, search: Search) -> None:
        self.search, self.videos = search, search.videos

    def of_each_query(self, top: int) -> dict[str, list[Moment]]:
        """For each prompt, or for the one query, its best moments. Those of missing or changed files are left out."""
        scorer = self.search.scorer
        if found := survey_of(self.search):
            return self._by_ceilings(scorer, found, top)
        best: dict[str, list[Moment]] = {name: [] for name in scorer.queries}
        for result in self.search.results():
            for name, held in best.items():
                own = [moment for moment in result.moments if moment.query == name]
                if own and (len(held) < top or own[0].score >= held[-1].score) and self._is_usable(result):
                    best[name] = best_of([*held, *own], top)
        return best

    def _by_ceilings(self, scorer: AnyOf, found: Survey, top: int) -> dict[str, list[Moment]]:
        best = {}
        self.search.check_some_were_read(len(found.videos))
        for name, part in scorer.queries.items():
            least, own = self.search.min_score(part, found.variety), AnyOf({name: part})

            def score(ids: list[str], own: AnyOf = own, least: float = least) -> Iterator[Result]:
                results = own.score_all(self.search.read(own, ids))
                return (r for r in results if r.moments and r.moments[0].score >= least and self._is_usable(r))

            best[name] = best_by_ceilings(found.videos, found.ceilings[name], score, top, least)
        return best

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
