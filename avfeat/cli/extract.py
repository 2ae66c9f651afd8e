from typing import Any

import click

import avfeat
from avfeat.cli import options, printing
from avfeat.console import timecode
from avfeat.errors import some
from avfeat.observer import note


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@options.output("STORE", "The store to make or add to.")
@options.extraction
@click.option("--clip-seconds", type=float, metavar="S", help="The length of a clip.  [default: 2]")
@click.option("--precision", type=click.Choice(["auto", "fp32"]), help="fp32 gives exact features.  [default: auto]")
@click.option("--audio-track", type=int, metavar="N", help="Listen only to this audio track, counted from 1.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
def command(**arguments: Any) -> None:
    """Extract features from videos into a store.

    INPUT is a video, a folder (searched recursively) or a .txt file that lists paths. Run it again to resume.
    """
    result = avfeat.extract(**options.given(arguments))
    counts = f"{len(result.skipped)} skipped, {len(result.failed)} failed"
    if arguments["dry_run"]:
        printing.say(
            f"{len(result.done)} to do (about {result.video_seconds / 3600:,.2f} hours, adding about "
            f"{printing.size(result.expected_bytes)}), {len(result.skipped)} already done, {len(result.failed)} failed"
        )
        printing.listing("Failed", {failure.id: failure.cause for failure in result.failed}, note)
        return
    ratio = result.video_seconds / result.seconds
    speed = f": {timecode(result.video_seconds)} of video in {result.seconds:.1f} s ({ratio:.1f}x)"
    printing.say(f"{len(result.done)} done, {counts}{speed if result.video_seconds else ''}")
    if result.video_seconds:
        note(
            "Time, in overlapping stages: " + ", ".join(f"{name} {spent:.1f} s" for name, spent in result.spent.items())
        )
    if result.damaged:
        note(f"Read past damage in {some(result.damaged)}. The store flags the clips.")
    if result.failed_before:
        note(f"{result.failed_before} failed before and have not changed. --retry-failed tries them again.")
    printing.exit_if_failed({failure.id: failure.cause for failure in result.failed})
