from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("scores", metavar="SCORES.jsonl")
@options.output("REPORT.html", "The page to write.")
@click.option("--labels", metavar="FILE", help="A CSV of video,start,end to draw behind the curves.")
def command(**arguments: Any) -> None:
    """Write one offline page of score curves and best moments."""
    printing.say(f"Wrote {avfeat.report(**options.given(arguments))}")
