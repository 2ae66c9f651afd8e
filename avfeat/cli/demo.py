from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.option("-o", "--output", metavar="DIR", help="[default: avfeat-demo]")
@click.option("--videos", metavar="DIR", help="Your own footage, in place of generated videos.")
@click.option("--prompt", metavar="TEXT", help="What to look for.  [default: highlights]")
def command(**arguments: Any) -> None:
    """Make videos, extract, train, score, and cut a reel and a report."""
    result = avfeat.demo(**options.given(arguments))
    if result.truth:
        start, end = result.truth
        printing.say(f"The video not trained on has its highlight at {start} to {end} s. The best clip found:")
    printing.moments(result.found)
    printing.say(f"Reel:   {result.reel or 'none, since nothing matches'}\nReport: {result.report}")
    printing.exit_if_failed({failure.id: failure.cause for failure in result.failed})
