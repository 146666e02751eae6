"""One parsed file."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import libcst as cst

from gradlint.sources import magics
from gradlint.sources.decoding import unify_newlines
from gradlint.sources.errors import SourceError
from gradlint.sources.parsing import parse
from gradlint.sources.spans import Spans


class Position(NamedTuple):
    """Counted from 1, in code points. In a notebook, lines count from the top of the cell."""

    line: int
    column: int
    cell: int | None = None


class Cell(NamedTuple):
    """Where a notebook's code cell lies in `Source.text`."""

    number: int
    start: int
    end: int


@dataclass(eq=False, repr=False)
class Source:
    """A module, or a notebook's code cells joined into one. Lines end in a line feed."""

    path: Path
    text: str
    tree: cst.Module
    # What the user wrote: as long as `text`, but with magics and a notebook's broken cells.
    written: str
    cells: Sequence[Cell] = ()
    broken_cells: Sequence[SourceError] = ()
    memo: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def from_text(cls, text: str, path: Path) -> Source:
        """Parse Python code, or raise SourceError. An exported notebook may hold magics."""
        written = text = unify_newlines(text.removeprefix("\ufeff"))
        try:
            tree = parse(text)
        except SourceError:
            text = magics.neutralise(written, is_cell=False)
            if text == written or "\0" in written:
                raise
            tree = parse(text)
        return cls(path.absolute(), text, tree, written)

    def __repr__(self) -> str:
        return f"Source({str(self.path)!r})"

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Offsets of a node's first and last token.

        Left out are decorators, a trailing comma or semicolon, and the node's own parentheses,
        except for the pair that makes a tuple or generator.
        """
        return self._spans.inner(node)

    def outer_span(self, node: cst.CSTNode) -> tuple[int, int]:
        """The span with all of the node's own parentheses."""
        return self._spans.outer(node)

    def header_span(self, node: cst.CSTNode) -> tuple[int, int]:
        """The span, which for a compound statement stops after its colon."""
        return self._spans.header(node)

    def code(self, node: cst.CSTNode) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def position(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        column = offset - self._line_starts[line - 1] + 1
        if not self.cells:
            return Position(line, column)
        cell = self.cells[max(bisect_right(self.cells, offset, key=lambda c: c.start) - 1, 0)]
        first_line = bisect_right(self._line_starts, cell.start)
        return Position(max(line - first_line, 0) + 1, column, cell.number)

    def line_start(self, line: int, cell: int | None) -> int:
        """The offset of a line, counted as in `Position`."""
        top = next((each.start for each in self.cells if each.number == cell), 0)
        return self._line_starts[bisect_right(self._line_starts, top) + line - 2]

    def lines(self, start: int, end: int) -> list[str]:
        """The whole lines, as written, that a span touches."""
        stop = self.written.find("\n", end)
        first = self.written.rfind("\n", 0, start) + 1
        return self.written[first : stop if stop >= 0 else None].split("\n")

    def ends_cell(self, statement: cst.CSTNode) -> bool:
        """Whether this is the expression whose value a notebook cell displays."""
        if not self.cells:
            return False
        if isinstance(statement, cst.SimpleStatementLine):
            statement = statement.body[-1]
        return statement in self._cell_results

    @cached_property
    def _spans(self) -> Spans:
        return Spans(self.tree, self.text)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    @cached_property
    def _cell_results(self) -> set[cst.CSTNode]:
        last: dict[int | None, cst.CSTNode] = {}
        for top in self.tree.body:
            start, end = self.span(top)
            statement: cst.CSTNode = top
            if isinstance(top, cst.If) and not any(c.start <= start < c.end for c in self.cells):
                statement = top.body.body[-1]  # the `if` that stands in front of an indented cell
            if isinstance(statement, cst.SimpleStatementLine):
                statement = statement.body[-1]
            last[self.position(end).cell] = statement
        return {statement for statement in last.values() if isinstance(statement, cst.Expr)}
