"""Where each node lies in the text.

libcst's own positions are slow, and measure the code it regenerates, which loses some whitespace.
Here the tree's tokens are matched against the real text, and whitespace is never trusted.
"""

import libcst as cst

from gradlint.sources.libcst_internals import Tokens


class Spans:
    def __init__(self, tree: cst.Module, text: str) -> None:
        tokens = Tokens(tree, text)
        self._starts, self._ends, self._owned = tokens.starts, tokens.ends, tokens.owned

    def __contains__(self, node: cst.CSTNode) -> bool:
        return id(node) in self._owned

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
