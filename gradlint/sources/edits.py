"""Changes to a source's text."""

from typing import NamedTuple


class Edit(NamedTuple):
    """Replace `Source.text[start:end]` with `text`, in which lines end in a line feed."""

    start: int
    end: int
    text: str


class Fix(NamedTuple):
    """Edits to one file that are applied together or not at all."""

    title: str
    safe: bool
    edits: tuple[Edit, ...]
