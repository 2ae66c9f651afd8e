from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("scores", nargs=-1, required=True, metavar="SCORES.jsonl [SECOND.jsonl]")
@click.option("--store", metavar="STORE", help="Take the labels from a prepared store.")
@click.option("--annotations", metavar="FILE", help="Take them from a dataset's own files, or from your CSV.")
@options.split
@options.subset
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Judge scores by each of the dataset's protocols, or compare two files video by video."""
    result = avfeat.evaluate(**options.given(arguments))
    if as_json:
        printing.json(result)
        return
    printing.say(
        f"{result.dataset}{result.split and f', split {result.split}, {result.subset}'}: {result.videos} videos"
    )
    paired = result.figures[0].difference is not None
    rows = [["Protocol", "Score", "95% interval", "Chance", *["Second", "Difference", "95% interval"] * paired]]
    for figure in result.figures:
        rows.append([figure.protocol, *_cells(figure.estimate), f"{figure.chance:.1f}"])
        if figure.second and figure.difference:
            rows[-1] += [f"{figure.second.value:.2f}", *_cells(figure.difference, "+")]
    printing.table(rows)
    if topics := result.figures[0].topics:
        printing.say(
            f"By topic ({result.figures[0].protocol}): "
            + ", ".join(f"{name} {value:.2f}" for name, value in topics.items())
        )


def _cells(estimate: Any, sign: str = "") -> list[str]:
    return [f"{estimate.value:{sign}.2f}", f"{estimate.low:{sign}.2f} to {estimate.high:{sign}.2f}"]
