"""How the source spells a step: its operands, its callee, and the tests that govern it."""

from __future__ import annotations

from collections.abc import Iterator, Set

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.values import Value

DEVICE_WORDS = words("cuda gpu gpus cpu device")
_JUMPS = (cst.Return, cst.Raise, cst.Continue, cst.Break)


def receiver(step: Data) -> cst.BaseExpression | None:
    """Return the `x` of `x.clamp(0)`, and nothing for `torch.clamp(x, 0)`."""
    node = step.site.node
    if type(node) is not cst.Call or type(node.func) is not cst.Attribute:
        return None
    is_spelt_out = step.arguments.direct and not any(each.star for each in node.args)
    is_method = is_spelt_out and len(step.arguments.values()) > len(node.args)
    return node.func.value if is_method else None


def operand(step: Data, value: Value) -> cst.BaseExpression | None:
    """Return the expression that gives a step one of its arguments."""
    node = step.site.node
    given: list[cst.BaseExpression | None] = []
    if type(node) is cst.BinaryOperation:
        given = [node.left, node.right]
    elif type(node) is cst.Comparison and len(node.comparisons) == 1:
        given = [node.left, node.comparisons[0].comparator]
    elif type(node) is cst.Assign and type(target := node.targets[0].target) is cst.Subscript:
        given = [target.value, None, node.value] if len(node.targets) == 1 else []
    elif type(node) is cst.Call and step.arguments.direct and not any(a.star for a in node.args):
        given = [each.value for each in node.args if each.keyword is None]
        given += [each.value for each in node.args if each.keyword is not None]
        given = [own, *given] if (own := receiver(step)) else given
    values = step.arguments.values()
    return given[values.index(value)] if len(given) == len(values) and value in values else None


def is_call_of(step: Data, builtin: str) -> bool:
    return syntax.callee(step.site.node) == builtin


def method_name(step: Data) -> str:
    return syntax.method_name(step.site.node)


def is_under_a_test_of(step: Data, subjects: Set[str]) -> bool:
    """Whether a test with one of these words decides if a step, or a call on its way, runs."""
    tests = (test for site in (step.site, *step.context.calls) for test in _governing(site))
    names = (node for test in tests for node in syntax.walk(test) if type(node) is cst.Name)
    return any(words_in(name.value) & subjects for name in names)


def _governing(site: Site) -> Iterator[cst.CSTNode]:
    """Yield the tests around a place, and the assertions and early exits before it."""
    source, part = site
    for whole in order.enclosing(source, part):
        if type(whole) is cst.FunctionDef:
            return
        if isinstance(whole, cst.If | cst.IfExp):
            yield whole.test
        elif type(whole) is cst.IndentedBlock:
            for earlier in whole.body:
                if earlier is part:
                    break
                yield from _exit_test(earlier)
        part = whole


def _exit_test(statement: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if type(statement) is cst.SimpleStatementLine:
        yield from (each.test for each in statement.body if type(each) is cst.Assert)
    elif type(statement) is cst.If:
        may_exit = any(type(each) in _JUMPS for each in syntax.statements([statement]))
        yield from [statement.test] * may_exit
