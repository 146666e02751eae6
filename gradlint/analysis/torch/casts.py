"""Dtype and device arguments, and the methods that take them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gradlint.analysis.torch import devices, results
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    META,
    OPAQUE,
    PLACED,
    TENSOR,
    TYPED,
    Data,
    alternatives,
    current,
)
from gradlint.analysis.trace.names import Name, external
from gradlint.analysis.trace.values import UNKNOWN, Const, Value, as_int, as_text, is_none

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_DTYPE_POSITIONS = {
    name: op.parameters.index("dtype") - ("out" in op.parameters)
    for name, op in ops.ROWS.items()
    if "dtype" in op.parameters and name not in ops.CASTS | ops.VIEWS
} | {"as_tensor": 1}


class Target(NamedTuple):
    """What a cast asks for. Either part may be a tensor to imitate."""

    dtype: Value | None
    device: Value | None


def named_dtype(value: Value | None) -> str | None:
    """Return the dtype that a dtype object, a tensor type or the name of either stands for."""
    value = current(value) if value is not None else None
    if type(value) is Data:
        return value.dtype if value.kind == TENSOR else None
    name = value.dotted if type(value) is Name else as_text(value) or ""
    package, _, last = name.rpartition(".")
    if package == "builtins":
        return dtypes.PYTHON_TYPES.get(last)
    if package in ("torch", "torch.cuda", "numpy", ""):
        return last if last in dtypes.ALL else dtypes.TENSOR_TYPES.get(last)
    return None


def is_dtype(value: Value | None) -> bool:
    if type(value) is Data:
        return value.op == "dtype"
    return type(value) is Name and named_dtype(value) is not None


def is_device(value: Value) -> bool:
    return all(
        is_none(option)
        or as_text(option) is not None
        or as_int(option) is not None
        or (type(option) is Data and option.op == "device")
        for option in alternatives(value)
    )


def note_device(value: Value | None) -> None:
    """A parameter that is passed as `device=` is a device."""
    if type(value) is Data and value.kind == OPAQUE and not value.inputs:
        value.op, value.kind = "device", META


def dtype_argument(step: Data) -> Value | None:
    """Return the dtype that an op is asked for, by keyword or by position."""
    arguments = step.arguments
    given = arguments.keyword("dtype")
    if given is None and step.op in _DTYPE_POSITIONS:
        # The function and the method may differ by a parameter before it, which is a constant.
        later = arguments.positional[_DTYPE_POSITIONS[step.op] :][
            : 1 if step.op == "as_tensor" else 2
        ]
        given = next((value for value in later if type(value) is not Const), None)
        given = UNKNOWN if given is None and arguments.loose is not None else given
    return None if is_none(given) else given


def take_dtype(data: Data, dtype: Value | None) -> None:
    """Give `data` the dtype that an argument names, or that of the tensor that it is."""
    data.decide_dtype(named_dtype(dtype))
    data.flags &= ~TYPED
    model = dtype.operand if type(dtype) is Data and dtype.kind == META else dtype
    if type(model) is Data:
        data.flags |= model.flags & TYPED
    if data.dtype in dtypes.DISCRETE:
        data.requires_grad = False
        data.flags &= ~GRADIENT


def target_of(op: str, arguments: Arguments, skip: int) -> Target:
    """Read the arguments of `to`, `type`, `type_as` or `double`, after `skip` leading ones."""
    if op in dtypes.CAST_METHODS:
        return Target(external(f"torch.{dtypes.CAST_METHODS[op]}"), None)
    first = arguments.get(skip, "other" if op == "type_as" else "dtype" if op == "type" else "")
    if op != "to":
        return Target(first, first)
    dtype, device = arguments.keyword("dtype"), arguments.keywords.get("device")
    second = arguments.positional[skip + 1] if len(arguments.positional) > skip + 1 else None
    if first is not None and (is_device(first) or dtype is not None or is_dtype(second)):
        dtype, device = dtype or second, first
    elif first is not None:
        dtype, device = first, None if is_dtype(first) else first
    return Target(None if is_none(dtype) else dtype, device)


def cast(m: TorchMachine, data: Data) -> None:
    target = target_of(data.op, data.arguments, skip=1)
    if data.op == "type" and target.dtype is None:
        data.kind, data.inputs, data.flags = META, (), 0
        return
    move(data)
    operand = data.operand
    if target.device is not None and not (data.op == "type" and _is_a_dtype_object(target.device)):
        data.device = None if data.op == "type" else devices.moved_to(target.device, operand)
        if data.device == "cpu":
            data.flags &= ~PLACED
    if target.dtype is None:
        data.op = "move"
    else:
        take_dtype(data, target.dtype)
        if data.dtype is None and data.requires_grad:
            data.requires_grad = None
        if data.dtype in dtypes.DISCRETE or data.dtype in dtypes.COMPLEX:
            data.range = data.range_origin = None
        if operand is not None and data.requires_grad and operand.dtype not in (None, data.dtype):
            data.has_history = True


def _is_a_dtype_object(value: Value) -> bool:
    """Unlike a tensor type, which also names a device."""
    return value.last in dtypes.ALL if type(value) is Name else is_dtype(value)


def move(data: Data) -> None:
    """The result may be the operand itself, so only a history that it has already is sure."""
    operand = results.from_operand(data)
    if operand is not None:
        data.resemble(operand)
        data.take_range(operand)
        data.device = operand.place
        data.has_history = data.requires_grad and operand.has_history or None
    if operand is None or operand.kind not in (TENSOR, ARRAY):
        # Modules and batches have these methods too.
        data.kind = OPAQUE if operand is None else operand.kind
    if any(is_placed(value) for value in data.arguments.values()[1:]):
        data.flags |= PLACED


def is_placed(value: Value) -> bool:
    """Whether it is the input, the input's device, or a device that the caller hands in."""
    model = value.operand or value if type(value) is Data and value.kind == META else value
    return type(model) is Data and bool(model.flags & PLACED)
