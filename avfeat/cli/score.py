from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="STORE|VIDEO...")
@options.output("SCORES.jsonl", "The file to write.")
@click.option("--run", metavar="RUN", help="Score with a trained run.")
@options.model_card
@click.option(
    "--prompt", multiple=True, metavar="TEXT", help="Score by likeness to this text; repeat it for any of several."
)
@click.option("--not", "avoid", multiple=True, metavar="TEXT", help="With --prompt: something to avoid.")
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
@options.features("The CLIP for a prompt, or the card files that a run was trained with.")
@options.weights
@options.device
def command(**arguments: Any) -> None:
    """Score every clip, by a trained run or a text prompt, and print the best moments.

    Videos' features are extracted into a cache, so that the next prompt answers at once.
    """
    result = avfeat.score(**options.given(arguments))
    printing.moments(result.best)
    printing.exit_if_failed({failure.id: failure.cause for failure in result.failed})
