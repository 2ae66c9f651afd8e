from typing import Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing


@click.command()
@click.argument("store")
@options.output("DIR", "The folder for the runs and the tables.")
@click.option(
    "--model",
    metavar="A,B",
    help="Models or cards, each with any settings of its own: jav:meta_epochs=0.  [default: blend]",
)
@click.option("--split", metavar="all|NAME,...", help="all is the five folds.  [default: the dataset's own, else all]")
@click.option("--seeds", type=int, metavar="N", help="How many seeds to train with.  [default: 1]")
@click.option("--adapt", metavar="A,B", help="Each model takes those that it has.  [default: the model's own]")
@options.settings("Change a setting, in the models that have it.")
@click.option("--test-on", metavar="STORE,...", help="Also test on these prepared stores, for transfer.")
@click.option("--labels", metavar="FILE", help="A CSV of video,start,end[,score].")
@options.features("Train on only these of the store's features.")
@options.pipeline
@options.device
@click.option("--ray", metavar="ADDRESS|local", help="Run on a Ray cluster.")
@json_lines.option
def command(**arguments: Any) -> None:
    """Train and test models over splits, seeds and adaptations, and write the tables. Run it again to resume."""
    from avfeat.datasets.result_files import caption, cells

    result = avfeat.experiment(**options.given(arguments))
    headline = {table.title: table for table in reversed(result.tables)}
    for table in reversed(headline.values()):
        printing.say(caption(table))
        printing.table(cells(table, topics=False))
        printing.say()
    printing.say(f"Every protocol and topic: results.md, results.csv and results.tex in {result.path}")
    printing.summary(output=result.path, results=result.records())
