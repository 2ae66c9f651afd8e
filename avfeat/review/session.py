"""One sitting with the review app: the videos, the ranking and the marks. It knows nothing of HTTP."""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from avfeat.api.search import Search
from avfeat.errors import AvfeatError, UsageError
from avfeat.media.container import MOST_SECONDS
from avfeat.media.footage import Footage
from avfeat.observer import Observer, observing
from avfeat.review.loader import Loader, Read
from avfeat.review.marks import MarksFile
from avfeat.search.query import Mark, Query
from avfeat.search.results import Moment, Result
from avfeat.store import Entry, Event, Events
from avfeat.subtitles import join_words, sentences

_BRIEF_WAIT_SECONDS = 0.5  # Features that are already stored load within this, so the first answer has them.


class Question(Struct, frozen=True):
    """The page's search form."""

    prompt: str = ""  # several are separated by |
    said: str = ""
    sound: str = ""
    learn: bool = True  # whether the marks change the ranking


@dataclass(frozen=True)
class Ranked:
    heading: str
    moments: list[Moment]  # those that are not yet marked, best first
    more: Literal["", "matches", "weaker"]  # what asking for more would add
    videos: int  # how many were ranked
    extracting: bool


class Session(Observer):
    """It observes the work that requests start, so that closing it stops them."""

    def __init__(self, search: Search, labels: Path) -> None:
        self.search, self.ranking = search, search.ranking()
        self.loader = Loader(search.videos, self.ranking)
        sources = {video: str(search.videos.paths.get(video, "")) for video in search.videos.ids}
        self.marks = MarksFile(labels, sources, self._seconds_of)
        self._needs: tuple[Query, list[str], Read] | None = None  # of the last query
        self._preparing, self._computing = threading.Lock(), threading.Lock()
        self._closed = False

    def cancelled(self) -> bool:
        return self._closed

    def start(self) -> None:
        """Begin on the first query. A bad labels file or prompt is refused here, before the page opens."""
        self.marks.read()
        self._load_for(self.search.query)

    def close(self) -> None:
        self._closed = True
        self.loader.cancel()
        self.loader.wait()

    def first_question(self) -> Question:
        return Question(prompt=" | ".join(self.search.query.prompts))

    def entry(self, video: str) -> Entry:
        """Every request for a video's picture or sound passes through here, and ids are never read as paths."""
        if entry := self.loader.entries.get(video):
            return entry
        if video not in self.marks.sources:
            raise UnknownVideoError(f"{video} is not one of the videos under review.")
        # A mark from an earlier sitting may be on a video that has not been loaded yet.
        if (store := self.search.videos.store) is not None:
            return store.entry(video)
        raise AvfeatError(f"{video} has not been extracted yet.")

    def rank(self, question: Question, count: int, weak: bool) -> Ranked:
        query = self._query(question)
        if self._load_for(query):
            self.loader.wait(_BRIEF_WAIT_SECONDS)
        status, marks = self.loader.status(), self.marks.read()
        if weak:
            query = replace(query, min_score=0.0)
        top = count + 1 + len(marks)
        while True:
            found = self.ranking.moments(query, self._feedback(question), top)
            unmarked = _unmarked(found, marks)
            if len(unmarked) > count or len(found) < top:
                break
            top *= 2
        more: Literal["", "matches", "weaker"] = ""
        if len(unmarked) > count:
            more = "matches"
        elif query.min_score != 0 and status.ready:
            more = "weaker"
        heading = f"Ranked by {Path(query.run).name}" if query.run else "Highlights"
        if query.prompts or query.said or query.sound:
            heading = f"Matches for \u201c{query}\u201d"
        return Ranked(heading, unmarked[:count], more, videos=status.ready, extracting=status.running)

    def result(self, video: str, question: Question) -> Result | None:
        """None if the video lacks a track that the question needs."""
        query = self._query(question)
        if not self.loader.has(self.entry(video).id, self.ranking.tracks(query)):
            return None
        return self.ranking.result(video, query, self._feedback(question))

    def events(self, video: str, track: Literal["shots", "words"], compute: bool) -> list[Event] | None:
        """A video's shots, or its sentences. None if they would have to be computed, and `compute` is false."""
        self.entry(video)
        if not (compute or self.loader.has(video, [track]) or self._is_stored(video, track)):
            return None
        videos = self.search.videos.afresh()  # so that a failure here does not count against the ranking
        with self._computing, observing(self):
            found = list(videos.read([track], [video]))
        if not found:
            raise AvfeatError(f"No {track}: {videos.failed[0].cause}.")
        events = found[0].tracks[track]
        assert isinstance(events, Events)
        if track == "shots":
            return list(events)
        return [Event(words[0].start, words[-1].end, join_words(words)) for words in sentences(events)]

    def add_mark(self, mark: Mark, replaces: Mark | None) -> None:
        seconds = self.entry(mark.video).seconds
        if not 0 <= mark.start < min(mark.end, seconds):
            raise UsageError(f"A moment must end after it starts, within the video's {seconds:.1f} s.")
        self.marks.add(replace(mark, end=min(mark.end, seconds)), replaces)

    def _load_for(self, query: Query) -> bool:
        with self._preparing:
            if not self._needs or self._needs[0] != query:
                scorer = self.search.scorers.for_query(query)
                # Marks teach through the picture, whatever the query asks for.
                tracks = list(dict.fromkeys([*self.search.tracks(scorer), self.search.scorers.pictures().feature]))
                self._needs = query, tracks, partial(self.search.read, scorer, tracks=tracks)
            return self.loader.need(*self._needs[1:])

    def _feedback(self, question: Question) -> list[Mark]:
        """In the order in which `find --labels` takes them."""
        marks = self.marks.read() if question.learn else []
        return sorted(marks, key=lambda mark: (mark.video, mark.start, mark.end))

    def _query(self, question: Question) -> Query:
        prompts = tuple(dict.fromkeys(filter(None, map(str.strip, question.prompt.split("|")))))
        return replace(self.search.query, prompts=prompts, said=question.said.strip(), sound=question.sound.strip())

    def _is_stored(self, video: str, track: str) -> bool:
        store = self.search.videos.store
        return store is not None and track in store.places(video)

    def _seconds_of(self, video: str) -> float:
        if (store := self.search.videos.store) is not None:
            return store.entry(video).seconds
        with Footage(self.search.videos.paths[video]) as footage:
            return footage.length(MOST_SECONDS)


class UnknownVideoError(AvfeatError):
    """A request named a video that the server was not given."""


def _unmarked(moments: list[Moment], marks: list[Mark]) -> list[Moment]:
    """Leave out those that mostly lie in a mark, or in a better moment, as another prompt's may."""
    shown: dict[str, list[Mark | Moment]] = defaultdict(list)
    for mark in marks:
        shown[mark.video].append(mark)
    left = []
    for moment in moments:
        overlaps = (min(each.end, moment.end) - max(each.start, moment.start) for each in shown[moment.video])
        if max(overlaps, default=0) <= moment.seconds / 2:
            left.append(moment)
            shown[moment.video].append(moment)
    return left
