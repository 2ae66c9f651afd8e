"""What `reel` is given: cuts to use as they stand, or scores or videos to choose from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.folders import SOUND_SUFFIXES
from avfeat.extraction.lists import is_manifest
from avfeat.files import as_path, refuse_overwriting
from avfeat.highlights.cutlist import read_cuts
from avfeat.highlights.cuts import Cut
from avfeat.highlights.matches import Matches, from_scores_file, without_doubtful, without_weak_detections
from avfeat.highlights.render import is_reel
from avfeat.highlights.scores import read_scores
from avfeat.highlights.speech import StoredWords, no_stored_words
from avfeat.highlights.writing import Output
from avfeat.search.feedback import Feedback
from avfeat.search.maths import unit
from avfeat.search.pictures import Pictures
from avfeat.search.query import Query
from avfeat.search.results import Moment
from avfeat.storage import Location, locate
from avfeat.store import Video
from avfeat.store.failures import Failure

_CANDIDATE_CLIPS_PER_SECOND = 20  # of the reel, from a scores file that names no moments
_MOST_VECTORS = 100_000  # are kept in memory: about 55 hours of footage, and 0.1 GB
_SURE_FILLER = 0.012  # About this much makes the highlight scorer reject a clip.


@dataclass(frozen=True)
class Candidates:
    """What there is to choose from."""

    videos: list[Matches]
    inputs: list[str]  # every file that was read, none of which may be overwritten
    queries: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    stored_words: StoredWords = no_stored_words
    doubtful: list[Cut] = field(default_factory=list)  # matches that were taken out of `videos`


def kind_of(items: Sequence[Any]) -> str:
    if not items:
        raise UsageError("Name a store, videos, a scores file or a cut list.")
    if all(isinstance(item, Cut | Moment) for item in items):
        return "cuts"
    path = locate(items[0])
    if len(items) > 1 or not isinstance(path, Path) or path.is_dir() or is_manifest(path):
        return "videos"
    if path.suffix.lower() in (".csv", ".tsv"):
        return "cuts"
    if path.suffix.lower() in (".jsonl", ".json"):
        return "scores"
    if path.is_file():  # Scores may have been given any name.
        with path.open("rb") as file:
            return "scores" if file.read(2) == b'{"' else "videos"
    return "videos"


def given_cuts(items: Sequence[Any], audio_track: int | None) -> list[Cut]:
    if not isinstance(items[0], Cut | Moment):
        items = read_cuts(as_path(items[0]))
    cuts = [item if isinstance(item, Cut) else Cut.of(item) for item in items]
    return [replace(cut, audio_track=audio_track or cut.audio_track) for cut in cuts]


def from_scores(path: Path, audio_track: int | None, seconds: float) -> Candidates:
    lines = read_scores(path)
    _check_has_files([line.video for line in lines if not line.source], path)
    videos = from_scores_file(lines, audio_track, most_clips=round(seconds * _CANDIDATE_CLIPS_PER_SECOND) + 100)
    return Candidates(videos, inputs=[str(path), *(line.source for line in lines)])


def from_search(
    items: Sequence[Any], query: Query, output: Output, audio_track: int | None, **options: Any
) -> Candidates:
    from avfeat.api.search import Search  # Cut lists and scores files need none of its imports.

    search = Search(items, query, **options)
    store, paths = search.videos.store, search.videos.paths
    _check_has_files([video for video in search.videos.ids if video not in paths], items[0])
    ids = _footage_among(paths, items, output)
    others = (query.labels, query.like, query.run, store and store.path)
    lists = [path for path in map(locate, items) if isinstance(path, Path) and path.is_file()]
    inputs = [str(path) for path in (*(paths[video] for video in ids), *lists, *others) if path]
    if not output.each:
        refuse_overwriting(output.path, inputs)
    stored_track = None
    if store is None:
        search.videos.audio_track = audio_track
    else:
        tracks = [spec.preprocessing.get("audio_track") for spec in store.specs.values()]
        stored_track = next(filter(None, tracks), None)
        audio_track = audio_track or stored_track
    features = _KeptFeatures(search.scorer.pictures)
    results = search.results(ids, on_read=features.keep)
    videos = {result.video: features.added_to(Matches.of(result, audio_track)) for result in results}
    for scorer in search.scorer.queries.values():
        for video, marks in scorer.marks.items() if isinstance(scorer, Feedback) else ():
            if video in videos:
                videos[video] = replace(videos[video], rejected=[(m.start, m.end) for m in marks if not m.keep])
    in_order = [videos[video] for video in ids if video in videos]
    doubtful: list[Cut] = []
    if query.min_score is None and query.run:
        in_order = without_weak_detections(in_order)
    elif query.min_score is None and query.prompts and not (query.said or query.sound):
        in_order, doubtful = without_doubtful(in_order, search.min_score_used)

    def stored_words(video: str) -> Any:
        if store is None or audio_track != stored_track or "words" not in store.places(video):
            return None
        return store.read(video, ["words"]).tracks["words"]

    return Candidates(
        videos=in_order,
        inputs=inputs,
        queries=[str(each) for each in query.each_prompt()],
        failed=search.failed,
        stored_words=stored_words,
        doubtful=doubtful,
    )


class _KeptFeatures:
    """The picture features of the videos that are read first."""

    def __init__(self, pictures: Pictures | None) -> None:
        self._pictures, self._room = pictures, _MOST_VECTORS
        self._vectors: dict[str, np.ndarray] = {}

    def keep(self, video: Video) -> None:
        if self._pictures and self._pictures.feature in video.features and len(video.times) <= self._room:
            self._vectors[video.id] = unit(video.features[self._pictures.feature])
            self._room -= len(video.times)

    def added_to(self, video: Matches) -> Matches:
        if (vectors := self._vectors.pop(video.video, None)) is None:
            return video
        bank = self._pictures and self._pictures.bank
        titles = bank.filler(vectors) > _SURE_FILLER if bank else None
        return replace(video, vectors=vectors.astype(np.float16), titles=titles)


def _footage_among(paths: Mapping[str, Location], items: Sequence[Any], output: Output) -> list[str]:
    """The videos' ids, without files of only sound, or earlier reels that lie where this one will."""
    named = {locate(item) for item in items}
    folder = output.path if output.each else output.path.parent

    def is_footage(path: Location) -> bool:
        if path.suffix.lower() in SOUND_SUFFIXES:
            return False
        is_beside = isinstance(path, Path) and path.parent == folder and path.suffix.lower() == ".mp4"
        return not (is_beside and is_reel(Path(str(path))))

    return [video for video, path in paths.items() if path in named or is_footage(path)] or list(paths)


def _check_has_files(without: Sequence[str], where: object) -> None:
    if without:
        raise AvfeatError(f"{where} gives no file for {without[0]}. A reel needs videos, not imported features.")
