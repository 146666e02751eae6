"""Where the code goes on to use what a variable holds at a statement."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.tables import ops
from gradlint.sources.source import Source


def roots(node: cst.CSTNode) -> list[cst.Name]:
    """Return the `x` of `x[0].grad.abs()`, or those of a list."""
    if isinstance(node, cst.List | cst.Tuple):
        return [root for element in node.elements for root in roots(element.value)]
    if type(node) is cst.Call and type(node.func) is cst.Attribute:
        is_an_op = ops.row(node.func.attr.value.removesuffix("_")) is not None
        return roots(node.func) if is_an_op else []
    if isinstance(node, cst.Attribute | cst.Subscript):
        return roots(node.value)
    return [node] if type(node) is cst.Name else []


def mentions(source: Source, node: cst.CSTNode, names: set[str]) -> list[cst.Name]:
    """Return the reads that may follow a statement, until the variable is surely bound again."""
    scope = order.scope_of(source, node)
    start, end = source.span(node)
    binders = [each for name in names for each in order.binders(source, name, scope)]
    loops = order.loops_around(source, node, but_not=binders[0] if binders else scope)
    since = source.span(loops[-1])[0] if loops else end
    rebound = {name: _rebound_at(source, node, name) for name in names}
    found = []
    for name in (each for each in syntax.variables(scope) if each.value in names):
        position, limit = source.span(name)[0], rebound[name.value]
        is_later = position >= since if limit is None else end <= position < limit
        if is_later and not start <= position < end and not _is_target(source, name):
            found.append(name)
    return found


def _is_target(source: Source, name: cst.Name) -> bool:
    statement = order.statement_of(source, name)
    return type(statement) not in (cst.Expr, cst.AugAssign) and name in syntax.targets(statement)


def _rebound_at(source: Source, node: cst.CSTNode, name: str) -> int | None:
    """Return the end of the next assignment to a variable in the same block."""
    blocks = (n for n in order.enclosing(source, node) if type(n) is cst.IndentedBlock)
    end = source.span(node)[1]
    for line in next(blocks, source.tree).body:
        if source.span(line)[0] < end:
            continue
        for part in line.body if type(line) is cst.SimpleStatementLine else ():
            targets = (each.target for each in part.targets) if type(part) is cst.Assign else ()
            if any(type(each) is cst.Name and each.value == name for each in targets):
                return source.span(part)[1]
        if any(type(each) in (cst.Break, cst.Continue) for each in syntax.statements([line])):
            break
    return None


def is_shared(source: Source, node: cst.CSTNode, name: str) -> bool:
    """Whether a variable belongs to another scope, or a function inside this one mentions it."""
    scope = order.scope_of(source, node)
    uses = (each for each in syntax.variables(scope) if each.value == name)
    inner = {order.scope_of(source, each) for each in uses} - {scope}
    is_captured = any(not order.binders(source, name, each) for each in inner)
    return is_captured or not order.binders(source, name, scope)
