import click

import avfeat
from avfeat.cli import printing


@click.command()
def command() -> None:
    """Check versions, decoder, devices, engine, caches and weights, and say how to mend each problem."""
    findings = avfeat.doctor()
    printing.table([each.state, each.subject, each.detail + (each.remedy and f": {each.remedy}")] for each in findings)
    if any(each.state == "problem" for each in findings):
        raise click.exceptions.Exit(1)
