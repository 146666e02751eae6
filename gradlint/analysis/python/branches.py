"""Running statements that branch: `if`, `match`, `try` and `with`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import expressions, joins, mutation, statements
from gradlint.analysis.python.truth import mode_flag, truth
from gradlint.analysis.trace.context import ALLOWED, DEMANDED
from gradlint.analysis.trace.events import WITH, Arm, Block, Branch
from gradlint.analysis.trace.store import Region
from gradlint.analysis.trace.values import UNKNOWN, Instance, Value

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

Path = Callable[[], bool]
# A handler of these does not expect a computation to fail.
_OTHER_TROUBLE = frozenset(
    """KeyboardInterrupt SystemExit ImportError ModuleNotFoundError StopIteration OSError IOError
    FileNotFoundError EOFError KeyError""".split()  # noqa: SIM905
)


def run_if(m: Machine, node: cst.If) -> bool:
    test = expressions.evaluate(m, node.test)
    paths = (partial(statements.run_block, m, node.body.body), partial(run_else, m, node))
    decided = truth(test)
    if decided is not None:
        m.frame.pruned += 1
        return paths[not decided]()
    return _run_arms(m, paths, Branch(m.context.block, m.site(node), test), mode_flag(test))


def run_else(m: Machine, node: cst.If | cst.For | cst.While | cst.Try | cst.TryStar) -> bool:
    if node.orelse is None:
        return True
    if isinstance(node.orelse, cst.If):
        return run_if(m, node.orelse)
    return statements.run_block(m, node.orelse.body.body)


def _run_arms(m: Machine, paths: Sequence[Path], branch: Branch, flags: int = 0) -> bool:
    """Run each path from the same state, and join those that reach their end."""
    assert branch.site is not None
    outer, jumps = m.context, m.frame.jumps
    first_jump = len(jumps)
    region = Region(m.trail)
    ends = []
    for index, path in enumerate(paths):
        arm, before = Arm(branch, index), len(jumps)
        m.context = outer.within(arm)
        if path():
            region.capture()
            ends.append(arm)
        else:
            arm.is_dead_end = len(jumps) == before
        region.rewind()
    m.resume(outer, first_jump)
    if any(region.outcomes):
        joins.merge(m, region, branch.site, flags, ends if branch.test else ())
    return bool(ends)


def run_match(m: Machine, node: cst.Match) -> bool:
    subject = expressions.evaluate(m, node.subject)

    def run_case(case: cst.MatchCase) -> bool:
        for inner in syntax.walk(case.pattern):
            if isinstance(inner, cst.MatchAs | cst.MatchStar) and inner.name is not None:
                statements.bind(m, inner.name.value, UNKNOWN)
        return statements.run_block(m, case.body.body)

    paths: list[Path] = [*(partial(run_case, case) for case in node.cases), lambda: True]
    branch = Branch(m.context.block, m.site(node), None, reads=subject)
    return _run_arms(m, paths, branch, mode_flag(subject))


def run_try(m: Machine, node: cst.Try | cst.TryStar) -> bool:
    outer = m.context

    def attempt() -> bool:
        # The body is taken to run to its end, so it is no arm.
        m.context = outer.copy()
        m.context.expects_error = outer.expects_error or (ALLOWED if _is_probe(node) else "")
        alive = statements.run_block(m, node.body.body)
        m.context = outer.within(m.context.block)
        return alive and run_else(m, node)

    def handle(handler: cst.ExceptHandler | cst.ExceptStarHandler) -> bool:
        if handler.name is not None:
            statements.assign(m, handler.name.name, UNKNOWN, handler)
        return statements.run_block(m, handler.body.body)

    paths: list[Path] = [attempt, *(partial(handle, handler) for handler in node.handlers)]
    alive = _run_arms(m, paths, Branch(outer.block, m.site(node), None))
    if node.finalbody is not None:
        # It runs after a jump as well.
        after, m.context = m.context, outer
        alive = statements.run_block(m, node.finalbody.body.body) and alive
        m.context = after
    return alive


def _is_probe(node: cst.Try | cst.TryStar) -> bool:
    """Whether a handler lets the program go on after an error, in code that is not all of it."""
    first = next(syntax.statements(node.body.body))
    call = first.value if type(first) is cst.Expr else None
    if type(call) is cst.Call and type(call.func) is cst.Name and not call.args:
        return False  # as in `try: main()`
    handlers = (h for h in node.handlers if syntax.dotted(h.type) not in _OTHER_TROUBLE)
    return any(not _ends_in_failure(handler.body) for handler in handlers)


def _ends_in_failure(suite: cst.BaseSuite) -> bool:
    last: cst.CSTNode = suite.body[-1]
    last = last.body[-1] if type(last) is cst.SimpleStatementLine else last
    if type(last) is cst.Expr and type(last.value) is cst.Call:
        return syntax.dotted(last.value.func).rpartition(".")[2] in ("fail", "exit")
    is_denial = type(last) is cst.Assert and syntax.dotted(last.test) == "False"
    return is_denial or type(last) is cst.Raise


def run_with(m: Machine, node: cst.With) -> bool:
    outer, first_jump = m.context, len(m.frame.jumps)
    m.context = outer.within(Block(WITH, outer.block, m.site(node)))
    managers: list[Value] = []
    for item in node.items:
        manager = expressions.evaluate(m, item.item)
        if m.deep and type(manager) is Instance:
            # Its `__enter__` and `__exit__` are not followed.
            managers.append(manager)
            mutation.escape(m, manager, m.site(node))
        name = syntax.callee(item.item)
        m.context = m.context.copy()
        m.library.entered(manager, m.context)
        if "raises" in name.lower() or name.endswith("suppress"):
            m.context.expects_error = DEMANDED
        if item.asname is not None:
            statements.assign(m, item.asname.name, UNKNOWN, node)
    swallows = m.context.expects_error != outer.expects_error
    alive = statements.run_block(m, node.body.body)
    for manager in managers:
        mutation.escape(m, manager, m.site(node))
    m.resume(outer, first_jump)
    return alive or swallows
