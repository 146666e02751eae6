"""Changes to a source's text."""

from pathlib import Path
from typing import NamedTuple

# Stands for a magic, so no edit may write it. It looks like `!`, and its value is unknown.
UNKNOWN_NAME = "\u01c3"


class Edit(NamedTuple):
    """Replace `Source.text[start:end]` with `text`, in which lines end in a line feed."""

    start: int
    end: int
    text: str


class Obstacle(NamedTuple):
    """A place in another file that a fix may break."""

    path: Path
    line: int = 1
    column: int = 1
    cell: int | None = None


class Fix(NamedTuple):
    """Edits to one file that are applied together or not at all."""

    title: str
    safe: bool
    edits: tuple[Edit, ...]
    obstacle: Obstacle | None = None
