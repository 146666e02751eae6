"""Operations that make a tensor, or wrap one."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from gradlint.analysis.torch import casts, devices, promotion, results, shapes, versions
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.trace.data import (
    ARRAY,
    DIMENSIONED,
    GRADIENT,
    INPUT,
    META,
    NUMBER,
    OPAQUE,
    PLACED,
    SETTING,
    TENSOR,
    TYPED,
    Data,
    Symbol,
    leaves,
)
from gradlint.analysis.trace.values import UNKNOWN, Const, Seq, Value, as_int, is_none

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_DEFAULT = "default"
_MAX_VARIABLES = 64
_CONSTANT_DTYPES = {bool: "bool", int: "int64", float: _DEFAULT}
_NUMBER_DTYPES: dict[str | None, str] = {"bool": "bool", "int64": "int64", "float64": _DEFAULT}


def make(m: TorchMachine, data: Data) -> None:
    op, arguments = data.op, data.arguments
    data.kind = TENSOR
    if op in table.WRAPPERS:
        _wrap(data)
        return
    if op in table.LIKE_FACTORIES or op in table.NEW_FACTORIES:
        _imitate(data)
    elif op in table.CONSTRUCTORS:
        _construct(m, data)
    elif op in table.COPYING_FACTORIES:
        _copy(m, data)
    else:
        _fresh(m, data)
    if (dtype := casts.dtype_argument(data)) is not None:
        casts.take_dtype(data, dtype)
    if m.context.in_tensor_code and (data.origin is data or op in table.COPYING_FACTORIES):
        m.facts.in_reach[data] = _variables_in_reach(m)
    casts.note_device(arguments.keywords.get("device"))
    data.device = devices.of_made(data)
    if casts.is_placed(devices.given_to(data) or UNKNOWN):
        data.flags |= PLACED
    flag = arguments.keyword("requires_grad")
    if not keeps_graph(data):
        take_requires_grad(data, flag, default=False)
        # `normal` of tensors takes part in their graph.
        if op == "normal" and data.inputs:
            data.requires_grad = results.requires_grad(data, data.inputs)
        else:
            data.has_history = False
    elif flag is not None and not is_none(flag):
        take_requires_grad(data, flag, default=False)
        # `asarray` may give back its argument, and then sets the flag on that.
        if (source := data.operand) is not None and source.requires_grad != data.requires_grad:
            versions.forget_requires_grad(m, source, data)


def _variables_in_reach(m: TorchMachine) -> dict[str, Data]:
    """Return the variables that a fix may name: in a huge function, the first and the latest."""
    visible: dict[str, Value] = {}
    scope = m.scope
    while scope.parent is not None:
        own: dict[str, Value] = scope.store
        if len(own) > 2 * _MAX_VARIABLES:
            ends = (islice(each, _MAX_VARIABLES) for each in (own.items(), reversed(own.items())))
            visible = {name: value for end in ends for name, value in end} | visible
            break  # what is left out may hide an outer variable
        visible = own | visible
        scope = scope.parent
    return {name: v for name, v in visible.items() if type(v) is Data}


def take_requires_grad(data: Data, flag: Value | None, *, default: bool) -> None:
    data.requires_grad = default if flag is None else None
    if type(flag) is Const:
        data.requires_grad = bool(flag.value)
    if data.requires_grad is False:
        data.flags &= ~GRADIENT


def keeps_graph(data: Data) -> bool:
    """`as_tensor(t)` and `Tensor(t)` give `t` back, or a cast of it."""
    if data.arguments.loose is not None or len(data.arguments.positional) > 1 + (
        data.op == "as_tensor"
    ):
        return False
    source = data.argument(0, "data")
    may_be_tensor = source is UNKNOWN or (type(source) is Data and source.kind in (TENSOR, OPAQUE))
    return may_be_tensor and (data.op in ("as_tensor", "asarray") or data.op in table.CONSTRUCTORS)


def _decide(m: TorchMachine, data: Data, dtype: str | None) -> None:
    if dtype == _DEFAULT:
        data.decide_dtype(m.default_dtype, defaulted=True)
    else:
        data.decide_dtype(dtype)


def _dtype_of_numbers(values: list[Value]) -> str | None:
    found = set()
    for value in values:
        if type(value) is Const:
            found.add(_CONSTANT_DTYPES.get(type(value.value)))
        else:
            is_number = type(value) is Data and value.kind == NUMBER
            found.add(
                _NUMBER_DTYPES.get(value.dtype) if type(value) is Data and is_number else None
            )
            if not is_number:
                return None
    if _DEFAULT in found or not found:
        has_other = any(type(v) is Const and type(v.value) not in _CONSTANT_DTYPES for v in values)
        return None if has_other else _DEFAULT
    return None if None in found else "int64" if "int64" in found else "bool"


def _fresh(m: TorchMachine, data: Data) -> None:
    op, arguments = data.op, data.arguments
    positional = arguments.positional
    dtype: str | None = "int64" if op in table.INTEGER_FACTORIES else _DEFAULT
    size = arguments.keywords.get("size")
    if op == "full":
        dtype = _dtype_of_numbers([data.argument(1, "fill_value") or UNKNOWN])
        size = data.argument(0, "size")
    elif op == "arange":
        bounds = [*positional, *(arguments.keywords.get(k) for k in ("start", "end", "step"))]
        dtype = _dtype_of_numbers([bound for bound in bounds if bound is not None])
        dtype = dtype if arguments.loose is None and dtype != "bool" else None
    elif op in ("normal", "randint") and size is None and positional:
        size = positional[-1] if type(positional[-1]) is Seq or op == "randint" else None
    if op == "normal" and not (size and all(map(promotion.is_scalar, positional[:2]))):
        data.decide_dtype(None)
        return
    data.inputs, data.flags = (), 0
    _decide(m, data, dtype)
    if size is not None or op in table.SIZED_FACTORIES:
        shapes.from_sizes(data, positional if size is None else [size], arguments.loose is None)
    else:
        _shape_from_counts(data)


def _shape_from_counts(data: Data) -> None:
    op, arguments = data.op, data.arguments
    names = table.ROWS[op].parameters
    first = data.argument(0, names[0])
    if op == "scalar_tensor":
        shapes.set_shape(data, ())
    elif op == "eye":
        columns = data.argument(1, "m") or first
        shapes.set_shape(data, [shapes.as_size(first), shapes.as_size(columns)])
    elif names[0] == "row":
        shapes.set_shape(data, [2, None])
    elif "steps" in names:
        shapes.set_shape(data, [shapes.as_size(data.argument(2, "steps"))])
    elif op != "arange":
        shapes.set_shape(data, [shapes.as_size(first)])
    else:
        is_plain = len(arguments.positional) == 1 and not arguments.keywords.keys() & names
        is_count = as_int(first) is not None or (type(first) is Data and first.dtype == "int64")
        size = shapes.as_size(first) if is_plain and is_count and arguments.complete else None
        shapes.set_shape(data, [size])
        for bound in arguments.values():
            if type(bound) is Data and bound.flags & TYPED and bound.kind != META:
                bound.extent = bound.extent or Symbol(bound)  # it serves as a count


def _copy(m: TorchMachine, data: Data) -> None:
    source = data.argument(0, "data") or UNKNOWN
    if keeps_graph(data):
        operand = source if type(source) is Data else None
        data.requires_grad = operand.requires_grad if operand and operand.kind == TENSOR else None
    else:
        data.flags &= ~GRADIENT
    if type(source) is Data and source.kind in (TENSOR, ARRAY):
        data.resemble(source)
        # `from_numpy` refuses NumPy's scalars, so only `array(number)` has no axis.
        is_number = promotion.is_scalar(source.argument(0) or UNKNOWN) and "array" in source.op
        if data.op == "from_numpy" and data.rank is None and not is_number:
            data.rank = DIMENSIONED
        return
    if not keeps_graph(data):
        data.flags &= INPUT | SETTING
    _decide(m, data, _dtype_of_numbers(leaves(source)) if data.op != "from_numpy" else None)
    shapes.from_literal(data, source)


def _construct(m: TorchMachine, data: Data) -> None:
    """`torch.Tensor(...)` and its typed forms take sizes, numbers, an array or a tensor."""
    positional = data.arguments.positional
    source = positional[0] if len(positional) == 1 else None
    dtype: str | None = dtypes.TENSOR_TYPES.get(data.op, _DEFAULT)
    if type(source) is Data and source.kind == TENSOR:
        results.from_operand(data)
        data.resemble(source)
        if dtype != _DEFAULT and source.dtype is None:
            data.decide_dtype(dtype)
        return
    data.flags &= INPUT | SETTING
    if is_uninitialised(data):
        data.inputs, data.flags = (), 0
        shapes.from_sizes(data, positional or [Const(0)], data.arguments.loose is None)
    elif keeps_graph(data):
        dtype = None if dtype == _DEFAULT else dtype
    elif source is not None:
        shapes.from_literal(data, source)
    _decide(m, data, dtype)


def is_uninitialised(data: Data) -> bool:
    """Whether this is `empty(...)`, or a constructor that is given sizes."""
    if data.op in table.EMPTY_FACTORIES:
        return True
    if data.op not in table.CONSTRUCTORS and data.op != "new":
        return False
    sizes = data.arguments.positional[data.op == "new" :]
    if len(sizes) != 1:
        return bool(sizes) or data.arguments.loose is not None or not data.arguments.keywords
    size = sizes[0]
    if type(size) is Seq:
        return size.kind == "shape"
    return promotion.is_scalar(size) or (type(size) is Data and size.kind == META)


def _imitate(data: Data) -> None:
    model = data.operand
    copies = data.op == "new_tensor" or (data.op == "new" and not is_uninitialised(data))
    data.inputs = tuple(i for i in data.inputs if i is not model) if copies else ()
    data.flags = INPUT if any(operand.flags & INPUT for operand in data.inputs) else 0
    if model is None:
        return
    data.flags |= model.flags & (TYPED | PLACED)
    data.resemble(model)
    if data.op in table.NEW_FACTORIES:
        data.rank = data.shape = None
        sizes = data.arguments.positional[1 : 2 if data.op == "new_full" else None]
        if copies:
            shapes.from_literal(data, data.argument(1, "data") or UNKNOWN)
        elif sizes:
            shapes.from_sizes(data, sizes, data.arguments.loose is None)


def _wrap(data: Data) -> None:
    source = data.argument(0, "data")
    data.inputs = (source,) if type(source) is Data else ()
    if type(source) is Data:
        data.resemble(source)
        data.device = source.place
    data.flags &= ~GRADIENT
    data.has_history = False
    take_requires_grad(data, data.argument(1, "requires_grad"), default=data.op == "Parameter")
