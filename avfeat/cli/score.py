from typing import Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="STORE|VIDEO...")
@options.output("SCORES.jsonl", "The file to write.")
@options.query
@click.option("--shard", metavar="I/N", help="Take only part I (from 0) of N, for job arrays.")
@options.subset
@options.split
@click.option(
    "--adapt",
    type=click.Choice(["none", "hallucination", "tent", "eata", "pseudo-label", "look-alikes"]),
    help="How to adapt to each video.  [default: look-alikes for blend, hallucination for jav and umt]",
)
@click.option("--topic", metavar="NAME", help="Use this topic's detector for every video.")
@options.settings("Change inner_steps, inner_rate, baseline_rate or pull.")
@click.option(
    "--format",
    type=click.Choice(["avfeat", "qvhighlights"]),
    help="qvhighlights writes a submission; -o NAME.zip writes the test server's file.",
)
@options.features("The picture model to search with, or the card files that a run was trained with.")
@options.weights
@options.device
@json_lines.option
def command(**arguments: Any) -> None:
    """Score every clip by a query or a trained run, and print the best moments. With neither, score highlights.

    Videos' features are extracted into a cache, so that the next prompt answers at once.
    """
    result = avfeat.score(**options.given(arguments))
    printing.moments(result.best)
    if not result.best:
        printing.say(f"No moment is a convincing match. Every clip's score is in {result.path}.")
    printing.summary(path=result.path, videos=result.count, best=result.best, failed=result.failed)
    printing.exit_if_failed({failure.id: failure.cause for failure in result.failed})
