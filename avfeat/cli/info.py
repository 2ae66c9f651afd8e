from typing import Any

import click

import avfeat
from avfeat.cli import options, printing
from avfeat.console import timecode
from avfeat.errors import counted


@click.command()
@click.argument("store")
@click.option("--verify", is_flag=True, help="Read everything; the next extract redoes what is damaged or stale.")
@options.as_json
def command(store: str, verify: bool, as_json: bool) -> None:
    """Describe a store, and list its failures."""
    result = avfeat.info(store, verify=verify)
    if as_json:
        printing.json(result)
    else:
        _describe(result)
    if verify and (result.problems or result.unreadable_shards):
        raise click.exceptions.Exit(printing.SOME_FAILED)


def _describe(result: Any) -> None:
    printing.say(
        f"{counted(result.videos, 'video')} ({result.without_audio:,} without sound), {counted(result.clips, 'clip')}, "
        f"{timecode(result.seconds)}; {printing.size(result.bytes)} in {counted(result.shards, 'shard')}"
    )
    rows = [["Feature", "Of", "Width", "Videos", "Clips", "Decoder", "Weights"]]
    for name, spec in result.specs.items():
        width, clips = spec.width or "", spec.clips if spec.kind == "clips" else spec.kind
        rows.append(
            [name, spec.modality, width, result.videos_with.get(name, 0), clips, spec.decoder, spec.weights[:12]]
        )
    printing.table(rows)
    if result.staged:
        printing.say(
            f"An unfinished run is changing the settings of {', '.join(result.staged)}. Run it again to finish."
        )
    if result.dataset:
        printing.say(f"Dataset {result.dataset}; {len(result.left_out)} annotated videos are missing or unusable")
        printing.table(
            [["Split", "train", "val", "test"], *([name, *sizes.values()] for name, sizes in result.splits.items())]
        )
    printing.listing(
        "Read past damage", {video: f"{clips} clips flagged" for video, clips in result.damaged_clips.items()}
    )
    printing.listing("Failed", {failure.id: f"[{failure.stage}] {failure.cause}" for failure in result.failures})
    printing.listing("Unreadable shards; extract again, then run `avfeat store compact`", result.unreadable_shards)
    printing.listing(
        "The next extract redoes", {each.video: f"{each.kind} ({each.where})" for each in result.problems or []}
    )
    if result.problems == [] and not result.unreadable_shards:
        printing.say("Verified: every entry reads whole, is finite, and matches its file where that is at hand.")
