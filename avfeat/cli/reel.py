from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("scores", metavar="SCORES.jsonl|CUTS.csv")
@options.output("FILE", "An .mp4 to play, an .edl or .otio for editors, or a .csv cut list.")
@click.option("--seconds", type=float, metavar="S", help="The reel's length.  [default: 60]")
@click.option("--shortest", type=float, metavar="S", help="The shortest cut.  [default: 2]")
@click.option("--handles", type=float, metavar="S", help="Extra time on each side of a moment.  [default: 0.25]")
@click.option("--order", type=click.Choice(["time", "score"]), help="As filmed, or best first.  [default: time]")
@click.option("--size", metavar="WxH", help="[default: that of most of the footage, up to 1920 pixels]")
def command(**arguments: Any) -> None:
    """Cut the best moments into a reel. A .csv cut list is used as it stands."""
    result = avfeat.reel(**options.given(arguments))
    printing.moments(result.cuts)
    printing.say(f"Wrote {len(result.cuts)} cuts, {result.seconds:.1f} s, to {result.path}")
