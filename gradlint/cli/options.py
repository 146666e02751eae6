"""The options that `check` and `watch` share."""

import re
from collections.abc import Callable
from pathlib import Path

import click

_Function = Callable[..., None]
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

config_option = click.option("--config", type=FILE, help="Take the settings from this TOML file.")
isolated_option = click.option("--isolated", is_flag=True, help="Ignore all settings files.")
output_format_option = click.option(
    "--output-format",
    type=click.Choice(("concise", "full", "json", "sarif", "github")),
    help="Default: full on a terminal, concise in a pipe.",
)


def _split(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    if not values and option.name in ("select", "exclude"):
        return None  # not given, which differs from given empty
    separator = "," if "exclude" in str(option.name) else r"[,\s]"
    return [item.strip() for value in values for item in re.split(separator, value) if item.strip()]


def list_option(name: str, metavar: str, help: str) -> Callable[[_Function], _Function]:
    return click.option(name, metavar=metavar, multiple=True, callback=_split, help=help)
