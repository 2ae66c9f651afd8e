from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("store")
@click.option("--layout", required=True, type=click.Choice(["moment-detr", "umt", "lighthouse"]))
@options.output("DIR", "The folder to write.")
@options.features("Export only these.")
@click.option("--split", metavar="NAME", help="The split by which annotation files are divided.")
@options.weights
def command(**arguments: Any) -> None:
    """Write a store's features in another project's layout."""
    result = avfeat.export(**options.given(arguments))
    queries = f" and {result.queries} queries" if result.queries else ""
    printing.say(f"Wrote {result.videos} videos{queries} to {result.path}")
    for line in result.advice:
        printing.say(line)
    printing.exit_if_failed(result.failed)
