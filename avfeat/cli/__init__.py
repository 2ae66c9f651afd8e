"""The command line. Each module parses, calls the function of the same name, and prints."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from importlib import import_module
from typing import Any

import click

from avfeat import __version__
from avfeat.cli import json_lines
from avfeat.console import printable
from avfeat.errors import AvfeatError, UsageError

COMMANDS = (
    "extract",
    "prepare",
    "train",
    "find",
    "score",
    "evaluate",
    "experiment",
    "reel",
    "review",
    "report",
    "export",
    "info",
    "store",
    "weights",
    "doctor",
    "demo",
)


def _remember_debug(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta["debug"] = True


def _skip_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # torch imports it, and it would report all that is not collected as leaks.
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _debug_option() -> click.Option:
    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=_remember_debug, help="Show tracebacks."
    )


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def invoke(self, ctx: click.Context) -> Any:
        # Full collections over torch's modules, as they load and again at exit, would add 2 s to a command.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(_skip_last_collection)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # Redirected on Windows, it cannot hold every name.
        if threading.current_thread() is threading.main_thread():
            # Leave by an exception, so that finished work is written first.
            earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            # Code that has kept some work says so in a note on the exception.
            message = " ".join(["Stopped.", *getattr(interrupt, "__notes__", [])])
            if json_lines.is_on():
                json_lines.write("error", {"message": message}, to_stderr=True)
            else:
                click.echo(f"\n{message}", err=True)
            ctx.exit(128 + signal.SIGINT)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.meta.get("debug"):
                raise
            known = isinstance(error, AvfeatError | OSError)
            message = printable(
                error if known else f"{type(error).__name__}: {error}. Run with --debug for a traceback."
            )
            failure = click.UsageError(message) if isinstance(error, UsageError) else click.ClickException(message)
            if json_lines.is_on():
                json_lines.write("error", {"message": message}, to_stderr=True)
                ctx.exit(failure.exit_code)
            raise failure from error


@click.group(
    cls=_Commands,
    params=[_debug_option()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__)
def main() -> None:
    """Audio-visual features and highlight detection for folders of videos.

    Exit status: 0 done, 1 failed, 2 usage, 3 done but some videos failed.
    """


def all_commands() -> dict[str, click.Command]:
    """Each command by the words that name it, such as "extract" or "store sync"."""
    commands: dict[str, click.Command] = {}
    for name in COMMANDS:
        command = main.commands[name]
        if isinstance(command, click.Group):
            commands |= {f"{name} {own_name}": own for own_name, own in command.commands.items()}
        else:
            commands[name] = command
    return commands


for _name in COMMANDS:
    main.add_command(import_module(f"avfeat.cli.{_name}").command, _name)
for _command in all_commands().values():
    _command.params.append(_debug_option())
