"""Every use of libcst's private names, so that a release that changes them breaks one module."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import libcst as cst
from libcst import native  # type: ignore[attr-defined]
from libcst._nodes.internal import CodegenState

from gradlint.sources.light_nodes import first_init, plain_init

# Only nodes have it. `hasattr` is quicker than `isinstance`, which goes through ABCMeta.
NODE_MARKER = "_visit_and_replace_children"

# Their validation finds syntax errors that the grammar lets through.
_STILL_VALIDATED = (cst.ConcatenatedString, cst.Try, cst.ImportFrom, cst.Parameters)
_SHARED = (cst.SimpleWhitespace, cst.Newline)
# For an abstract base, `issubclass` would ask every subclass in turn.
_NODES = [each for each in vars(cst).values() if cst.CSTNode in getattr(each, "__mro__", ())]
_THAWING = ("__setattr__", "__delattr__")
_BETWEEN_TOKENS = re.compile(r"(?:[ \t\f\n]+|\\\n|#[^\n]*)*")
_TRIVIA = frozenset({cst.SimpleWhitespace, cst.Comment, cst.Newline})
_NOTHING = nullcontext()


def parse_module(text: str) -> cst.Module:
    """As `libcst.parse_module`, whose own module brings in a parser that is no longer used."""
    tree: cst.Module = native.parse_module(text)
    return tree


def quick_nodes_for_good() -> None:
    """For a process that is all ours."""
    for change in _shortcuts():
        setattr(*change)


@contextmanager
def quick_nodes() -> Iterator[None]:
    """Build nodes more cheaply, and leave libcst as it was afterwards."""
    is_quick = cst.SimpleWhitespace is not _SHARED[0]
    changes = [] if is_quick else _shortcuts()
    before = [vars(owner).get(name) for owner, name, _ in changes]
    for change in changes:
        setattr(*change)
    try:
        yield
    finally:
        for (owner, name, _), old in zip(changes, before, strict=True):
            if old is None:
                delattr(owner, name)
            else:
                setattr(owner, name, old)


@cache
def _shortcuts() -> list[tuple[object, str, object]]:
    # Half of all nodes are whitespace, and most of that is alike.
    changes: list[tuple[object, str, object]] = [
        (cst, each.__name__, lru_cache(256)(each)) for each in _SHARED
    ]
    # libcst validates each node as if it were built by hand.
    for each in _NODES:
        if each.__setattr__ is not object.__setattr__ and not inspect.isabstract(each):
            changes.append((each, "__init__", first_init))
            changes += [(each, name, getattr(object, name)) for name in _THAWING]
    return changes + [(each, "__init__", _validating) for each in _STILL_VALIDATED]


def _validating(node: cst.CSTNode, *values: Any, **named: Any) -> None:
    plain_init(type(node))(node, *values, **named)
    node._validate()


class Tokens(CodegenState):
    """Receives the tree's tokens in order, and notes which of them belong to each node."""

    def __init__(self, tree: cst.Module, text: str) -> None:
        super().__init__(default_indent="", default_newline="\n")
        self.text = text
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.owned: dict[int, tuple[int, int]] = {}
        self._cursor = 0
        self._firsts: list[int] = []
        self._in_trivia = False
        tree._codegen(self)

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
