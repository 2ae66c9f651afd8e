import click

import avfeat
from avfeat.cli import printing


@click.command()
def command() -> None:
    """Check versions, decoder, devices, engine, caches and weights, and say how to fix each problem."""
    findings = avfeat.doctor()
    printing.table(
        [each.state, each.subject, f"{each.detail}: {each.remedy}" if each.remedy else each.detail] for each in findings
    )
    if any(each.state == "problem" for each in findings):
        raise click.exceptions.Exit(1)
