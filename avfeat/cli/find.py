import json
from typing import TYPE_CHECKING, Any

import click

import avfeat
from avfeat.cli import options, printing
from avfeat.console import timecode

if TYPE_CHECKING:
    from avfeat.search.results import Moment


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="STORE|VIDEO...")
@options.query
@click.option("--top", type=int, metavar="N", help="The most moments to list for each prompt.  [default: 10]")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per prompt.")
@click.option("-o", "--output", metavar="MOMENTS.csv", help="Also write a cut list, which `reel` takes.")
@options.features("The picture model to search with, or the card files that a run was trained with.")
@options.weights
@options.device
def command(as_json: bool, **arguments: Any) -> None:
    """Find moments by what is seen, said or heard.

    Each prompt is searched for by itself, together with all the other conditions. With no query, list highlights.
    Videos' features are kept in a cache, so that the next search answers at once.
    """
    found = avfeat.find(**options.given(arguments))
    for query, moments in found.by_query.items():
        if as_json:
            click.echo(json.dumps({"query": query, "moments": [_record(moment) for moment in moments]}))
        elif not moments:
            advice = "" if arguments["min_score"] == 0 else " --min-score 0 lists the nearest."
            printing.say(f'No convincing match for "{query}".{advice}')
        else:
            if len(found.by_query) > 1:
                printing.say(f"{query}:")
            _print_table(moments)
    printing.exit_if_failed({failure.id: failure.cause for failure in found.failed})


def _record(moment: "Moment") -> dict[str, Any]:
    record = {name: getattr(moment, name) for name in ("video", "start", "end", "score", "source")}
    if moment.text:
        record["text"] = moment.text
    return record


def _print_table(moments: list["Moment"]) -> None:
    header = ["score", "start", "end", "video", "said" if any(moment.text for moment in moments) else ""]
    rows = [[f"{m.score:.2f}", timecode(m.start, 1), timecode(m.end, 1), m.video, m.text] for m in moments]
    printing.table([header, *rows])
