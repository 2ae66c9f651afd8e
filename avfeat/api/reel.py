from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from avfeat.api.reel_inputs import from_scores, from_search, given_cuts, kind_of
from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_list, as_path, refuse_overwriting
from avfeat.highlights.choosing import Chooser, PassedOver
from avfeat.highlights.cuts import Cut, Sources, joined
from avfeat.highlights.cutting import Cutter, Reason
from avfeat.highlights.filling import fill as fill_up
from avfeat.highlights.media_facts import SizeChoice
from avfeat.highlights.speech import Listener
from avfeat.highlights.writing import SUFFIXES, Output, write_reel
from avfeat.observer import note
from avfeat.search.query import Query
from avfeat.search.results import Moment
from avfeat.store.failures import Failure

_SECONDS, _MOST_SECONDS = 60.0, 86400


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


def reel(
    inputs: PathLike | Iterable[PathLike] | Iterable[Cut | Moment],
    output: PathLike,
    *,
    seconds: float = _SECONDS,
    shortest: float = 2.0,
    handles: float = 0.25,
    order: str = "time",
    fill: bool = False,
    each: bool = False,
    captions: bool = False,
    size: str | None = None,
    fit: str = "pad",
    audio_track: int | None = None,
    prompt: str | Iterable[str] | None = None,
    prompts: PathLike | None = None,
    avoid: str | Iterable[str] | None = None,
    said: str | None = None,
    sound: str | None = None,
    like: PathLike | None = None,
    labels: PathLike | None = None,
    run: PathLike | None = None,
    model: PathLike | None = None,
    min_score: float | None = None,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Reel:
    """Cut the best moments, `seconds` at most, into an .mp4, .xml, .edl, .otio or .csv; with `each`, into a folder.

    `inputs` is a store, videos or a scores file to choose from. A store or videos take `find`'s queries; with none,
    the reel is of their highlights. A .csv cut list, or a list of `Cut`s or of `find`'s moments, is used as it stands.
    """
    target = _output(as_path(output), each, captions, size, fit)
    choose("order", order, ["time", "score"])
    if not (0 < seconds <= _MOST_SECONDS and 0 <= shortest <= _MOST_SECONDS and 0 <= handles <= _MOST_SECONDS):
        raise UsageError("--seconds must be above 0 and at most a day; --shortest and --handles cannot be negative.")
    if audio_track is not None and audio_track < 1:
        raise UsageError(f"--audio-track counts from 1; got {audio_track}.")
    asked = Query.of(
        prompt=prompt,
        prompts=prompts,
        avoid=avoid,
        said=said,
        sound=sound,
        like=like,
        labels=labels,
        run=run,
        model=model,
        min_score=min_score,
    )
    if prompts and not each:
        refuse_overwriting(target.path, [prompts])
    items = as_list(inputs)
    kind = kind_of(items)
    if kind != "videos" and asked != Query():
        raise UsageError(f"A query needs a store or videos, and these {kind} are already made. Leave the query out.")
    with Sources(threads=usable_cores()) as sources:
        if kind == "cuts":
            cuts = sources.checked(given_cuts(items, audio_track))
            if seconds != _SECONDS and sum(cut.seconds for cut in cuts) > seconds:
                note("A cut list is used as it stands, whatever --seconds says. To have cuts chosen, give a query.")
            read = [*(item for item in items if not isinstance(item, Cut | Moment)), *{cut.source for cut in cuts}]
            return Reel(target.path, cuts, write_reel(cuts, target, sources, Listener(sources), read))
        if kind == "scores":
            found = from_scores(as_path(items[0]), audio_track, seconds)
        else:
            found = from_search(items, asked, target, audio_track, features=features, weights=weights, device=device)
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
    doubtful = [] if fill else [PassedOver(cut, Reason.DOUBTFUL) for cut in found.doubtful]
    matched = {moment.query for video in found.videos for moment in video.moments}
    unusable = [Failure(v, found.videos[place[v]].source, "decode", cause) for v, cause in chooser.failed.items()]
    return Reel(
        path=target.path if cuts else None,
        cuts=cuts,
        files=files,
        passed_over=[*chooser.passed_over, *doubtful],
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
    if not each and path.suffix.lower() == ".otio":
        import_module("avfeat.highlights.otio")  # Without its extra, this stops before any extraction.
    crop = choose("fit", fit, ["pad", "crop"]) == "crop"
    return Output(path, each=each, captions=captions, size=SizeChoice.parse(size), crop=crop)
