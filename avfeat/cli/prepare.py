from typing import Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing
from avfeat.errors import some
from avfeat.observer import note


@click.command()
@click.argument("dataset")
@click.option("--annotations", required=True, metavar="PATH", help="The dataset's own files, UMT's or Lighthouse's.")
@click.option("--videos", metavar="DIR", help="Extract features from these videos.")
@click.option("--published", metavar="DIR", help="Import Moment-DETR's, UMT's or Lighthouse's features.")
@options.output("STORE", "The store to make or add to.")
@click.option("--splits", metavar="FILE", help="JSON of topic to train, val and test ids, stored as the split `given`.")
@options.extraction
@json_lines.option
def command(**arguments: Any) -> None:
    """Put a dataset's features, labels and splits in one store.

    DATASET is tvsum, youtube, qvhighlights or charades.
    """
    result = avfeat.prepare(**options.given(arguments))
    dataset, split = result.dataset, result.dataset.split()
    printing.summary(path=result.path, ready=len(dataset.videos), missing=result.missing, failed=result.failed)
    printing.say(f"{len(dataset.videos)} ready, {len(result.missing)} missing, {len(result.failed)} failed")
    printing.say(
        f"Default split {dataset.default_split}: {len(split.train)} train, {len(split.val)} val, {len(split.test)} test"
    )
    if not split.train:
        note("That split has no training videos. To train, add their annotations, or name a fold: --split fold0.")
    if result.aligned:
        note(f"A row or two were added or cut to fit the labels: {some(result.aligned)}.")
    if result.missing:
        note(f"Missing: {some(result.missing, 10)}. `avfeat info STORE --json` lists them all.")
    printing.exit_if_failed(result.failed)
