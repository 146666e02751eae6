"""Where tensors are handed to NumPy, and whether they still require grad there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import moved, spelling, tensors
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import import_table, imported_callee
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import converters
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, META, NUMBER, Data, alternatives
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.analysis.trace.values import UNKNOWN, Seq, Value, is_constant


class Export(NamedTuple):
    """`step` converts `tensor`, which is its argument `given` or an item of that."""

    step: Data
    given: Value
    tensor: Data


def exports(facts: Facts) -> Iterator[Export]:
    for step in facts.ops(["numpy"]):
        force = step.arguments.keyword("force")
        if step.operand is not None and (force is None or is_constant(force, False)):
            yield Export(step, step.operand, step.operand)
    calls = [step for step in facts.ops(converters.NUMPY) if spelling.receiver(step) is None]
    imported = (name.partition(".")[0] for name in import_table(facts.source).values())
    if not converters.PACKAGES.isdisjoint(imported):
        calls += filter(_converts, facts.ops(["call", "scatter"]))
    for step in calls:
        is_method = step.op == "scatter" or spelling.receiver(step) is not None
        leading = step.arguments.positional[is_method:][:2]
        found = [Export(step, given, each) for given in leading for each in _tensors_in(given)]
        # The function, or the branch, may be the one that is chosen for arrays.
        if not found or step.arguments.contested:
            continue
        if not spelling.is_under_a_test_of(step, {"isinstance", "tensor"}):
            yield from found


def _converts(call: Data) -> bool:
    if not call.inputs:
        return False
    if (name := imported_callee(call.site)) and spelling.receiver(call) is None:
        return converters.converts(name)
    # A method of axes or of an estimator.
    if spelling.receiver(call) is None or call.operand is None:
        return False
    maker = made_by(first_version(call.operand), words("getitem escape"))
    package = imported_callee(maker.site).partition(".")[0] if maker.op == "call" else ""
    return spelling.method_name(call) in converters.METHODS.get(package, ())


def _tensors_in(value: Value) -> list[Data]:
    if type(value) is Seq and (value.exact or value.kind == "list"):
        found = [each for item in value.items for each in _tensors_in(item)]
        items = [item for item in value.items if item is not UNKNOWN]
        # Of a list that is converted item by item, the old items are remembered too.
        is_mixed = any(item not in found or _is_converted(item) for item in items)
        return [] if not value.exact and len(items) > 1 and is_mixed else found
    if type(value) is not Data or value.kind in (ARRAY, NUMBER, META):
        return []
    if any(map(_may_be_a_number, alternatives(made_by(value, words("escape"))))):
        return []
    is_output = value.op == "module" and value.layer is not None
    return [value] if is_output or tensors.is_tensor(value) else []


def _may_be_a_number(value: Value) -> bool:
    """Before torch 0.4, `loss.data[0]` was the way to get one."""
    item = made_by(value, words("escape")) if type(value) is Data else None
    return bool(item and item.op == "getitem" and item.operand and item.operand.op == "data")


def _is_converted(item: Value) -> bool:
    return type(item) is Data and (item.op in ("detach", "data") or moved.is_brought_back(item))


def has_a_twin_for_the_gpu(step: Data) -> bool:
    """As in `x.cpu().numpy() if flag else x.numpy()`, where the flag may be any."""
    source, node = step.site
    around = list(order.enclosing(source, node))
    choice = next((each for each in around if isinstance(each, cst.If | cst.IfExp)), None)
    others = (
        (arm for arm in (choice.body, choice.orelse) if arm not in (node, *around))
        if choice
        else ()
    )
    parts = (part for arm in others if arm is not None for part in syntax.walk(arm))
    return any(type(part) is cst.Attribute and part.attr.value == "cpu" for part in parts)
