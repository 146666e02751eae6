"""Questions about the syntax tree alone.

Nodes are told apart with `type(node) is`, since `isinstance` on them goes through ABCMeta.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import libcst as cst

from gradlint.sources.libcst_internals import NODE_MARKER

_TRIVIA = ("whitespace", "leading_lines", "lines_after", "footer", "header", "lpar", "rpar")
_PUNCTUATION = frozenset(
    ("comma", "semicolon", "dot", "equal", "colon", "lbracket", "rbracket", "lbrace", "rbrace")
)
_fields: dict[type, tuple[str, ...]] = {}


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Return a node's children, without whitespace and punctuation."""
    fields = _fields.get(type(node))
    if fields is None:
        fields = _fields[type(node)] = tuple(
            field.name
            for field in dataclasses.fields(node)
            if field.name not in _PUNCTUATION and not any(word in field.name for word in _TRIVIA)
        )
    found: list[cst.CSTNode] = []
    for name in fields:
        child = getattr(node, name)
        if type(child) is tuple or type(child) is list:
            found += child
        elif hasattr(child, NODE_MARKER):
            found.append(child)
    return found


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if type(node) is not cst.Name:
            pending += children(node)[::-1]


def variables(node: cst.CSTNode) -> list[cst.Name]:
    """Return the names in a node that are variables, not attributes or keywords."""
    labels: set[cst.CSTNode | None] = set()
    found = []
    for inner in walk(node):
        if type(inner) is cst.Attribute:
            labels.add(inner.attr)
        elif type(inner) is cst.Arg:
            labels.add(inner.keyword)
        elif type(inner) is cst.Name and inner not in labels:
            found.append(inner)
    return found


def statements(body: Sequence[cst.CSTNode]) -> Iterator[cst.CSTNode]:
    """Yield the statements of a block and its branches, but not of nested definitions."""
    for node in body:
        if type(node) is cst.SimpleStatementLine:
            yield from node.body
            continue
        yield node
        for block in _blocks(node):
            yield from statements(block.body)


def _blocks(node: cst.CSTNode) -> Iterator[cst.BaseSuite]:
    branch: cst.CSTNode | None = node
    while type(branch) is cst.If:
        yield branch.body
        branch = branch.orelse
    if type(branch) is cst.Else or type(branch) is cst.With:
        yield branch.body
    elif type(node) is cst.For or type(node) is cst.While:
        yield from (part.body for part in (node, node.orelse) if part)
    elif type(node) is cst.Try or type(node) is cst.TryStar:
        yield node.body
        yield from (handler.body for handler in node.handlers)
        yield from (part.body for part in (node.orelse, node.finalbody) if part)
    elif type(node) is cst.Match:
        yield from (case.body for case in node.cases)


def targets(statement: cst.CSTNode) -> Iterator[cst.BaseExpression]:
    """Yield the names, attributes and subscripts that a statement assigns to."""
    pending: list[cst.BaseExpression] = []
    if type(statement) is cst.Assign:
        pending = [target.target for target in statement.targets]
    elif type(statement) is cst.AugAssign or type(statement) is cst.For:
        pending = [statement.target]
    elif type(statement) is cst.AnnAssign:
        pending = [statement.target] if statement.value else []
    elif type(statement) is cst.With:
        pending = [item.asname.name for item in statement.items if item.asname]
    return unpacked(pending)


def unpacked(pending: list[cst.BaseExpression]) -> Iterator[cst.BaseExpression]:
    while pending:
        target = pending.pop()
        if type(target) is cst.Tuple or type(target) is cst.List:
            pending.extend(element.value for element in target.elements)
        else:
            yield target


def dotted(node: cst.CSTNode | None) -> str:
    """Return `a.b.c` for a chain of attributes on a name, else an empty string."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def callee(node: cst.CSTNode | None) -> str:
    """Return `a.b` for `a.b(...)`, else an empty string."""
    return dotted(node.func) if type(node) is cst.Call else ""


def method_name(node: cst.CSTNode) -> str:
    """Return `b` for `<anything>.b(...)`, else an empty string."""
    func = node.func if type(node) is cst.Call else None
    return func.attr.value if type(func) is cst.Attribute else ""


def decorator_name(decorator: cst.Decorator) -> str:
    node = decorator.decorator
    return dotted(node.func if type(node) is cst.Call else node)


def positional_parameters(node: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    return [*node.params.posonly_params, *node.params.params]


def function_name(node: cst.FunctionDef | cst.Lambda) -> str:
    return node.name.value if type(node) is cst.FunctionDef else "<lambda>"
