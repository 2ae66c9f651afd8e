"""The command-line reference, from click: `python -m avfeat.cli.reference > docs/cli.md`."""

import click

from avfeat.cli import all_commands, main


def reference() -> str:
    root = click.Context(main, info_name="avfeat", terminal_width=110, **main.context_settings)
    pages = [root, *(click.Context(command, root, name) for name, command in all_commands().items())]
    sections = [f"## {page.command_path}\n\n```text\n{page.get_help()}\n```\n" for page in pages]
    return "\n".join(["# Command line\n\nMade by `python -m avfeat.cli.reference > docs/cli.md`.\n", *sections])


if __name__ == "__main__":
    print(reference(), end="")
