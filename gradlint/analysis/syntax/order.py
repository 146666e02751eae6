"""What surely happens within one function: which code runs, and what a variable holds."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import bound_name
from gradlint.sources.source import Source

_LOOPS = (cst.For, cst.While, cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
_SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef, cst.Module)
_MAY_SKIP_ITS_PARTS = (
    *(cst.If, cst.IfExp, cst.BooleanOperation, cst.Try, cst.TryStar, cst.Match),
    *_LOOPS,
    *_SCOPES,
)
_HOLD_STATEMENTS = frozenset(
    (cst.SimpleStatementLine, cst.SimpleStatementSuite, cst.IndentedBlock, cst.MatchCase)
).union(
    cst.BaseCompoundStatement.__subclasses__(),
    (cst.Else, cst.Finally, cst.ExceptHandler, cst.ExceptStarHandler),
)


def parents(source: Source) -> dict[cst.CSTNode, cst.CSTNode]:
    """Each node's parent. It costs a walk of the file, so ask only about a likely finding."""
    found: dict[cst.CSTNode, cst.CSTNode] | None = source.memo.get("parents")
    if found is None:
        found = source.memo["parents"] = dict.fromkeys(source.tree.body, source.tree)
        for piece in source.pieces:
            if "parents" not in piece.memo:
                nodes = (node for statement in piece.body for node in syntax.walk(statement))
                piece.memo["parents"] = {c: node for node in nodes for c in syntax.children(node)}
            found.update(piece.memo["parents"])
    return found


def enclosing(source: Source, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yield the nodes around one, innermost first."""
    above = parents(source)
    while (parent := above.get(node)) is not None:
        yield parent
        node = parent


def scope_of(source: Source, node: cst.CSTNode) -> cst.CSTNode:
    return next((n for n in enclosing(source, node) if type(n) in _SCOPES), source.tree)


def statement_of(source: Source, node: cst.CSTNode) -> cst.CSTNode:
    kinds = (cst.BaseStatement, cst.BaseSmallStatement)
    return next(each for each in enclosing(source, node) if isinstance(each, kinds))


def loops_around(source: Source, node: cst.CSTNode, but_not: cst.CSTNode) -> list[cst.CSTNode]:
    shared = {but_not, *enclosing(source, but_not)}
    return [n for n in enclosing(source, node) if type(n) in _LOOPS and n not in shared]


def surely_runs(source: Source, node: cst.CSTNode, given: cst.CSTNode) -> bool:
    """Whether `node` runs, earlier or later, in each call in which `given` runs without error."""
    if scope_of(source, node) is not scope_of(source, given):
        return False
    around, part = {given, *enclosing(source, given)}, node
    for whole in enclosing(source, node):
        if part in around or (whole in around and type(whole) in _SCOPES):
            break
        always = (getattr(whole, name, None) for name in ("test", "iter", "left", "subject"))
        if type(whole) in _MAY_SKIP_ITS_PARTS and part not in always:
            return False
        part = whole
    start, end = source.span(given)[0], source.span(node)[0]
    jumps = _survey(source, scope_of(source, given)).jumps if start < end else ()
    return not any(start < source.span(jump)[1] <= end for jump in jumps)


def binders(source: Source, name: str, scope: cst.CSTNode) -> list[cst.CSTNode]:
    """Return the nodes that bind or unbind a scope's variable, on any path."""
    return _survey(source, scope).binders.get(name, [])


def binding(source: Source, name: str, at: cst.CSTNode) -> cst.CSTNode | None:
    """Return the parameter or statement from which a local variable surely has its value here."""
    scope = scope_of(source, at)
    found, start = binders(source, name, scope), source.span(at)[0]
    if any(type(node) in (cst.Global, cst.Nonlocal, cst.CompFor) for node in found):
        return None

    def end_of(binder: cst.CSTNode) -> int:
        return source.header_span(binder)[1]

    last = max((node for node in found if end_of(node) <= start), key=end_of, default=None)
    if last is None or type(last) in (cst.Del, cst.ExceptHandler):
        return None
    if type(last) in (cst.For, cst.With):
        has_run = last in enclosing(source, at)
    else:
        has_run = type(last) is cst.Param or surely_runs(source, last, at)
    # A later statement of a loop comes before its next turn.
    loops = loops_around(source, at, but_not=last)
    turn_start, turn_end = source.span(loops[-1]) if loops else (0, 0)
    again = any(turn_start <= end_of(node) <= turn_end for node in found if node is not last)
    return last if has_run and not again else None


def assigned_value(binder: cst.CSTNode | None) -> cst.BaseExpression | None:
    """Return what a statement gives, whole, to each of its targets."""
    if type(binder) is cst.AnnAssign:
        return binder.value
    if type(binder) is not cst.Assign:
        return None
    unpacks = any(type(each.target) in (cst.Tuple, cst.List) for each in binder.targets)
    return None if unpacks else binder.value


def names_one_function(source: Source, callee: cst.CSTNode, depth: int = 4) -> bool:
    """Whether a callee is the same in each call: an import, a class, or an alias or partial."""
    if type(callee) is cst.Call and syntax.dotted(callee.func).endswith("partial") and callee.args:
        callee = callee.args[0].value
    name = syntax.dotted(callee).partition(".")[0]
    if not name or not depth:
        return False
    scopes = (node for node in enclosing(source, callee) if type(node) in _SCOPES)
    found = next(filter(None, (binders(source, name, scope) for scope in scopes)), [])
    if all(type(node) in (cst.Import, cst.ImportFrom, cst.ClassDef) for node in found):
        return True
    value = assigned_value(found[0]) if len(found) == 1 else None
    return value is not None and names_one_function(source, value, depth - 1)


class _Survey:
    """The bindings and early exits of one scope."""

    def __init__(self, scope: cst.CSTNode) -> None:
        self.binders: dict[str, list[cst.CSTNode]] = {}
        self.jumps: list[cst.CSTNode] = []
        pending = [(child, True) for child in syntax.children(scope)]
        for node, is_own in pending:
            reaches_out = cst.Global if type(scope) is cst.Module else cst.Nonlocal
            if is_own or type(node) is reaches_out:
                for name in _names_bound_by(node):
                    self.binders.setdefault(name, []).append(node)
            if is_own and type(node) in (cst.Return, cst.Break, cst.Continue):
                self.jumps.append(node)
            stays_own = is_own and type(node) not in _SCOPES
            # Of an inner scope only the statements matter.
            if stays_own or type(node) in _HOLD_STATEMENTS:
                pending += [(child, stays_own) for child in syntax.children(node)]


def _survey(source: Source, scope: cst.CSTNode) -> _Survey:
    found: _Survey | None = source.memo.get((scope, "survey"))
    if found is None:
        found = source.memo[scope, "survey"] = _Survey(scope)
    return found


def _names_bound_by(node: cst.CSTNode) -> list[str]:
    if isinstance(node, cst.Param | cst.FunctionDef | cst.ClassDef | cst.MatchAs | cst.MatchStar):
        return [node.name.value] if node.name else []
    if isinstance(node, cst.Global | cst.Nonlocal):
        return [item.name.value for item in node.names]
    if isinstance(node, cst.Import | cst.ImportFrom):
        return [] if isinstance(node.names, cst.ImportStar) else list(map(bound_name, node.names))
    if type(node) is cst.ExceptHandler:
        return [syntax.dotted(node.name.name)] if node.name else []
    targets = syntax.targets(node)
    if isinstance(node, cst.NamedExpr | cst.CompFor | cst.Del):
        targets = syntax.unpacked([node.target])
    return [target.value for target in targets if type(target) is cst.Name]
