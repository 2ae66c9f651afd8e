from collections.abc import Callable
from typing import Any

import click

import avfeat
from avfeat.cli import extract, json_lines, options, printing
from avfeat.errors import counted

_yes = click.option("--yes", is_flag=True, help="Do not ask before removing.")


@click.group()
def command() -> None:
    """Keep a store in step with its videos."""


@command.command()
@click.argument("store")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@_yes
@options.features("The .toml cards of the store's custom features, if it has any.")
@options.weights
@options.device
@click.option("--ray", metavar="ADDRESS|local", help="Run on a Ray cluster.")
@json_lines.option
def sync(yes: bool, **arguments: Any) -> None:
    """Make a store match its folders.

    New and changed videos are extracted with the store's settings, renamed ones are recognised, and deleted ones are
    removed. Videos on an absent drive, or outside the folders named, are kept.
    """
    result = avfeat.sync(yes=_consent(yes), **options.given(arguments))
    kept = {"out_of_reach": len(result.out_of_reach), "elsewhere": len(result.elsewhere)}
    printing.summary(**extract.summary(result.extraction), removed=result.removed, **kept)
    extract.print_result(result.extraction)
    _print_removed(result)
    printing.exit_if_failed({failure.id: failure.cause for failure in result.extraction.failed})


@command.command()
@click.argument("store")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@_yes
@json_lines.option
def remove(store: str, ids: tuple[str, ...], yes: bool) -> None:
    """Hide videos at once; `compact` then erases them.

    ID is a video's id, or the path of its file. The video files themselves are not touched.
    """
    result = avfeat.remove(store, ids, yes=_consent(yes))
    printing.summary(**vars(result))
    _print_removed(result)


@command.command()
@click.argument("store")
@json_lines.option
def compact(store: str) -> None:
    """Erase removed and replaced videos, and join small shards."""
    result = avfeat.compact(store)
    printing.summary(**vars(result))
    printing.say(
        f"{printing.size(result.bytes)} in {counted(result.shards, 'shard')}, "
        f"from {printing.size(result.bytes_before)} in {result.shards_before:,}"
    )


@command.command()
@click.argument("stores", nargs=-1, required=True, metavar="STORE...")
@options.output("STORE", "The store to make or add to.")
@json_lines.option
def merge(stores: tuple[str, ...], output: str) -> None:
    """Copy stores with equal specs into one."""
    result = avfeat.merge(stores, output)
    printing.summary(**vars(result))
    printing.say(f"{result.copied} copied, {result.skipped} already there, {len(result.failed)} failed")
    printing.exit_if_failed(result.failed)


def _consent(yes: bool) -> bool | Callable[[str], bool]:
    return yes or _confirm


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # There is no one to answer.
        click.echo(err=True)
        return False


def _print_removed(result: Any) -> None:
    if result.removed:
        printing.say(f"{len(result.removed)} removed. `avfeat store compact {result.path}` erases their bytes.")
