"""Options that several commands share. Defaults live in the Python functions."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed."""
    return {name: value for name, value in options.items() if value not in (None, (), {})}


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(key and value for key, _, value in pairs):
        raise click.BadParameter(f"write {parameter.metavar}")
    return {key.strip(): value for key, _, value in pairs}


def output(metavar: str, help: str) -> Decorator:
    return click.option("-o", "--output", required=True, metavar=metavar, help=help)


def features(help: str) -> Decorator:
    return click.option("--features", metavar="A,B", help=help)


def settings(help: str) -> Decorator:
    return click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_pairs, help=help)


weights = click.option(
    "--weights", multiple=True, metavar="NAME=PATH", callback=_pairs, help="A checkpoint file for a feature."
)
device = click.option("--device", metavar="auto|cpu|cuda[:N]|mps", help="Where networks run.  [default: auto]")
pipeline = click.option(
    "--pipeline", metavar="NAME|FILE", help="default, tvsum, youtube, qvhighlights, or a .toml file."
)
model_card = click.option("--model", metavar="CARD", help="With --run: your own detector's card, if it needs one.")
split = click.option("--split", metavar="NAME", help="given, native, or fold0 to fold4.")
subset = click.option("--subset", type=click.Choice(["train", "val", "test"]), help="Only this part of the split.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def extraction(command: Any) -> Any:
    for option in reversed(
        [
            pipeline,
            features(
                "clip, slowfast, resnet3d34, resnet3d18, panns, whisper, shots, words, sounds, quality, volume, "
                "hf:OWNER/NAME, clip:MODEL/TAG, or a card's .toml file."
            ),
            weights,
            device,
            click.option("--decoder", type=click.Choice(["av", "decord", "nvdec"]), help="[default: av]"),
            click.option(
                "--precision", type=click.Choice(["auto", "fp32"]), help="fp32 gives exact features.  [default: auto]"
            ),
            click.option("--shard", metavar="I/N", help="Take only part I (from 0) of N, for job arrays."),
            click.option("--ray", metavar="ADDRESS|local", help="Run on a Ray cluster."),
            click.option("--retry-failed", is_flag=True, help="Try again the videos that failed before."),
            click.option("--overwrite", is_flag=True, help="Redo these videos, and nothing else."),
            click.option(
                "--drop-conflicting", is_flag=True, help="Delete stored features that were made with other settings."
            ),
        ]
    ):
        command = option(command)
    return command


def _single(name: str, **settings: Any) -> Any:
    """An option that is refused if repeated. Since --prompt may be, keeping only the last would mislead."""

    def only(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(values) > 1:
            raise click.UsageError(
                f"{name} was given {len(values)} times, and takes one value. Search for each in turn."
            )
        return values[0] if values else None

    return click.option(name, multiple=True, callback=only, **settings)


def query(command: Any) -> Any:
    """What to look for, in `find`, `score` and `reel`."""
    for option in reversed(
        [
            click.option("--prompt", multiple=True, metavar="TEXT", help="Something seen; repeat it for several."),
            click.option("--prompts", metavar="FILE", help="A file with one prompt per line."),
            click.option("--not", "avoid", multiple=True, metavar="TEXT", help="Something seen to leave out."),
            _single("--said", metavar="TEXT", help="Words that someone says."),
            _single("--sound", metavar="NAME", help="Something heard, such as applause."),
            _single("--like", metavar="IMAGE|VIDEO@TIME", help="A picture or a moment to look like."),
            click.option("--labels", metavar="FILE", help="Spans marked right or wrong (score 0), to learn from."),
            click.option("--run", metavar="RUN", help="Score with a trained run."),
            model_card,
            click.option(
                "--min-score",
                type=float,
                metavar="P",
                help="The weakest moment to take.  [default: 0.5; for a prompt, it follows the footage]",
            ),
        ]
    ):
        command = option(command)
    return command
