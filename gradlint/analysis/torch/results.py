"""What the results of many kinds of op have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gradlint.analysis.torch.tables import dtypes, rows
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    META,
    NUMBER,
    OPAQUE,
    TENSOR,
    TYPED,
    Data,
    leaves,
)
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Const, Map, Seq, Value

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# Arrays, containers or numbers have these too, so the result is a tensor only if the operand is.
_NOT_ONLY_TENSORS = table.ARRAY_METHODS - {"view"} | words("getitem neg abs split clone")


def requires_grad(data: Data, sources: Iterable[Value]) -> bool | None:
    if not data.context.records_graph:
        return False
    states = set()
    for source in sources:
        for value in leaves(source) if type(source) in (Seq, Map) else (source,):
            if type(value) is Data:
                states.add(False if value.kind in (NUMBER, META, ARRAY) else value.requires_grad)
            elif type(value) not in (Const, Name):
                states.add(None)
    return True if True in states else None if None in states else False


def from_operand(data: Data) -> Data | None:
    """Let the first operand alone supply the result's values."""
    operand = data.operand
    data.kind = TENSOR
    data.inputs = () if operand is None else (operand,)
    data.flags = 0
    if operand is not None:
        data.flags |= operand.flags
        data.requires_grad = operand.requires_grad
        if data.requires_grad is not False and not data.context.records_graph:
            data.requires_grad = None
        if operand.kind == ARRAY or (operand.kind != TENSOR and data.op in _NOT_ONLY_TENSORS):
            data.kind = ARRAY if operand.kind == ARRAY else OPAQUE
    elif data.op in _NOT_ONLY_TENSORS:
        data.kind = OPAQUE
    return operand


def convert_dtype(m: TorchMachine, data: Data, op: table.Op) -> None:
    """Turn the dtype of the operands into that of the result."""
    if data.dtype is None or data.dtype in dtypes.FLOATS:
        return
    rule = (op.bools, op.integers, op.floats, op.complexes)[dtypes.category(data.dtype)]
    if rule == rows.DEFAULT:
        data.decide_dtype(m.default_dtype)
    elif rule == rows.REAL:
        data.dtype = dtypes.REAL_PARTS[data.dtype]
    elif rule not in (rows.SAME, rows.RAISES):
        data.dtype = rule or None


def make_discrete(data: Data, dtype: str) -> None:
    kinds = {operand.kind for operand in data.inputs}
    data.kind = TENSOR if TENSOR in kinds or data.op in table.INDEXING else OPAQUE
    if ARRAY in kinds and TENSOR not in kinds:
        data.kind = ARRAY
    data.decide_dtype(dtype)
    data.requires_grad = False
    data.flags &= ~(TYPED | GRADIENT)
