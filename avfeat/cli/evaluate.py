from typing import Any

import click

import avfeat
from avfeat.cli import options, printing


@click.command()
@click.argument("scores", nargs=-1, required=True, metavar="SCORES.jsonl [SECOND.jsonl]")
@click.option("--store", metavar="STORE", help="Take the labels from a prepared store.")
@click.option("--annotations", metavar="FILE", help="Take them from a dataset's own files, or from your CSV.")
@click.option("--split", metavar="NAME", help="The split to judge on, or `all` videos. By default, the scores' own.")
@options.subset
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Judge scores and moments by a dataset's metrics. Given two files, compare them video by video."""
    result = avfeat.evaluate(**options.given(arguments))
    if as_json:
        printing.json({name: value for name, value in vars(result).items() if name != "judged"})
        return
    title = result.dataset
    if result.split:
        title += f", {'cross-validation over' if '+' in result.split else 'split'} {result.split}, {result.subset}"
    printing.say(f"{title}: {result.videos} videos")
    clips = [figure for figure in result.figures if figure.chance is not None]
    moments: list[Any] = [figure for figure in result.figures if figure.chance is None]
    if clips:
        _table(clips, ["Chance"], [[f"{figure.chance:.1f}"] for figure in clips])
    if clips and moments:
        printing.say()
    if moments and moments[0].blind:
        baselines = [[f"{figure.blind.value:.2f}", *_cells(figure.over_blind, "+")] for figure in moments]
        _table(moments, ["Blind", "Over blind", "95% interval"], baselines)
    elif moments:
        _table(moments, [], [[] for _ in moments])
        printing.say("No blind baseline: it needs the videos' lengths, and the windows of other videos.")
    if topics := result.figures[0].topics:
        values = ", ".join(f"{name} {value:.2f}" for name, value in topics.items())
        printing.say(f"By topic ({result.figures[0].protocol}): {values}")


def _table(figures: list[Any], baseline_titles: list[str], baselines: list[list[str]]) -> None:
    rows = [["Protocol", "Score", "95% interval", *baseline_titles]]
    if figures[0].difference:
        rows[0] += ["Second", "Difference", "95% interval"]
    for figure, baseline in zip(figures, baselines, strict=True):
        rows.append([figure.protocol, *_cells(figure.estimate), *baseline])
        if figure.difference:
            rows[-1] += [f"{figure.second.value:.2f}", *_cells(figure.difference, "+")]
    printing.table(rows)


def _cells(estimate: Any, sign: str = "") -> list[str]:
    return [f"{estimate.value:{sign}.2f}", f"{estimate.low:{sign}.2f} to {estimate.high:{sign}.2f}"]
