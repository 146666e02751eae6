"""A module's text, cut before each top-level definition, so that each part is parsed by itself.

Of an imported file only the definitions that are used get parsed, and after an edit only the one
that changed. A wrong cut does no harm: it leaves a piece that does not parse.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import libcst as cst

from gradlint.sources import parsing
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import STRING_OR_COMMENT
from gradlint.sources.spans import Spans

# Up to the next line that starts in the first column, outside any string.
_STRETCH = re.compile(
    rf"""(?: [^"'\#\n]+ | {STRING_OR_COMMENT.pattern} | \n(?=[ \t\n\#)\]}}]) )* \n?""",
    STRING_OR_COMMENT.flags,
)
_DEFINITION = re.compile(r"(?:(?:async[ \t]+)?def|class)[ \t]+(\w+)[ \t]*[(:\[]")


class Piece:
    """Whole top-level statements. It has a `name` if it is a single definition."""

    def __init__(self, text: str, name: str = "") -> None:
        self.text = text
        self.name = name
        # What follows from this text alone, and so outlasts an edit elsewhere.
        self.memo: dict[object, Any] = {}

    @cached_property
    def tree(self) -> cst.Module | SourceError:
        try:
            return parsing.parse(self.text)
        except SourceError as error:
            return error.with_traceback(None)

    @property
    def is_broken(self) -> bool:
        return isinstance(self.tree, SourceError)

    @property
    def is_parsed(self) -> bool:
        return isinstance(vars(self).get("tree"), cst.Module)

    @property
    def body(self) -> list[cst.SimpleStatementLine | cst.BaseCompoundStatement]:
        return [] if isinstance(self.tree, SourceError) else list(self.tree.body)

    @cached_property
    def spans(self) -> Spans:
        assert isinstance(self.tree, cst.Module)
        return Spans(self.tree, self.text)

    @cached_property
    def round_trips(self) -> bool:
        return isinstance(self.tree, cst.Module) and parsing.round_trips(self.tree, self.text)


def uncut(text: str) -> Piece:
    """All of a text as one piece. Raises SourceError."""
    piece = Piece(text)
    if isinstance(piece.tree, SourceError):
        raise piece.tree
    return piece


def cut(text: str, earlier: Iterable[Piece] = ()) -> list[Piece]:
    """Those of an `earlier` version that are unchanged are used again, each at most once."""
    spare = defaultdict(list)
    for piece in earlier:
        spare[piece.text, piece.name].append(piece)
    return [spare[part].pop() if spare[part] else Piece(*part) for part in _parts(text)]


def _parts(text: str) -> Iterator[tuple[str, str]]:
    start, name, is_decorated = 0, "", False
    for stretch in _STRETCH.finditer(text):
        at = stretch.start()
        if at == len(text):
            break
        definition = _DEFINITION.match(text, at)
        is_decorator = text[at] == "@"
        if (definition or is_decorator) and not is_decorated and at > start:
            yield text[start:at], name
            start = at
        name = definition[1] if definition else ""
        is_decorated = is_decorator or (is_decorated and not definition)
    yield text[start:], name
