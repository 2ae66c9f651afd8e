from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_list, as_path, refuse_overwriting
from avfeat.highlights.choosing import Chooser, PassedOver
from avfeat.highlights.cutlist import read_cuts
from avfeat.highlights.cuts import Cut, Sources, joined
from avfeat.highlights.cutting import Cutter
from avfeat.highlights.filling import fill as fill_up
from avfeat.highlights.matches import Matches, from_scores_file
from avfeat.highlights.media_facts import SizeChoice
from avfeat.highlights.scores import read_scores
from avfeat.highlights.speech import Listener, StoredWords, no_stored_words
from avfeat.highlights.writing import SUFFIXES, Output, write_reel
from avfeat.media.encoding import is_own_output
from avfeat.search.query import Query
from avfeat.search.results import Moment
from avfeat.storage import locate
from avfeat.store.failures import Failure

_MOST_SECONDS = 86400
_CANDIDATE_CLIPS_PER_SECOND = 20  # of the reel, from a scores file that names no moments


@dataclass(frozen=True)
class Reel:
    path: Path | None  # None if nothing matched, and so nothing was written
    cuts: list[Cut]
    files: list[Path] = field(default_factory=list)  # all that were written
    passed_over: list[PassedOver] = field(default_factory=list)  # matches that were not used, and why
    unmatched: list[str] = field(default_factory=list)  # the queries that matched nothing
    ran_out: bool = False  # whether it is shorter than was asked, for want of footage
    failed: list[Failure] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(cut.seconds for cut in self.cuts)


@dataclass(frozen=True)
class _Found:
    """What there is to choose from."""

    videos: list[Matches]
    inputs: list[str]  # every file that was read, none of which may be overwritten
    queries: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    stored_words: StoredWords = no_stored_words


def reel(
    inputs: PathLike | Iterable[PathLike] | Iterable[Cut | Moment],
    output: PathLike,
    *,
    seconds: float = 60.0,
    shortest: float = 2.0,
    handles: float = 0.25,
    order: str = "time",
    fill: bool = False,
    each: bool = False,
    captions: bool = False,
    size: str | None = None,
    fit: str = "pad",
    audio_track: int | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
    **query: Any,
) -> Reel:
    """Cut the best moments, `seconds` at most, into an .mp4, .xml, .edl, .otio or .csv; with `each`, into a folder.

    `inputs` is a store, videos or a scores file to choose from. A store or videos take `find`'s queries (`prompt`,
    `avoid`, `said`, `sound`, `like`, `run`, `labels`, `min_score`); with none, the reel is of their highlights.
    A .csv cut list, or a list of `Cut`s or of `find`'s moments, is used as it stands.
    """
    target = _output(as_path(output), each, captions, size, fit)
    choose("order", order, ["time", "score"])
    if not (0 < seconds <= _MOST_SECONDS and 0 <= shortest <= _MOST_SECONDS and 0 <= handles <= _MOST_SECONDS):
        raise UsageError("--seconds must be above 0 and at most a day; --shortest and --handles cannot be negative.")
    if audio_track is not None and audio_track < 1:
        raise UsageError(f"--audio-track counts from 1; got {audio_track}.")
    items, asked = as_list(inputs), Query.of(**query)
    kind = _kind_of(items)
    if kind != "videos" and asked != Query():
        raise UsageError(f"A query needs a store or videos, and these {kind} are already made. Leave the query out.")
    with Sources(threads=usable_cores()) as sources:
        if kind == "cuts":
            cuts = sources.checked(_given_cuts(items, audio_track))
            read = [*(item for item in items if not isinstance(item, Cut | Moment)), *{cut.source for cut in cuts}]
            return Reel(target.path, cuts, write_reel(cuts, target, sources, Listener(sources), read))
        if kind == "scores":
            found = _from_scores(as_path(items[0]), audio_track, seconds)
        else:
            found = _from_search(items, asked, target, audio_track, features=features, weights=weights, device=device)
        if not each:
            refuse_overwriting(target.path, found.inputs)
        listener = Listener(sources, found.stored_words)
        chooser = Chooser(Cutter(sources, listener, handles), sources, seconds, shortest)
        chooser.choose(found.videos)
        cuts = fill_up(chooser, found.videos) if fill else joined(take.cut for take in chooser.takes)
        if chooser.failed and not cuts:
            raise AvfeatError(f"{next(iter(chooser.failed.values()))}.")
        place = {video.video: number for number, video in enumerate(found.videos)}
        cuts.sort(key=lambda cut: -cut.score if order == "score" else place[cut.video])
        files = write_reel(cuts, target, sources, listener, found.inputs) if cuts else []
    matched = {moment.query for video in found.videos for moment in video.moments}
    unusable = [Failure(v, found.videos[place[v]].source, "decode", cause) for v, cause in chooser.failed.items()]
    return Reel(
        path=target.path if cuts else None,
        cuts=cuts,
        files=files,
        passed_over=chooser.passed_over,
        unmatched=[text for text in found.queries if text not in matched],
        ran_out=seconds - sum(cut.seconds for cut in cuts) >= max(chooser.shortest, 1),
        failed=found.failed + unusable,
    )


