"""One parsed file."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import libcst as cst

from gradlint.sources.decoding import unify_newlines
from gradlint.sources.errors import SourceError
from gradlint.sources.pieces import Piece, cut, uncut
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
    pieces: Sequence[Piece]
    # What the user wrote: as long as `text`, but with magics and a notebook's broken cells.
    written: str
    cells: Sequence[Cell] = ()
    broken_cells: Sequence[SourceError] = ()
    memo: dict[object, Any] = field(default_factory=dict)
    _last_home: int = 0

    @classmethod
    def from_text(cls, text: str, path: Path) -> Source:
        """Parse Python code, or raise SourceError."""
        return cls.on_demand(text, path).whole()

    @classmethod
    def on_demand(cls, text: str, path: Path, earlier: Source | None = None) -> Source:
        """As `from_text`, but a definition is parsed when it is used, and may then prove broken."""
        text = unify_newlines(text.removeprefix("\ufeff"))
        pieces = cut(text, earlier.pieces if earlier else ())
        if any(piece.is_broken for piece in pieces if not piece.name):
            return cls._uncut(text, path)
        return cls(path.absolute(), text, pieces, text)

    @classmethod
    def _uncut(cls, written: str, path: Path) -> Source:
        """An exported notebook may hold magics."""
        try:
            piece = uncut(written)
        except SourceError:
            from gradlint.sources import magics  # its patterns are slow to compile

            text = magics.neutralise(written, is_cell=False)
            if text == written or "\0" in written:
                raise
            piece = uncut(text)
        return cls(path.absolute(), piece.text, [piece], written)

    def whole(self) -> Source:
        """The file with no broken definition. Raises SourceError."""
        is_broken = any(piece.is_broken for piece in self.pieces)
        return self._uncut(self.written, self.path) if is_broken else self

    @cached_property
    def tree(self) -> cst.Module:
        """It has every definition parsed, so for an imported file prefer `globals_of`."""
        return cst.Module([statement for piece in self.pieces for statement in piece.body])

    @property
    def indent(self) -> str:
        """The file's own step of indentation."""
        usual = self.tree.default_indent
        trees = (piece.tree for piece in self.pieces if isinstance(piece.tree, cst.Module))
        return next((t.default_indent for t in trees if t.default_indent != usual), usual)

    @property
    def round_trips(self) -> bool:
        """Whether the tree holds all of the text. What is lost may be just a piece's end."""
        return all(piece.round_trips for piece in self.pieces) or uncut(self.text).round_trips

    def __repr__(self) -> str:
        return f"Source({str(self.path)!r})"

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Offsets of a node's first and last token.

        Left out are decorators, a trailing comma or semicolon, and the node's own parentheses,
        except for the pair that makes a tuple or generator.
        """
        return self._measure(Spans.inner, node)

    def outer_span(self, node: cst.CSTNode) -> tuple[int, int]:
        """The span with all of the node's own parentheses."""
        return self._measure(Spans.outer, node)

    def header_span(self, node: cst.CSTNode) -> tuple[int, int]:
        """The span, which for a compound statement stops after its colon."""
        return self._measure(Spans.header, node)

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

    def statements_near(self, offset: int) -> Sequence[cst.BaseStatement]:
        """Some top-level statements, among them any that holds the offset."""
        return self.pieces[bisect_right(self._piece_starts, offset) - 1].body

    def _measure(
        self, measure: Callable[[Spans, cst.CSTNode], tuple[int, int]], node: cst.CSTNode
    ) -> tuple[int, int]:
        if type(node) is cst.Module:
            if not node.body:
                return 0, 0
            first, last = (getattr(node.body[0], "decorators", None) or node.body)[0], node.body[-1]
            return self.outer_span(first)[0], self.outer_span(last)[1]
        index = self._piece_of(node)
        start, end = measure(self.pieces[index].spans, node)
        return start + self._piece_starts[index], end + self._piece_starts[index]

    def _piece_of(self, node: cst.CSTNode) -> int:
        """Pieces are measured until one has the node, which is often where the last one was."""
        for index in chain([self._last_home], range(len(self.pieces))):
            if self.pieces[index].is_parsed and node in self.pieces[index].spans:
                self._last_home = index
                return index
        raise KeyError(node)

    @cached_property
    def _piece_starts(self) -> list[int]:
        return list(accumulate((len(piece.text) for piece in self.pieces[:-1]), initial=0))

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
