"""Choosing the command. Each is imported only when used, to keep start-up short."""

import importlib
import os
import sys
from typing import Any

import click

from gradlint import __version__
from gradlint.cli import COMMANDS, INTERRUPTED, OWN_OPTIONS


def _checks_a_folder(args: list[str]) -> bool:
    """`gradlint watch`, with no script after it, checks a folder of that name."""
    if args[0] != "watch" or not os.path.exists("watch"):
        return False
    from gradlint.cli.watch import names_a_script

    return not names_a_script(args[1:])


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"gradlint.cli.{cmd_name}"), cmd_name
        )
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*COMMANDS, *OWN_OPTIONS) or _checks_a_folder(args):
            args = ["check", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means "findings"
            sys.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    subcommand_metavar="[COMMAND] [ARGS]...",
)
@click.version_option(__version__, "-V", "--version", message="gradlint %(version)s")
def gradlint() -> None:
    """Find gradient-checking, dtype and eval-mode mistakes in PyTorch code.

    Without a command, `check` runs: `gradlint src/` checks that folder, and `gradlint` the
    current one. `gradlint check --help` lists the options.
    """
