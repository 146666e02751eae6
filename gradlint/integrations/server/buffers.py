"""The text of an editor's open files, and positions in it."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lsprotocol import types

from gradlint.engine.findings import Location, TextEdit

# The length of a text in the client's units: UTF-16, unless another encoding was agreed.
Measure = Callable[[str], int]

_LINE_END = re.compile(r"\r\n?|\n")
_REVISIONS = itertools.count()


@dataclass(frozen=True)
class Buffer:
    """One state of an open file."""

    uri: str
    path: Path
    text: str
    version: int
    measure: Measure
    # Unlike the client's version, it does not start again when a file is reopened.
    revision: int = field(init=False, default_factory=lambda: next(_REVISIONS))

    @cached_property
    def lines(self) -> list[str]:
        """Not `splitlines`, which also breaks at a form feed."""
        return _LINE_END.split(self.text)

    @cached_property
    def newline(self) -> str:
        found = _LINE_END.search(self.text)
        return found[0] if found else "\n"

    def range(self, at: Location | TextEdit) -> types.Range:
        return types.Range(
            self._position(at.line, at.column), self._position(at.end_line, at.end_column)
        )

    def _position(self, line: int, column: int) -> types.Position:
        index = min(line, len(self.lines)) - 1
        hidden = index == 0 and self.text.startswith("\ufeff")  # the engine does not count a BOM
        return types.Position(index, self.measure(self.lines[index][: column - 1 + hidden]))


def range_in_closed_file(at: Location, measure: Measure) -> types.Range:
    """Only the excerpt is at hand; beyond it, a character is taken for one unit."""

    def position(line: int, column: int) -> types.Position:
        known = "".join(at.excerpt[line - at.line : line - at.line + 1])[: column - 1]
        return types.Position(line - 1, measure(known) + column - 1 - len(known))

    return types.Range(position(at.line, at.column), position(at.end_line, at.end_column))


def touch(one: types.Range, other: types.Range) -> bool:
    return one.start <= other.end and other.start <= one.end
