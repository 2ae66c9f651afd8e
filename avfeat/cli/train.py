from typing import Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing


@click.command()
@click.argument("store")
@options.output("RUN", "The folder for the trained model.")
@click.option(
    "--model",
    metavar="NAME|CARD",
    help="blend, jav, umt, lowrank, moments, or your own card's .toml file.  [default: blend]",
)
@click.option("--labels", metavar="FILE", help="A CSV of video,start,end[,score][,query], or of video,topic.")
@options.split
@click.option("--seed", type=int, metavar="N", help="[default: 0]")
@options.settings("Change a setting; schedule=paper takes the paper's.")
@options.features("Train on only these of the store's features.")
@options.pipeline
@options.weights
@options.device
@click.option("--overwrite", is_flag=True, help="Replace a run with other settings.")
@json_lines.option
def command(**arguments: Any) -> None:
    """Train a highlight detector on a store. Run it again to resume."""
    result = avfeat.train(**options.given(arguments))
    videos = result.record.videos
    printing.say(
        f"Trained {result.record.model} in {result.path}: {len(videos.train)} videos fitted, "
        f"{len(videos.val)} for validation, {len(videos.test)} held out"
    )
    printing.say(result.verdict)
    printing.summary(
        run=result.path,
        model=result.record.model,
        fitted=len(videos.train),
        validation=len(videos.val),
        held_out=len(videos.test),
        verdict=result.verdict,
    )
