import re
from dataclasses import dataclass
from pathlib import Path

from avfeat.errors import AvfeatError, UsageError, choose
from avfeat.files import PathLike, as_path, refuse_overwriting, replacing
from avfeat.highlights.cutlist import read_cuts, write_cuts
from avfeat.highlights.render import main_format, render
from avfeat.highlights.repeats import Repeats
from avfeat.highlights.scores import read_scores
from avfeat.highlights.spans import Cut, choose_spans
from avfeat.media.footage import Footage
from avfeat.observer import note

_MOST_SECONDS = 86400
_PAST_THE_END_SECONDS = 0.5


@dataclass(frozen=True)
class Reel:
    path: Path
    cuts: list[Cut]

    @property
    def seconds(self) -> float:
        return sum(cut.seconds for cut in self.cuts)


def reel(
    scores: PathLike,
    output: PathLike,
    *,
    seconds: float = 60.0,
    shortest: float = 2.0,
    handles: float = 0.25,
    order: str = "time",
    size: str | None = None,
) -> Reel:
    """Cut the best `seconds` into an .mp4, .edl, .otio or .csv. Given a .csv cut list, use its cuts as they stand."""
    source, target = as_path(scores), as_path(output)
    kind = choose("reel format", target.suffix.lower(), [".mp4", ".edl", ".otio", ".csv"])
    choose("order", order, ["time", "score"])
    if not (0 < seconds <= _MOST_SECONDS and 0 <= shortest <= _MOST_SECONDS and 0 <= handles <= _MOST_SECONDS):
        raise UsageError("--seconds must be above 0 and at most a day; --shortest and --handles cannot be negative.")
    chosen_size = _size(size) if size else None
    if source.suffix.lower() == ".csv":
        cuts = read_cuts(source)
        refuse_overwriting(target, [source, *(cut.source for cut in cuts)])
        _check_ends(cuts, source)
    else:
        videos = read_scores(source)
        if unplaced := [video.video for video in videos if not video.source]:
            raise AvfeatError(
                f"{source} gives no file for {unplaced[0]}. A reel needs scores of videos, not of imported features."
            )
        refuse_overwriting(target, [source, *(video.source for video in videos)])
        cuts = choose_spans(videos, seconds, shortest, handles, Repeats())
        cuts = sorted(cuts, key=lambda cut: -cut.score) if order == "score" else cuts
        if (total := sum(cut.seconds for cut in cuts)) < seconds - 1:
            note(f"The footage gives only {total:.1f} s of the {seconds:g} s asked for.")
    with replacing(target) as temporary:
        if kind == ".csv":
            write_cuts(cuts, temporary)
        elif kind == ".mp4":
            own_size, rate = main_format(cuts)
            render(cuts, temporary, chosen_size or own_size, rate)
        else:
            from avfeat.highlights.timeline import write_timeline

            write_timeline(cuts, temporary, target.stem, main_format(cuts)[1])
    return Reel(target, cuts)


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\s*[xX:]\s*(\d+)", text.strip())
    if not match or not all(16 <= int(side) <= 8192 and int(side) % 2 == 0 for side in match.groups()):
        raise UsageError(f"--size takes even numbers from 16 to 8192, such as 1280x720; got {text!r}.")
    return int(match[1]), int(match[2])


def _check_ends(cuts: list[Cut], cut_list: Path) -> None:
    """A mistyped time would otherwise render as a frozen frame."""
    for path in dict.fromkeys(cut.source for cut in cuts):
        with Footage(Path(path)) as footage:
            end = max(cut.end for cut in cuts if cut.source == path)
            length = footage.length(end)
        if end > length + _PAST_THE_END_SECONDS:
            raise AvfeatError(f"{cut_list}: a cut ends at {end:g} s, but {path} lasts {length:.1f} s.")
