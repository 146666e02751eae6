"""Where each node lies in the text.

libcst's own positions are slow, and measure the code it regenerates, which loses some whitespace.
Here the tree's tokens are matched against the real text, and whitespace is never trusted.
"""

import re
from contextlib import nullcontext
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState

_BETWEEN_TOKENS = re.compile(r"(?:[ \t\f\n]+|\\\n|#[^\n]*)*")
_TRIVIA = frozenset({cst.SimpleWhitespace, cst.Comment, cst.Newline})
_NOTHING = nullcontext()


class _Tokens(CodegenState):
    """Receives the tree's tokens in order, and notes which of them belong to each node."""

    def __init__(self, text: str) -> None:
        super().__init__(default_indent="", default_newline="\n")
        self.text = text
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.owned: dict[int, tuple[int, int]] = {}
        self._cursor = 0
        self._firsts: list[int] = []
        self._in_trivia = False

    def add_indent_tokens(self) -> None:
        pass

    def add_token(self, value: str) -> None:
        if self._in_trivia or not value:
            return
        start = self._cursor
        if not self.text.startswith(value, start):
            gap = _BETWEEN_TOKENS.match(self.text, start)
            start = gap.end() if gap else start
            if not self.text.startswith(value, start):  # libcst made this token up
                return
        self._cursor = start + len(value)
        self.starts.append(start)
        self.ends.append(self._cursor)

    def before_codegen(self, node: cst.CSTNode) -> None:
        if type(node) in _TRIVIA:
            self._in_trivia = True
        else:
            self._firsts.append(len(self.starts))

    def after_codegen(self, node: cst.CSTNode) -> None:
        if self._in_trivia:
            self._in_trivia = False
        else:
            self.owned[id(node)] = (self._firsts.pop(), len(self.starts))

    def record_syntactic_position(self, node: cst.CSTNode, **_: Any) -> Any:
        return _NOTHING


class Spans:
    def __init__(self, tree: cst.Module, text: str) -> None:
        tokens = _Tokens(text)
        tree._codegen(tokens)
        self._starts, self._ends, self._owned = tokens.starts, tokens.ends, tokens.owned

    def outer(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._offsets(*self._tokens(node))

    def inner(self, node: cst.CSTNode) -> tuple[int, int]:
        first, stop = self._tokens(node)
        parentheses = getattr(node, "lpar", ())
        if isinstance(node, cst.BaseExpression | cst.MatchPattern):
            kept = 1 if isinstance(node, cst.Tuple | cst.GeneratorExp | cst.MatchTuple) else 0
            dropped = max(len(parentheses) - kept, 0)
            first, stop = first + dropped, stop - dropped
        return self._offsets(first, stop)

    def header(self, node: cst.CSTNode) -> tuple[int, int]:
        """A compound statement up to its colon; any other node as a whole."""
        body = node.cases[0] if isinstance(node, cst.Match) else getattr(node, "body", None)
        if not isinstance(body, cst.BaseSuite | cst.MatchCase):
            return self.inner(node)
        return self._offsets(self._tokens(node)[0], self._owned[id(body)][0])

    def _tokens(self, node: cst.CSTNode) -> tuple[int, int]:
        first, stop = self._owned[id(node)]
        if decorators := getattr(node, "decorators", ()):
            first = self._owned[id(decorators[-1])][1]
        separator = getattr(node, "comma", None) or getattr(node, "semicolon", None)
        if isinstance(separator, cst.CSTNode) and self._owned[id(separator)][1] == stop:
            stop -= 1
        return first, stop

    def _offsets(self, first: int, stop: int) -> tuple[int, int]:
        if first < stop:
            return self._starts[first], self._ends[stop - 1]
        end = self._ends[first - 1] if first else 0
        return end, end
