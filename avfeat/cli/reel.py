from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing
from avfeat.console import timecode

if TYPE_CHECKING:
    from avfeat.api.reel import Reel

_MOST_LISTED = 50


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="STORE|VIDEO...|SCORES.jsonl|CUTS.csv")
@options.output("FILE|FOLDER", "An .mp4 to play; an .xml, .edl or .otio for editors; or a .csv cut list.")
@click.option("--seconds", type=float, metavar="S", help="The most that the reel lasts.  [default: 60]")
@click.option("--fill", is_flag=True, help="When the matches run out, go on with the next best footage.")
@click.option("--shortest", type=float, metavar="S", help="The shortest cut.  [default: 2]")
@click.option("--handles", type=float, metavar="S", help="Extra time on each side of a moment.  [default: 0.25]")
@click.option("--order", type=click.Choice(["time", "score"]), help="As filmed, or best first.  [default: time]")
@click.option("--each", is_flag=True, help="Write one .mp4 per moment, into the folder that -o names.")
@click.option("--captions", is_flag=True, help="Add a subtitle track, and write an .srt file beside the reel.")
@click.option("--size", metavar="WxH|W:H", help="Pixels, or a shape such as 9:16.  [default: most of the footage's]")
@click.option("--fit", type=click.Choice(["pad", "crop"]), help="Add black bars, or fill the frame.  [default: pad]")
@click.option("--audio-track", type=int, metavar="N", help="Take the sound from this track only, counting from 1.")
@options.query
@options.features("The picture model to search with, or the card files that a run was trained with.")
@options.weights
@options.device
@json_lines.option
def command(**arguments: Any) -> None:
    """Cut the best moments into a reel.

    With no query, these are the footage's highlights. A .csv cut list is used as it stands.
    """
    result = avfeat.reel(**options.given(arguments))
    _print_cuts(result)
    for reason, count in Counter(each.reason for each in result.passed_over).items():
        first = next(each.cut for each in result.passed_over if each.reason == reason)
        printing.say(f"Passed over {count}, such as {first.video} at {timecode(first.start)}: {reason}.")
    for query in result.unmatched if result.cuts and result.unmatched != ["highlights"] else ():
        printing.say(f"Nothing matches {query!r}.")
    without_cut = {each.cut.query for each in result.passed_over} - {cut.query for cut in result.cuts}
    for query in sorted(without_cut - set(result.unmatched)) if result.cuts else ():
        printing.say(f"No cut shows {query!r}: its matches were passed over.")
    printing.say(_outcome(result, filled=arguments["fill"]))
    printing.summary(
        files=result.files,
        seconds=result.seconds,
        cuts=[_record(cut) for cut in result.cuts],
        passed_over=[_record(each.cut) | {"reason": each.reason} for each in result.passed_over],
        unmatched=result.unmatched,
        failed=len(result.failed),
    )
    printing.exit_if_failed({failure.id: failure.cause for failure in result.failed})


def _print_cuts(result: "Reel") -> None:
    several_queries = len({cut.query for cut in result.cuts}) > 1
    printing.table(
        [
            f"{cut.score:.3f}",
            f"{timecode(cut.start, 1)}-{timecode(cut.end, 1)}",
            cut.video,
            cut.text or (cut.query if several_queries else ""),
        ]
        for cut in result.cuts[:_MOST_LISTED]
    )
    if len(result.cuts) > _MOST_LISTED:
        printing.say(f"and {len(result.cuts) - _MOST_LISTED} more")


def _outcome(result: "Reel", filled: bool) -> str:
    if not result.cuts and result.unmatched == ["highlights"]:
        return (
            "The footage is all blank, still, blurred or text, so no reel was written. "
            "For a talk, --said finds sentences. --fill takes the best footage anyway."
        )
    if not result.cuts:
        what = "No match gives a usable cut" if result.passed_over else "Nothing matches"
        return f"{what}, so no reel was written. --fill takes the best footage anyway."
    count = "1 cut" if len(result.cuts) == 1 else f"{len(result.cuts)} cuts"
    text = f"Wrote {count}, {result.seconds:.1f} s, to {result.path}"
    if len(result.files) == 2 and result.files[0] == result.path:
        text += f", and captions to {result.files[1].name}"
    if result.ran_out and filled:
        return f"The footage ran out.\n{text}"
    if result.ran_out:
        return f"The matches ran out. --fill adds the next best footage.\n{text}"
    return text


def _record(cut: Any) -> dict[str, Any]:
    return {name: getattr(cut, name) for name in ("video", "start", "end", "score", "source", "query", "text")}
