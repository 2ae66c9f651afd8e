from typing import Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing
from avfeat.errors import counted, some
from avfeat.observer import note


@click.command()
@click.argument("store")
@click.option(
    "--layout", required=True, type=click.Choice(["moment-detr", "umt", "lighthouse", "parquet", "srt", "vtt"])
)
@options.output("DIR", "The folder to write.")
@options.features("Export only these.")
@click.option("--split", metavar="NAME", help="The split by which a dataset's annotation files are divided.")
@options.weights
@json_lines.option
def command(**arguments: Any) -> None:
    """Write a store as Parquet tables, subtitles or another project's files."""
    result = avfeat.export(**options.given(arguments))
    printing.summary(**vars(result))
    queries = f" and {result.queries} queries" if result.queries else ""
    printing.say(f"Wrote {counted(result.videos, 'video')}{queries} to {result.path}")
    for line in result.advice:
        printing.say(line)
    if result.missing:
        note(
            f"These files are missing or have changed: {some(result.missing, 20)}. Their stored features were "
            "written. `avfeat store sync` brings the store up to date."
        )
    printing.exit_if_failed(result.failed)
    if result.missing:
        raise click.exceptions.Exit(printing.SOME_FAILED)
