"""What a tensor says of itself: its dtype, its sizes and its flags."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.torch import shapes
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.trace.data import META, NUMBER, TENSOR, Data, Size
from gradlint.analysis.trace.names import external
from gradlint.analysis.trace.values import UNKNOWN, Const, Seq, Value, as_int

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


def of_description(m: TorchMachine, data: Data) -> Value | None:
    operand = data.operand
    data.kind, data.inputs, data.flags = META, (), 0
    if data.op == "dtype" and operand is not None and operand.dtype and operand.kind == TENSOR:
        return external(f"torch.{operand.dtype}")
    if data.op == "size" and (dim := data.argument(1, "dim")) is not None:
        return _size_along(m, data, as_int(dim))
    if data.op in ("shape", "size") and operand is not None:
        shape = shapes.shape_of(operand) if operand.kind == TENSOR else operand.sizes
        if shape is not None:
            sizes = (Const(n) if isinstance(n, int) else _number(m, data, n) for n in shape)
            return Seq("shape", tuple(sizes))
    return None


def _size_along(m: TorchMachine, description: Data, axis: int | None) -> Value:
    """Return the number that `size` or `len` reads from its operand."""
    operand = description.operand
    size = None if operand is None else shapes.size_along(operand, axis)
    if isinstance(size, int):
        return Const(size)
    return m.integer if size is None else _number(m, description, size)


def _number(m: TorchMachine, description: Data, size: Size) -> Data:
    number = Data("number", NUMBER, m.integer.arguments, m.context, description.born)
    number.dtype, number.extent = "int64", size
    return number


def of_count(m: TorchMachine, data: Data) -> Value:
    data.kind, data.inputs, data.flags = META, (), 0
    operand = data.operand
    if data.op == "get_device":
        data.kind, data.dtype = NUMBER, "int64"
        return data
    if operand is None or operand.kind != TENSOR:
        return m.integer
    if data.op in ("dim", "ndim", "ndimension") and shapes.shape_of(operand) is not None:
        return Const(operand.rank)
    return _size_along(m, data, 0) if data.op == "len" else m.integer


def of_question(m: TorchMachine, data: Data) -> Value:
    operand = data.operand
    data.kind, data.inputs, data.flags = META, (), 0
    if operand is not None and operand.dtype is not None and operand.kind == TENSOR:
        if data.op == "is_floating_point":
            return Const(operand.dtype in dtypes.FLOATS)
        if data.op == "is_complex":
            return Const(operand.dtype in dtypes.COMPLEX)
    if data.op == "is_requires_grad" and operand is not None and operand.requires_grad is not None:
        return Const(operand.requires_grad)
    return data if data.op == "is_cuda" else UNKNOWN
