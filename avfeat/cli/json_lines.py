"""`--json` on a long command: progress and notes as JSON lines on stderr, and a summary as one line on stdout."""

import time
from typing import Any

import click

from avfeat.observer import Observer, observing

_SECONDS_BETWEEN_REPORTS = 1.0


class JsonObserver(Observer):
    def __init__(self) -> None:
        self._reported: dict[str, float] = {}  # when, by task

    def note(self, message: str) -> None:
        write("note", {"message": message}, to_stderr=True)

    def progress(self, task: str, done: float, total: float, detail: str) -> None:
        now = time.monotonic()
        if task not in self._reported or now - self._reported[task] >= _SECONDS_BETWEEN_REPORTS:
            self._reported[task] = now
            write("progress", {"task": task, "done": done, "total": total, "detail": detail}, to_stderr=True)

    def finished(self, task: str) -> None:
        self._reported.pop(task, None)
        write("finished", {"task": task}, to_stderr=True)


def is_on() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("json_lines"))


def write(event: str, fields: dict[str, Any], to_stderr: bool = False) -> None:
    """The line is ASCII, so it survives any encoding that the stream has."""
    import json

    import msgspec

    values = msgspec.to_builtins({"event": event} | fields, enc_hook=_plain)
    click.echo(json.dumps(values), err=to_stderr)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _switch_on(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta["json_lines"] = True
        context.find_root().with_resource(observing(JsonObserver()))


option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_switch_on, help="Print progress and a summary as JSON lines."
)
