from typing import TYPE_CHECKING, Any

import click

import avfeat
from avfeat.cli import json_lines, options, printing
from avfeat.console import timecode
from avfeat.errors import some
from avfeat.observer import note

if TYPE_CHECKING:
    from avfeat.extraction.storing import Extraction


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@options.output("STORE", "The store to make or add to.")
@options.extraction
@click.option("--clip-seconds", type=float, metavar="S", help="The length of a clip.  [default: 2]")
@click.option("--audio-track", type=int, metavar="N", help="Listen only to this audio track, counted from 1.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@json_lines.option
def command(**arguments: Any) -> None:
    """Extract features from videos into a store.

    INPUT is a video, a folder (searched recursively), a .txt file that lists paths, or a manifest of id,path as CSV,
    JSON Lines or Parquet. Inputs and the store may be s3://, gs:// or az:// URLs. Run it again to resume.
    """
    result = avfeat.extract(**options.given(arguments))
    failures = {failure.id: failure.cause for failure in result.failed}
    printing.summary(**summary(result), dry_run=arguments["dry_run"])
    if arguments["dry_run"]:
        _print_estimate(result)
        printing.listing("Failed", failures, note)
    else:
        print_result(result)
        printing.exit_if_failed(failures)


def summary(result: "Extraction") -> dict[str, Any]:
    """Counts, and the names of only those videos that need attention."""
    counts = {name: len(getattr(result, name)) for name in ("done", "skipped", "failed", "reused")}
    return vars(result) | counts | {"failures": result.failed}


def print_result(result: "Extraction") -> None:
    line = f"{len(result.done)} done, {len(result.skipped)} skipped, {len(result.failed)} failed"
    if result.video_seconds:
        ratio = result.video_seconds / result.seconds
        line += f": {timecode(result.video_seconds)} of video in {result.seconds:.1f} s ({ratio:.1f}x)"
    printing.say(line)
    if result.reused:
        printing.say(f"{len(result.reused)} recognised by their content and not computed again")
    if result.replaced:
        printing.say(f"{len(result.replaced)} replaced a different recording: {some(result.replaced, 20)}")
    if result.dropped:
        printing.say(f"Dropped {result.dropped}")
    _print_passed_over(result)
    if result.video_seconds:
        steps = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in result.spent.items())
        note(f"Time, in overlapping stages: {steps}")
    if result.damaged:
        note(f"Read past damage in {some(result.damaged)}. The store flags the clips.")
    if result.failed_before:
        note(f"{result.failed_before} failed before and have not changed. --retry-failed tries them again.")


def _print_estimate(result: "Extraction") -> None:
    printing.say(
        f"{len(result.done)} to do (about {result.video_seconds / 3600:,.2f} hours, adding about "
        f"{printing.size(result.expected_bytes)}), {len(result.skipped)} already done, {len(result.failed)} failed"
    )
    if result.replaced:
        printing.say(f"{len(result.replaced)} would replace a different recording: {some(result.replaced, 20)}")
    if result.dropped:
        printing.say(f"Would drop {result.dropped}")
    _print_passed_over(result)


def _print_passed_over(result: "Extraction") -> None:
    from avfeat.extraction.inputs import describe_counts

    if result.passed_over:
        printing.say(f"Passed over other files: {describe_counts(result.passed_over)}")
