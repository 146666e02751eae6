"""What a `torch.Tensor(...)` holds, and whether its fixed dtype and device can do any harm."""

from __future__ import annotations

from gradlint.analysis.data import ARRAY, INPUT, NUMBER, OPAQUE, TENSOR, TYPED, Data, leaves
from gradlint.analysis.flow import consumers, made_by, reach
from gradlint.analysis.pytorch.factories import is_uninitialised
from gradlint.analysis.pytorch.shapes import is_basic_index
from gradlint.analysis.queries import precision
from gradlint.analysis.tables import dtypes, ops
from gradlint.analysis.tables.words import words
from gradlint.analysis.values import Const, Value

_TO_PYTHON = words("item tolist python.float")
_TAKES_ANY_DTYPE = precision.MIXING | precision.COMPARISONS | {"all_reduce"}


def wraps_an_argument(made: Data) -> bool:
    """Whether it is built from what forward is given, or from an entry of that."""
    source = made.argument(0)
    if type(source) is not Data or source.kind != OPAQUE:
        return False
    return made_by(source, words("getitem attribute")).op == "argument"


def wraps_a_tensor(made: Data) -> bool:
    """What follows the input's dtype, and has not been through NumPy, is taken to be one."""
    source = made.argument(0)
    if type(source) is not Data or source.kind not in (TENSOR, OPAQUE):
        return False
    return source.kind == TENSOR or (bool(source.flags & TYPED) and not holds_input_values(made))


def holds_input_values(made: Data) -> bool:
    """Whether its numbers come out of the input's tensors, unlike lengths or settings."""
    entries = _float_inputs(made)
    has_left_torch = (
        step.kind == ARRAY or (step.op in _TO_PYTHON and _float_inputs(step))
        for step in reach(entries, _float_inputs)
    )
    return any(entry.kind == TENSOR for entry in entries) or any(has_left_torch)


def _float_inputs(step: Data) -> list[Data]:
    """Return the operands that come from the input, and are not known to be integers."""
    return [i for i in step.inputs if i.flags & INPUT and i.dtype not in dtypes.DISCRETE]


def is_widened(made: Data) -> bool:
    """Whether a later cast goes to a float dtype that may be wider than float32."""
    users = (user for data in precision.same_dtype(made) for user in consumers(data))
    return any(u.op in ops.CASTS and (u.dtype == "float64" or u.flags & TYPED) for u in users)


def is_scratch(made: Data) -> bool:
    """Whether a buffer is only handed to unknown code, such as a compiled kernel."""
    ends = _uses_beyond(precision.same_dtype(made))
    return bool(ends) and all(user.op == "call" and user.dropped for user in ends)


def is_only_ranked(made: Data) -> bool:
    """Whether all that comes of it is an index, as from `argmax`."""
    ends = _uses_beyond(precision.same_dtype(made))
    return bool(ends) and all(user.op in ops.RANKING for user in ends)


def is_harmless_constant(made: Data) -> bool:
    """Whether each use converts it: a copy, or after a move to a device, arithmetic."""
    carriers = precision.same_dtype(made)
    ends = _uses_beyond(carriers)
    is_moved = any(data.op == "move" for data in carriers)
    is_placed = is_moved or any(data.op in ops.MOVES for data in carriers)
    is_exact = is_uninitialised(made) or all(map(_is_number, leaves(made.arguments.values()[0])))

    def converts(user: Data) -> bool:
        if user.in_place and user.operand is not None and user.operand.dtype == "float32":
            return True  # if the receiver's dtype is wrong, that is the fault
        is_absorbed = is_placed and user.in_place and user.op in ops.ARITHMETIC
        if is_exact and (is_absorbed or _is_copy(user)):
            return True
        return is_moved and user.op in _TAKES_ANY_DTYPE

    is_used = bool(ends) or is_placed
    return is_used and all(map(converts, ends)) and precision.dtype_clash(made) is None


def _is_number(value: Value) -> bool:
    return type(value) is Const or (type(value) is Data and value.kind == NUMBER)


def _is_copy(step: Data) -> bool:
    """These take values of any dtype, on any device. Assignment through a mask does not."""
    return step.op == "copy" or (step.op == "setitem" and is_basic_index(step.argument(1)))


def _uses_beyond(carriers: list[Data]) -> list[Data]:
    """Return the operations that take one of these tensors, and are not among them."""
    inside = set(carriers)
    return [user for data in carriers for user in consumers(data) if user not in inside]
