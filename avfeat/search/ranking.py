"""Videos held in memory, to be ranked again after every mark."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from avfeat.search.best import best_by_ceilings, best_of, survey
from avfeat.search.combined import Adjusted, AnyOf
from avfeat.search.feedback import Feedback
from avfeat.search.pictures import Pictures
from avfeat.search.query import Mark, Query
from avfeat.search.results import Moment, Result
from avfeat.search.scorer import Scorer
from avfeat.search.table import BLOCK_CLIPS, ClipTable, in_blocks
from avfeat.store import Video

_QUERIES_REMEMBERED = 4


class Ranking:
    """Gives what `find --labels` gives for the same videos and marks. Threads may share one."""

    def __init__(self, scorer_for: Callable[[Query], AnyOf], pictures: Callable[[], Pictures]) -> None:
        self._scorer_for, self._pictures = scorer_for, pictures
        self._videos: dict[str, Video] = {}
        self._tables: list[ClipTable] = []
        self._untabled: dict[str, None] = {}  # videos that were added or changed since the tables were made
        self._scorers: list[tuple[Query, dict[str, Scorer]]] = []  # the most recently used last
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._videos)

    def add(self, video: Video) -> None:
        """Add a video, or more tracks of one that is held."""
        with self._lock:
            held = self._videos.get(video.id)
            if held and held.entry.same_clips(video.entry):
                features, tracks = held.features | video.features, held.own_tracks | video.own_tracks
                video = replace(video, features=features, own_tracks=tracks)
            self._videos[video.id] = video
            if not held or held.features.keys() != video.features.keys() or not held.entry.same_clips(video.entry):
                self._untabled[video.id] = None

    def tracks(self, query: Query) -> tuple[str, ...]:
        """The tracks that a video needs to be ranked for `query`."""
        with self._lock:
            return AnyOf(self._remembered(query)).tracks

    def prepare(self) -> None:
        """Do now what the next query would have to do for the videos that were added."""
        with self._lock:
            self._current_tables()

    def moments(self, query: Query, marks: Sequence[Mark] = (), top: int = 50) -> list[Moment]:
        """The best moments. Kept spans come first, with a score of 1, and rejected spans are left out."""
        with self._lock:
            scorer = self._scorer(query, marks)

            def score(ids: Iterable[str]) -> Iterator[Result]:
                videos = (self._videos[video] for video in ids)
                return scorer.score_all(video for video in videos if _has(video, scorer.tracks))

            if not scorer.pictures:
                least = scorer.min_score if query.min_score is None else query.min_score
                return best_of((each for r in score(self._videos) for each in r.moments if each.score >= least), top)
            found = survey(self._current_tables(), {"": scorer})
            least = scorer.min_score_among(found.variety) if query.min_score is None else query.min_score
            return best_by_ceilings(found.videos, found.ceilings[""], score, top, least)

    def result(self, video: str, query: Query, marks: Sequence[Mark] = ()) -> Result:
        """One video's curve, and all its moments, however weak."""
        with self._lock:
            return self._scorer(query, marks).score(self._videos[video])

    def _scorer(self, query: Query, marks: Sequence[Mark]) -> AnyOf:
        scorers = self._remembered(query)
        if marks:
            pictures = self._pictures()
            needed = (*AnyOf(scorers).tracks, pictures.feature)
            held = (self._videos[mark.video] for mark in marks if mark.video in self._videos)
            if marked := {video.id: video for video in held if _has(video, needed)}:
                scorers = {name: Feedback(scorer, pictures, marks, marked) for name, scorer in scorers.items()}
        return AnyOf(scorers)

    def _remembered(self, query: Query) -> dict[str, Scorer]:
        query = replace(query, min_score=None, labels=None)
        scorers = next((scorers for known, scorers in self._scorers if known == query), None)
        if scorers is None:
            scorers = {name: _Remembered(part, self._videos) for name, part in self._scorer_for(query).queries.items()}
        others = [pair for pair in self._scorers if pair[0] != query]
        self._scorers = [*others, (query, scorers)][-_QUERIES_REMEMBERED:]
        return scorers

    def _current_tables(self) -> list[ClipTable]:
        if self._untabled:
            pictures, kept, redo = self._pictures(), [], dict(self._untabled)
            for table in self._tables:
                if self._untabled.keys().isdisjoint(table.videos):
                    kept.append(table)
                else:
                    redo |= dict.fromkeys(table.videos)
            unfilled = [kept.pop()] if kept and len(kept[-1].vectors) < BLOCK_CLIPS else []
            videos = (self._videos[video] for video in redo if pictures.feature in self._videos[video].features)
            self._tables = [*kept, *in_blocks(chain(unfilled, map(pictures.table, videos)))]
            self._untabled = {}
        return self._tables


class _Remembered(Adjusted):
    """A scorer whose answers are kept, since marks change none of them."""

    def __init__(self, base: Scorer, videos: dict[str, Video]) -> None:
        super().__init__(base)
        self._videos = videos
        self._results: dict[str, tuple[Video, Result]] = {}
        self._ceilings: WeakKeyDictionary[ClipTable, np.ndarray] = WeakKeyDictionary()

    def _join(self, video: Video, results: Sequence[Result]) -> Result:
        return results[0]

    def score(self, video: Video) -> Result:
        known = self._results.get(video.id)
        if known is None or known[0] is not video:
            known = self._results[video.id] = (video, self.base.score(video))
        return known[1]

    def score_all(self, videos: Iterable[Video]) -> Iterator[Result]:
        return map(self.score, videos)

    def ceilings(self, table: ClipTable) -> np.ndarray:
        ceilings = self._ceilings.get(table)
        if ceilings is None:
            ceilings = self.base.ceilings(table)
        if ceilings is None:  # The scores themselves serve.
            return np.concatenate([self._curve(self._videos[video]) for video in table.videos])
        self._ceilings[table] = ceilings
        return ceilings

    def _curve(self, video: Video) -> np.ndarray:
        return self.score(video).scores if _has(video, self.tracks) else np.zeros(len(video.times))


def _has(video: Video, tracks: Iterable[str]) -> bool:
    return all(name in video.features or name in video.own_tracks for name in tracks)
