from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.weights
def command(**arguments: Any) -> None:
    """List the backbones' weights, or fetch and convert those named for use offline."""
    rows = [
        [each.name, "ready" if each.present else "not here", each.licence, each.path if each.present else each.origin]
        for each in avfeat.weights(**options.given(arguments))
    ]
    printing.table([["Feature", "State", "Licence", "Where"], *rows])