def _output(path: Path, each: bool, captions: bool, size: str | None, fit: str) -> Output:
    if each and (path.is_file() or (path.suffix.lower() in SUFFIXES and not path.is_dir())):
        raise UsageError(f"--each writes one file per moment, so give -o a folder, not {path.name}.")
    if not each and (path.is_dir() or not path.suffix):
        raise UsageError(f"Give -o a file name that ends in {', '.join(SUFFIXES)}, or add --each to fill a folder.")
    if not each:
        choose("reel format", path.suffix.lower(), SUFFIXES)
    crop = choose("fit", fit, ["pad", "crop"]) == "crop"
    return Output(path, each=each, captions=captions, size=SizeChoice.parse(size), crop=crop)


def _kind_of(items: Sequence[Any]) -> str:
    if not items:
        raise UsageError("Name a store, videos, a scores file or a cut list.")
    if all(isinstance(item, Cut | Moment) for item in items):
        return "cuts"
    path = locate(items[0])
    if len(items) > 1 or not isinstance(path, Path) or path.is_dir():
        return "videos"
    if path.suffix.lower() in (".csv", ".tsv"):
        return "cuts"
    if path.suffix.lower() in (".jsonl", ".json"):
        return "scores"
    if path.is_file():  # Scores may have been given any name.
        with path.open("rb") as file:
            return "scores" if file.read(2) == b'{"' else "videos"
    return "videos"


def _given_cuts(items: Sequence[Any], audio_track: int | None) -> list[Cut]:
    if not isinstance(items[0], Cut | Moment):
        items = read_cuts(as_path(items[0]))
    cuts = [item if isinstance(item, Cut) else Cut.of(item) for item in items]
    return [replace(cut, audio_track=audio_track or cut.audio_track) for cut in cuts]


def _from_scores(path: Path, audio_track: int | None, seconds: float) -> _Found:
    lines = read_scores(path)
    _check_has_files([line.video for line in lines if not line.source], path)
    videos = from_scores_file(lines, audio_track, most_clips=round(seconds * _CANDIDATE_CLIPS_PER_SECOND) + 100)
    return _Found(videos, inputs=[str(path), *(line.source for line in lines)])


def _from_search(items: Sequence[Any], query: Query, output: Output, audio_track: int | None, **options: Any) -> _Found:
    from avfeat.api.search import Search

    search = Search(items, query, **options)
    store, paths = search.videos.store, search.videos.paths
    _check_has_files([video for video in search.videos.ids if video not in paths], items[0])
    named = {locate(item) for item in items}
    # An earlier reel that lies among the footage is no footage.
    ids = [video for video, path in paths.items() if path in named or not _is_earlier_reel(path, output)]
    inputs = [str(paths[video]) for video in ids] + [str(path) for path in (query.labels, store and store.path) if path]
    if not output.each:
        refuse_overwriting(output.path, inputs)
    if store is not None and audio_track is None:
        tracks = (spec.preprocessing.get("audio_track") for spec in store.specs.values())
        audio_track = next(filter(None, tracks), None)
    videos = {result.video: Matches.of(result, audio_track) for result in search.results(ids)}

    def stored_words(video: str) -> Any:
        if store is None or "words" not in store.places(video):
            return None
        return store.read(video, ["words"]).tracks["words"]

    return _Found(
        videos=[videos[video] for video in ids if video in videos],
        inputs=inputs,
        queries=[str(each) for each in query.each_prompt()],
        failed=search.failed,
        stored_words=stored_words,
    )


def _is_earlier_reel(path: object, output: Output) -> bool:
    return isinstance(path, Path) and output.path in (path, path.parent) and is_own_output(path)


def _check_has_files(without: Sequence[str], where: object) -> None:
    if without:
        raise AvfeatError(f"{where} gives no file for {without[0]}. A reel needs videos, not imported features.")
