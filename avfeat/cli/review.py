from typing import Any

import click

import avfeat
from avfeat.cli import options


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="STORE|VIDEO...")
@click.option("--prompt", multiple=True, metavar="TEXT", help="Something seen, to start from; repeat it for several.")
@click.option("--run", metavar="RUN", help="Start from a trained run's ranking.")
@options.model_card
@click.option(
    "--labels", metavar="FILE", help="The labels file that keeps your marks.  [default: one named after the footage]"
)
@click.option("--port", type=int, metavar="N", help="[default: any free port]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@options.features("The picture model to search with, or the card files that a run was trained with.")
@options.weights
@options.device
def command(**arguments: Any) -> None:
    """Keep or reject moments in the browser, and watch the ranking learn.

    The page is served to this machine alone, at the address that is printed. Press Ctrl-C to stop.
    """
    avfeat.review(**options.given(arguments))
