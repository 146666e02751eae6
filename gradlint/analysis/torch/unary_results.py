"""The results of ops that take their values from one operand."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.torch import (
    arrays,
    batches,
    casts,
    devices,
    factories,
    index_shapes,
    joint_results,
    joint_shapes,
    parameters,
    promotion,
    results,
    sequence_shapes,
    shape_rules,
    shapes,
)
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    INPUT,
    MODE,
    NUMBER,
    OPAQUE,
    PLACED,
    SETTING,
    TENSOR,
    Data,
)
from gradlint.analysis.trace.values import UNKNOWN, Const, Seq, Value, is_constant

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


def of_view(m: TorchMachine, data: Data) -> Value | None:
    operand = results.from_operand(data)
    reinterprets = data.op == "view" and casts.is_dtype(data.argument(1, "dtype"))
    if operand is None or reinterprets:
        data.requires_grad = None
        return None
    if data.op == "getitem" and index_shapes.lacks_an_axis(data, operand):
        return UNKNOWN
    data.dtype, data.origin = operand.dtype, operand.origin
    data.take_range(operand)
    if data.op == "getitem":
        if operand.rank is not None or not (
            sequence_shapes.of_part(data, operand) or batches.of_field(m, data, operand)
        ):
            index_shapes.of_item(data, operand)
        is_input = operand.flags & INPUT and data.context.role
        if len(shapes.index_parts(data.argument(1))) > 1 and is_input:
            data.kind = ARRAY if operand.kind == ARRAY else TENSOR
    else:
        shape_rules.apply(data)
    return None


def of_unary(m: TorchMachine, data: Data) -> Value | None:
    operand, op = results.from_operand(data), table.ROWS[data.op.removesuffix("_with_indices")]
    if (dtype := casts.dtype_argument(data)) is not None:
        casts.take_dtype(data, dtype)
    elif operand is not None and operand.dtype is not None:
        data.dtype, data.origin = operand.dtype, operand.origin
        results.convert_dtype(m, data, op)
    if operand is not None and data.op == "clone":
        data.take_range(operand)
    if data.requires_grad is False and len(op.operands) > 1:
        data.requires_grad = results.requires_grad(data, parameters.operands(data, op))
    shape_rules.apply(data)
    if "return_indices" in op.parameters:
        wanted = parameters.given(data, op, "return_indices")
        if data.op != op.name or is_constant(wanted, True):
            return _with_indices(m, data)
        if wanted is not None and type(wanted) is not Const:
            data.rank = data.shape = None  # it may be a pair
    return None


def of_selection(m: TorchMachine, data: Data) -> Value | None:
    second = data.argument(1, "dim") or data.arguments.keywords.get("axis")
    second = second or data.arguments.keywords.get("other")
    if data.op in table.SELECTING and second is not None and not promotion.is_scalar(second):
        if "dim" not in data.arguments.keywords and type(second) is Data and second.kind == TENSOR:
            data.op = {"max": "maximum", "min": "minimum"}.get(data.op, data.op)
            joint_results.of_arithmetic(m, data)
        return None
    of_unary(m, data)
    pair = second is not None or data.op in table.SORTING
    return _with_indices(m, data) if pair and data.kind == TENSOR else None


def _with_indices(m: TorchMachine, values: Data) -> Seq:
    indices = m.derive("argmax", values.site, values)
    results.make_discrete(indices, "int64")
    indices.rank, indices.shape = values.rank, values.shape
    if values.operand is not None:
        indices.device = values.operand.place
    return Seq("selection", (values, indices))


def of_split(m: TorchMachine, data: Data) -> Value | None:
    operand = results.from_operand(data)
    if operand is None or data.kind != TENSOR:
        return None
    data.dtype, data.origin = operand.dtype, operand.origin
    data.take_range(operand)
    joint_shapes.of_pieces(data)
    return Seq("tuple", (data,), exact=False)


def of_detach(m: TorchMachine, data: Data) -> None:
    operand = results.from_operand(data)
    if operand is not None:
        data.resemble(operand)
        data.take_range(operand)
    data.requires_grad = False if data.kind == TENSOR else None
    data.flags &= ~GRADIENT
    if data.op == "numpy":
        data.kind = ARRAY
        arrays.note_conversion(m, data)


def of_conversion_to_python(m: TorchMachine, data: Data) -> None:
    operand = results.from_operand(data)
    data.kind = NUMBER if data.op == "item" else OPAQUE
    data.flags &= INPUT | MODE | SETTING
    data.requires_grad = None
    if data.op == "item" and operand is not None and operand.dtype in dtypes.FLOATS:
        data.dtype = "float64"


def of_requires_grad(m: TorchMachine, data: Data) -> None:
    operand = results.from_operand(data)
    factories.take_requires_grad(data, data.argument(1, "requires_grad"), default=True)
    if operand is not None and not data.requires_grad:
        data.kind = operand.kind  # this is also how a module is frozen


def of_move(m: TorchMachine, data: Data) -> None:
    casts.move(data)
    data.device = devices.after_method(data)
    if data.op == "cpu":
        data.flags &= ~PLACED
