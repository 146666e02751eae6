"""The device of an op's result."""

from __future__ import annotations

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.torch import parameters
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import ARRAY, DEFAULT_DEVICE, META, NUMBER, TENSOR, Data, leaves
from gradlint.analysis.trace.values import Const, Value, as_int, as_text, is_none

Device = str | Data | None


def named(value: Value | None) -> Device:
    """Return the device that a string, a device or a tensor stands for."""
    if type(value) is not Data:
        return as_text(value)
    if value.op == "device" and value.arguments.positional:
        first, index = value.argument(0), value.argument(1, "index")
        if index is None:
            return named(first) or value
        kind, number = as_text(first), as_int(index)
        return f"{kind}:{number}" if kind and number is not None else value
    # Each use of an attribute is a node of its own, and a choice may be None.
    return None if any(map(is_none, value.options)) else value.place


def moved_to(target: Value, operand: Data | None) -> Device:
    """Return the device after `to(target)` or `type_as(target)`."""
    if is_none(target):
        return None if operand is None else operand.place
    if type(target) is Data and target.kind != TENSOR and target.op != "device":
        return None  # it may be a dtype
    return named(target)


def after_method(move: Data) -> Device:
    """Return the device after `cuda()`, `cpu()` and the like."""
    if move.op == "pin_memory":
        return "cpu"
    index = move.argument(1, "device")
    if index is None or is_none(index) or move.op == "cpu":
        return move.op
    return named(index) if as_int(index) is None else f"{move.op}:{as_int(index)}"


def given_to(made: Data) -> Value | None:
    """Return a factory's device argument."""
    return (
        made.argument(2, "device") if made.op == "as_tensor" else made.arguments.keyword("device")
    )


def of_made(made: Data) -> Device:
    given = given_to(made)
    if given is not None and not is_none(given):
        return named(given)
    if made.op == "from_numpy":
        return "cpu"
    if made.op in ops.LIKE_FACTORIES or made.op in ops.NEW_FACTORIES:
        return None if made.operand is None else made.operand.place
    if made.op == "normal" and made.inputs:
        return None
    copies = made.op in ops.COPYING_FACTORIES or made.op in ops.CONSTRUCTORS
    source = made.argument(0, "data") if copies else None
    if type(source) is Data and source.kind == TENSOR:
        return source.place
    is_plain = source is None or all(map(_is_no_tensor, leaves(source)))
    if is_plain and made.op in ops.CONSTRUCTORS:
        # `torch.cuda` has constructors of the same names, and an alias may stand for either.
        callee = syntax.callee(made.site.node)
        spellings = (callee, full_name(made.site.source, callee))
        return "cpu" if f"torch.{made.op}" in spellings else None
    return DEFAULT_DEVICE if is_plain else None


def _is_no_tensor(value: Value) -> bool:
    return type(value) is Const or (type(value) is Data and value.kind in (NUMBER, ARRAY, META))


def where_they_meet(step: Data, op: ops.Op) -> Device:
    """Only a 0-dim tensor on the CPU may meet tensors elsewhere, so any other decides."""
    names = op.same_device or op.operands
    given = [value for value in parameters.values_of(step, op, names) if not is_scalar(value)]
    tensors = [value for value in given if type(value) is Data]
    deciding = {each.place for each in tensors if each.rank}
    if not deciding and len(tensors) == len(given):
        deciding = {each.place for each in tensors}
    return deciding.pop() if len(deciding) == 1 else None
