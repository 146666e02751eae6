"""Evaluating operators: folded on constants, and left to the library for data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import libcst as cst

from gradlint.analysis.python import containers, expressions, joins
from gradlint.analysis.python.truth import truth
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.conditions import Comparison
from gradlint.analysis.trace.data import (
    META,
    MODE,
    NUMBER,
    Data,
    alternatives,
    current,
    usual_value,
)
from gradlint.analysis.trace.events import Arm, Branch
from gradlint.analysis.trace.graph import is_certain_tensor
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import (
    FALSE,
    TRUE,
    UNKNOWN,
    Const,
    Map,
    Seq,
    Value,
    as_int,
    as_number,
    as_text,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_BINARY = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "FloorDivide": "floor_divide",
    "Modulo": "remainder",
    "Power": "pow",
    "MatrixMultiply": "matmul",
    "BitAnd": "bitwise_and",
    "BitOr": "bitwise_or",
    "BitXor": "bitwise_xor",
    "LeftShift": "bitwise_left_shift",
    "RightShift": "bitwise_right_shift",
}
OPERATIONS: dict[type, str] = {
    getattr(cst, name + suffix): op for name, op in _BINARY.items() for suffix in ("", "Assign")
}
_COMPARISONS: dict[type, str] = {
    cst.Equal: "eq",
    cst.NotEqual: "ne",
    cst.LessThan: "lt",
    cst.LessThanEqual: "le",
    cst.GreaterThan: "gt",
    cst.GreaterThanEqual: "ge",
}
_IDENTITIES: dict[type, str] = {cst.Is: "eq", cst.IsNot: "ne"}
_FOLDS: dict[str, Callable[[Any, Any], object]] = {
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
} | {name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", *_COMPARISONS.values())}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ENDS_OF_A_DRAW = (0.0, math.nextafter(1.0, 0.0))
_MAX_INTEGER = 1 << 64
_MAX_EXPONENT = 400


def evaluate_binary(m: Machine, node: cst.BinaryOperation) -> Value:
    left = expressions.evaluate(m, node.left)
    right = expressions.evaluate(m, node.right)
    return binary(m, OPERATIONS[type(node.operator)], left, right, m.site(node))


def binary(m: Machine, op: str, left: Value, right: Value, site: Site) -> Value:
    if type(left) is Const and type(right) is Const:
        return _fold(op, left, right, site) or UNKNOWN
    left, right = current(left), current(right)
    if type(left) is Seq or type(right) is Seq:
        return containers.combine(m, op, left, right, site)
    if type(left) is not Data and type(right) is not Data:
        return UNKNOWN
    if as_text(left) is not None or as_text(right) is not None:
        return UNKNOWN
    if _is_number(left) and _is_number(right):
        return _arithmetic(m, op, left, right, site)
    result = m.library.operate(op, Arguments(site, [left, right]))
    first, second = usual_value(left), usual_value(right)
    if first and second and type(result) is Data:
        result.hint = _fold(op, first, second, site)
    return result


def _is_number(value: Value) -> bool:
    return as_number(value) is not None or (type(value) is Data and value.kind == NUMBER)


def _arithmetic(m: Machine, op: str, left: Value, right: Value, site: Site) -> Value:
    operands = (left, right)
    whole = op not in ("div", "pow") and all(
        as_int(v) is not None or (type(v) is Data and v.dtype == "int64") for v in operands
    )
    if not any(type(v) is Data and (v.flags or v.hint or v.inputs) for v in operands):
        return m.integer if whole else m.number
    result = m.derive(op, site, left, right, kind=NUMBER)
    result.dtype = "int64" if whole else None
    first, second = usual_value(left), usual_value(right)
    if first and second:
        result.hint = _fold(op, first, second, site)
    return result


def _fold(op: str, left: Const, right: Const, site: Site) -> Const | None:
    fold, first, second = _FOLDS.get(op), as_number(left), as_number(right)
    if fold is None or first is None or second is None:
        return None
    if op == "pow" and abs(second) > _MAX_EXPONENT:
        return None
    try:
        result = fold(first, second)
    except ArithmeticError:
        return None
    if type(result) is float:
        return Const(result, site, (left, right) if op in ("add", "sub") else ())
    return Const(result) if isinstance(result, int) and abs(result) < _MAX_INTEGER else None


def evaluate_unary(m: Machine, node: cst.UnaryOperation) -> Value:
    value = expressions.evaluate(m, node.expression)
    kind = type(node.operator)
    if kind is cst.Not:
        return negate(m, value, m.site(node))
    if kind is cst.Plus:
        return value
    if kind is cst.BitInvert:
        return m.library.operate("bitwise_not", Arguments(m.site(node), [value]))
    site = m.site(node)
    if type(value) is Const and (number := as_number(value)) is not None:
        return Const(-number, site, value.parts)
    if _is_number(value):
        return _arithmetic(m, "mul", Const(-1), value, site)
    return m.library.operate("neg", Arguments(site, [value])) if type(value) is Data else UNKNOWN


def negate(m: Machine, value: Value, site: Site) -> Value:
    decided = truth(value)
    if decided is not None:
        return FALSE if decided else TRUE
    return _test(m, "not", site, value)


def _test(m: Machine, op: str, site: Site, *values: Value) -> Value:
    """Return an undecided Python bool."""
    if not any(type(value) is Data for value in values):
        return UNKNOWN
    result = m.derive(op, site, *values, kind=NUMBER)
    result.dtype = "bool"
    result.flags &= MODE
    return result


def evaluate_boolean(m: Machine, node: cst.BooleanOperation) -> Value:
    is_and = type(node.operator) is cst.And
    left = expressions.evaluate(m, node.left)
    decided = truth(left)
    if decided is not None:
        m.frame.pruned += 1
        return expressions.evaluate(m, node.right) if decided == is_and else left
    outer = m.context
    branch = Branch(outer.block, m.site(node), left)
    # The right side is evaluated where the left one does not settle the matter.
    settled, unsettled = Arm(branch, is_and), Arm(branch, not is_and)
    m.context = outer.within(unsettled)
    right = expressions.evaluate(m, node.right)
    m.context = outer
    if type(right) is Const and right.value is (not is_and):
        return right
    result = joins.choice(m, [left, right], m.site(node))
    result.op = "and" if is_and else "or"
    result.cases = ((settled.condition, left), (unsettled.condition, right))
    return result


def evaluate_comparison(m: Machine, node: cst.Comparison) -> Value:
    left = expressions.evaluate(m, node.left)
    results = []
    site = m.site(node)
    for target in node.comparisons:
        right = expressions.evaluate(m, target.comparator)
        results.append(_compare(m, type(target.operator), current(left), current(right), site))
        left = right
    if len(results) == 1:
        return results[0]
    truths = {truth(result) for result in results}
    return FALSE if False in truths else UNKNOWN if None in truths else TRUE


def _compare(m: Machine, kind: type, left: Value, right: Value, site: Site) -> Value:
    op = _COMPARISONS.get(kind)
    if kind in (cst.In, cst.NotIn):
        decided = _contains(m, right, left)
    elif op in (None, "eq", "ne"):
        decided = _same(m, left, right)
    else:
        folded = type(left) is Const and type(right) is Const and _fold(op or "", left, right, site)
        decided = bool(folded.value) if folded else _by_bounds(m, op or "", left, right)
    if decided is not None:
        return FALSE if decided == (kind in (cst.NotIn, cst.IsNot, cst.NotEqual)) else TRUE
    text = as_text(left) or as_text(right)
    is_data = any(type(v) is Data and v.kind not in (NUMBER, META) for v in (left, right))
    if op is not None and text is None and is_data:
        result = m.library.operate(op, Arguments(site, [left, right]))
    else:
        result = _test(m, "test", site, left, right)
    if text is not None and m.library.names_a_switch(text):
        result = result if type(result) is Data else m.switch(site)
        result.flags |= MODE
    how = op or _IDENTITIES.get(kind)
    if type(result) is Data and how is not None:
        result.detail = Comparison(how, left, right)
    return result


def _by_bounds(m: Machine, op: str, left: Value, right: Value) -> bool | None:
    """Decide a test such as `random() < 1.0`, which every draw answers alike."""
    for draw, limit, fold in ((left, right, _FOLDS[op]), (right, left, _FOLDS[_MIRRORED[op]])):
        number = as_number(limit)
        if number is not None and m.library.is_unit_draw(draw):
            answers = {bool(fold(end, number)) for end in _ENDS_OF_A_DRAW}
            return answers.pop() if len(answers) == 1 else None
    return None


def _same(m: Machine, left: Value, right: Value) -> bool | None:
    if type(left) is Const and type(right) is Const:
        return left.value == right.value
    if is_none(left):
        left, right = right, left
    if is_none(right):
        return False if all(map(_is_surely_something, alternatives(left))) else None
    if type(left) is Name:
        return left is right or m.library.are_equal(left, right)
    return None


def _is_surely_something(value: Value) -> bool:
    if type(value) is Data:
        return is_certain_tensor(value)
    return type(value) is not Value and not is_none(value)


def _contains(m: Machine, container: Value, item: Value) -> bool | None:
    if type(container) is Map and type(item) is Const:
        return item.value in container.entries or (False if container.exact else None)
    if type(container) is Seq and container.exact:
        answers = {_same(m, item, each) for each in container.items}
        return True in answers or (None if None in answers else False)
    return None
