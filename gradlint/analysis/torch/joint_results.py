"""The results of ops that compute from several operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradlint.analysis.torch import casts, parameters, promotion, results, shape_rules, shapes
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    NUMBER,
    OPAQUE,
    TENSOR,
    TYPED,
    Data,
    leaves,
)
from gradlint.analysis.trace.values import UNKNOWN, Const, Value, is_constant, is_none

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


def _promote(m: TorchMachine, data: Data, operands: Sequence[Value]) -> None:
    nodes = [value for value in operands if type(value) is Data]
    kinds = {node.kind for node in nodes}
    data.kind = TENSOR if TENSOR in kinds else ARRAY if kinds - {NUMBER} == {ARRAY} else OPAQUE
    data.requires_grad = results.requires_grad(data, operands) if data.kind == TENSOR else None
    if data.kind == ARRAY:
        arrays = [value for value in operands if not promotion.is_scalar(value)]
        wide = all(type(value) is Data and value.dtype == "float64" for value in arrays)
        real = not any(type(v) is Const and type(v.value) is complex for v in operands)
        data.dtype = "float64" if wide and real else None
    else:
        data.dtype = promotion.result_dtype(operands, m.default_dtype)
    if _only_items_follow_the_input(nodes):
        data.flags &= ~TYPED
    if data.op == "div" and data.dtype in dtypes.DISCRETE:
        data.dtype = None if data.arguments.keyword("rounding_mode") else m.default_dtype
    if data.dtype is not None:
        same = (n.origin for n in nodes if n.dtype == data.dtype and n.kind != NUMBER)
        data.origin = next(same, None) or data


def _only_items_follow_the_input(operands: list[Data]) -> bool:
    """In `grid.float() / lengths[i]`, the item is a number or 0-dim, and the grid decides."""
    fixed = [each for each in operands if each.dtype in dtypes.FLOATS and each.kind != NUMBER]
    outranks = any(operand.rank for operand in fixed)
    typed = [operand for operand in operands if operand.flags & TYPED]
    return bool(fixed) and all(_is_a_count(t) or (outranks and t.rank == 0) for t in typed)


def _is_a_count(data: Data) -> bool:
    return data.extent is not None or (data.op == "getitem" and data.kind == OPAQUE)


def of_arithmetic(m: TorchMachine, data: Data) -> None:
    second = table.ROWS[data.op].parameters[1]
    operands = [data.argument(0, "input") or UNKNOWN, data.argument(1, second) or UNKNOWN]
    _promote(m, data, operands)
    shapes.broadcast(data, operands)


def of_clamp(m: TorchMachine, data: Data) -> None:
    operands = [value for value in data.arguments.values() if not is_none(value)]
    _promote(m, data, operands if data.arguments.complete else [*operands, UNKNOWN])
    shapes.broadcast(data, operands)
    data.kind = ARRAY if data.kind == ARRAY else TENSOR


def of_where(m: TorchMachine, data: Data) -> None:
    operands = [data.argument(1, "input"), data.argument(2, "other")]
    present = [value for value in operands if value is not None]
    if len(present) == 2:
        _promote(m, data, present)
        shapes.broadcast(data, [data.argument(0, "condition") or UNKNOWN, *present])
        data.kind = TENSOR
    elif not present:
        results.make_discrete(data, "int64")
        data.kind = OPAQUE


def of_join(m: TorchMachine, data: Data) -> None:
    operands = leaves(data.argument(0, "tensors") or UNKNOWN)
    _promote(m, data, operands)
    if len({value.dtype for value in operands if type(value) is Data}) > 1:
        data.dtype = None  # rank plays no part here, and absent items may be in the list
    data.kind = TENSOR
    shape_rules.apply(data)


def of_combination(m: TorchMachine, data: Data) -> None:
    """Any other op on several operands: its dtype is claimed only where they all have one."""
    op = table.ROWS[data.op]
    data.kind = ARRAY if any(operand.kind == ARRAY for operand in data.inputs) else TENSOR
    data.requires_grad = results.requires_grad(data, data.arguments.values())
    given = parameters.operands(data, op)
    first = given[0] if given else None
    # A layer's weights, which count too, are not among the arguments.
    is_whole = len(given) > 1 or op.name in table.NORMS
    if type(first) is Data and first.dtype is not None and is_whole:
        agree = all(type(v) is Data and v.kind != NUMBER and v.dtype == first.dtype for v in given)
        if agree and casts.dtype_argument(data) is None and not _names_a_dtype(data):
            data.dtype, data.origin = first.dtype, first.origin
            results.convert_dtype(m, data, op)
    shape_rules.apply(data)


def _names_a_dtype(data: Data) -> bool:
    return "out_dtype" in data.arguments.keywords or any(
        map(casts.is_dtype, data.arguments.positional)
    )


def of_loss(m: TorchMachine, data: Data) -> None:
    data.kind = TENSOR
    data.requires_grad = results.requires_grad(data, data.arguments.values())
    shape_rules.apply(data)
    first = data.operand
    if first is not None and first.op == "argument" and data.context.records_graph:
        data.flags |= GRADIENT  # what a loss is computed from is there to be trained


def of_boolean(m: TorchMachine, data: Data) -> None:
    results.make_discrete(data, "bool")
    shape_rules.apply(data)


def of_indices(m: TorchMachine, data: Data) -> None:
    results.make_discrete(data, "int64")
    if data.arguments.keywords.keys() & {"as_tuple", "out_int32"}:
        data.kind, data.dtype = OPAQUE, None
    else:
        shape_rules.apply(data)


def of_bitwise(m: TorchMachine, data: Data) -> None:
    data.kind = TENSOR if any(operand.kind == TENSOR for operand in data.inputs) else OPAQUE
    data.flags &= ~(TYPED | GRADIENT)
    if data.kind == TENSOR:
        shape_rules.apply(data)


def of_grad(m: TorchMachine, data: Data) -> None:
    keeps_graph = data.argument(4, "create_graph")
    if keeps_graph is None or is_constant(keeps_graph, False):
        data.flags &= ~GRADIENT
