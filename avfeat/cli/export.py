from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("store")
@click.option("--layout", required=True, type=click.Choice(["moment-detr", "umt", "lighthouse"]))
@options.output("DIR", "The folder to write.")
@options.features("Export only these.")
@options.weights
def command(**arguments: Any) -> None:
    """Write a store's features in another project's layout."""
    result = avfeat.export(**options.given(arguments))
    printing.say(
        f"Wrote {result.videos} videos{f' and {result.queries} queries' if result.queries else ''} to {result.path}"
    )
    for line in result.advice:
        printing.say(line)
