"""Results on stdout."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import click

from avfeat.cli import json_lines
from avfeat.console import printable, timecode
from avfeat.observer import note

SOME_FAILED = 3
_MOST_LISTED = 20


def say(text: str = "") -> None:
    if not json_lines.is_on():
        click.echo(printable(text))


def summary(**fields: object) -> None:
    """With `--json`, a long command's result, in the place of all that it would `say`."""
    if json_lines.is_on():
        json_lines.write("summary", fields)


def table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)))


def size(count: float) -> str:
    if count < 1e5:
        return f"{count / 1e3:,.0f} kB"
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def moments(cuts: Iterable) -> None:
    table([f"{cut.score:.3f}", f"{timecode(cut.start, 1)}-{timecode(cut.end, 1)}", cut.video] for cut in cuts)


def listing(title: str, reasons: Mapping[str, object], write: Callable[[str], None] = say) -> None:
    if reasons:
        write(f"{title} ({len(reasons)}):")
        for name, reason in list(reasons.items())[:_MOST_LISTED]:
            write(f"  {name}: {reason}")
        if len(reasons) > _MOST_LISTED:
            write(f"  and {len(reasons) - _MOST_LISTED} more; `avfeat info STORE --json` lists them all")


def exit_if_failed(causes: Mapping[str, str]) -> None:
    listing("Failed", causes, note)
    if causes:
        raise click.exceptions.Exit(SOME_FAILED)
