"""Comparisons of a `torch.device` with a string."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import spelling, tensors
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import full_name, imported_callee
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Seq, Value, as_text

_DEVICE_NAME = re.compile(r"(cpu|cuda|mps|xpu|npu|xla|meta|hpu|mlu)(:\d+)?")


class DeviceTest(NamedTuple):
    """`spelt` is the device's expression, and `names` are the strings on the other side."""

    step: Data
    device: Data
    spelt: cst.BaseExpression
    names: list[str]


def with_strings(facts: Facts) -> Iterator[DeviceTest]:
    for step in facts.ops(["test"]):
        test = _read(step)
        if test is None or not _is_a_device(test.device) or _may_be_a_string(facts, test):
            continue
        others = filter(None, map(_read, facts.runs_of(step)))
        if all(_is_a_device(other.device) for other in others):
            yield test


def _read(step: Data) -> DeviceTest | None:
    node, (left, right) = step.site.node, step.arguments.positional
    device, other = (left, right) if type(left) is Data else (right, left)
    items = other.items if type(other) is Seq and other.exact and other is right else (other,)
    names = [as_text(item) or "" for item in items]
    if not names or not all(map(_DEVICE_NAME.fullmatch, names)):
        return None
    if type(device) is not Data or type(node) is not cst.Comparison:
        return None
    sides = [node.left, *(each.comparator for each in node.comparisons)]
    return DeviceTest(step, device, sides[-2] if device is left else sides[-1], names)


def _is_a_device(value: Value) -> bool:
    return all(type(each) is Data and _is_one_device(each) for each in alternatives(value))


def _is_one_device(value: Data) -> bool:
    source, node = value.site
    if type(node) is cst.Param:
        declared = syntax.dotted(node.annotation.annotation) if node.annotation else ""
        return full_name(source, declared) == "torch.device"
    if value.op != "device" or type(node) is cst.Call:
        return value.op == "device" and imported_callee(value.site) == "torch.device"
    owner = value.operand
    if owner is None or type(node) is not cst.Attribute:
        return False
    # As in `next(model.parameters()).device`.
    if spelling.is_call_of(owner, "next"):
        return any(each.op == "parameter" or _lists_parameters(each) for each in owner.inputs)
    return owner.op == "argument" or tensors.is_tensor(owner)


def _lists_parameters(step: Data) -> bool:
    return step.op == "call" and spelling.method_name(step) in ("parameters", "buffers")


def _may_be_a_string(facts: Facts, test: DeviceTest) -> bool:
    """Whether the code expects a string there too, or another caller may give one."""
    source, node = test.step.site
    if _tests_it_otherwise(test):
        return True
    if type(test.spelt) is cst.Attribute and test.device.site.node is not test.spelt:
        return _is_stored_otherwise(test)
    parameter = parameter_of(test)
    if parameter is None:
        return _is_a_changing_global(test) and _is_stored_otherwise(test)
    declared = (part for part in (parameter.annotation, parameter.default) if part)
    parts = (each for part in declared for each in syntax.walk(part))
    if any(type(each) is cst.SimpleString or syntax.dotted(each) == "str" for each in parts):
        return True
    # A comparison of two strings is decided at once, and leaves no step.
    callers = facts.calls_of.get(order.scope_of(source, node), ())
    seen = {run.context.calls for run in facts.runs_of(test.step)}
    return any(caller.calls not in seen for caller in callers)


def parameter_of(test: DeviceTest) -> cst.Param | None:
    """Return the parameter from which the compared variable may still have its value."""
    source, name = test.step.site.source, syntax.dotted(test.spelt)
    binder = order.binding(source, name, test.spelt)
    binders = (
        [binder] if binder else order.binders(source, name, order.scope_of(source, test.spelt))
    )
    return next((each for each in binders if type(each) is cst.Param), None)


def _tests_it_otherwise(test: DeviceTest) -> bool:
    """As in `d == "cpu" or d == torch.device("cpu")`, or after `isinstance(d, str)`."""
    source, node = test.step.site
    around = [n for n in order.enclosing(source, node) if type(n) is cst.BooleanOperation]
    calls = (n for each in around for n in syntax.walk(each) if type(n) is cst.Call)
    if any(syntax.dotted(call.func) in ("torch.device", "str", "getattr") for call in calls):
        return True
    if any(f"{source.code(test.spelt)}.type" in source.code(each) for each in around):
        return True
    return any(user.op == "isinstance" for user in test.device.users)


def _is_a_changing_global(test: DeviceTest) -> bool:
    declarations = (n for n in order.parents(test.step.site.source) if type(n) is cst.Global)
    names = {item.name.value for each in declarations for item in each.names}
    return syntax.dotted(test.spelt) in names


def _is_stored_otherwise(test: DeviceTest) -> bool:
    """Whether a second statement of the file gives that name something that may be a string."""
    source, name = test.step.site.source, syntax.dotted(test.spelt)
    stores = [n for n in order.parents(source) if name in map(syntax.dotted, syntax.targets(n))]
    values = map(order.assigned_value, stores)
    callees = (syntax.callee(value) for value in values)
    return (
        bool(name)
        and len(stores) > 1
        and any(full_name(source, each) != "torch.device" for each in callees)
    )
