"""Where a tensor with a fixed dtype meets tensors that follow the input's."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch import devices, layers, parameters
from gradlint.analysis.torch.casts import dtype_argument
from gradlint.analysis.torch.flow import is_in_constructor
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import dtypes, ops, rows
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import INPUT, NUMBER, OPAQUE, PLACED, TENSOR, TYPED, Data, data_in
from gradlint.analysis.trace.graph import consumers, nearest, reach

UNARY = ops.UNARY.union(ops.STAND_INS, ops.RANDOM_FILLS, ops.VIEWS, ops.MOVES, ops.SPLITS) | words(
    "join getitem detach data Variable saved"
)
MIXING = frozenset(
    op.name for op in ops.COMPUTING if op.floats == rows.PROMOTED and op.shape != "loss"
) - {"embedding"}
_MULTIPLYING = frozenset(
    name for name in ops.EQUAL_DTYPES if ops.ROWS[name].floats in (rows.SAME, rows.SHARED)
)
_ACCUMULATES = ops.SUMMING | {"mul", "div", "lerp", "addmm", "addmv", "baddbmm"}


class Clash(NamedTuple):
    """An operation that goes wrong when the input has another dtype or device."""

    step: Data
    partner: Data | None
    effect: str

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.step.site, self.effect)


def is_default_tensor(data: Data) -> bool:
    return data.defaulted and data.dtype == "float32" and data.origin is data


def keeps_dtype(data: Data, user: Data) -> bool:
    if user.op == "join" and is_skipped_loop(data, user):
        return False
    if user.op in ("join", "and", "or") or (user.in_place and user.operand is data):
        return True
    if user.op in MIXING or (user.op in _MULTIPLYING and user.layer is None):
        others = [other for other in user.inputs if other is not data and not is_scalar(other)]
        return all(other.dtype is not None and other.dtype != "float64" for other in others)
    return (user.op in UNARY or user.op in ("Tensor", "FloatTensor")) and user.operand is data


def is_skipped_loop(data: Data, join: Data) -> bool:
    """Whether a value gets past a loop that replaces it only if the loop does not run."""
    is_loop = isinstance(join.site.node, cst.For | cst.While)
    return is_loop and join.cell is None and join.inputs[0] is data


def keeping_dtype(data: Data) -> Iterator[Data]:
    return (user for user in consumers(data) if keeps_dtype(data, user))


def same_dtype(start: Data) -> list[Data]:
    """Return a tensor and what is computed from it without a change of dtype."""
    return list(reach([start], keeping_dtype))


def _decided_by(data: Data) -> Iterator[Data]:
    """Yield those next steps that are float32 through factories alone."""
    return (user for user in keeping_dtype(data) if _decides(data, user))


def _decides(data: Data, user: Data) -> bool:
    if user.in_place:
        return user.operand is data
    if user.op not in MIXING and user.op not in _MULTIPLYING:
        return True
    floats = [i for i in user.inputs if i.dtype in dtypes.FLOATS and not is_scalar(i)]
    if data.rank == 0 and any(other.rank for other in floats):
        return False
    # An operand that is cast on purpose, or that one caller passes, is float32 in its own right.
    return all(_is_from_a_factory(other) for other in floats if other is not data)


def _is_from_a_factory(data: Data) -> bool:
    """Whether it has the default dtype from the module's own code."""
    if data.origin is None or not data.origin.defaulted:
        return False
    return data.origin.context.in_tensor_code or is_in_constructor(data.origin)


def is_cast_later(start: Data) -> bool:
    """Whether it, or what is computed from it alone, is given a dtype."""
    return bool(nearest(start, keeping_dtype, _is_cast))


def _is_cast(data: Data) -> bool:
    return any(
        user.op in ops.CASTS or "dtype" in user.arguments.keywords or _has_dtype_argument(user)
        for user in consumers(data)
    )


def _has_dtype_argument(step: Data) -> bool:
    return step.arguments.complete and dtype_argument(step) is not None


def dtype_clash(start: Data) -> Clash | None:
    """Return the first use in tensor code for which a float32 tensor needs the input's dtype."""
    # A later cast says that the dtype was thought of.
    if start.shape == (0,) or is_cast_later(start):
        return None
    clash = nearest(start, _decided_by, _first_clash)
    if clash is not None and (_bounds(start) or nearest(start, _decided_by, _is_typed)):
        # The partner may follow the input only through what the tensor itself went into.
        carriers = list(reach([start], _decided_by))
        inside = {*carriers, *_bounds(start)}
        clash = next(filter(None, (_first_clash(data, inside) for data in carriers)), None)
    return None if clash is None or _is_compared_later(clash.step) else clash


def _is_typed(data: Data) -> bool:
    return bool(data.flags & TYPED)


def _first_clash(data: Data, inside: Collection[Data] = ()) -> Clash | None:
    users = (user for user in consumers(data) if user.context.in_tensor_code)
    return next(filter(None, (_clash(data, user, inside) for user in users)), None)


def _bounds(factory: Data) -> list[Data]:
    """Return the ends of a range: plain numbers here, even if they are tensors on another path."""
    given = factory.arguments.values() if factory.op in ops.RANGES else ()
    return [value for value in given if type(value) is Data and value.kind == OPAQUE]


def _follows_input(data: Data) -> bool:
    if not (data.flags & TYPED and data.flags & INPUT):
        return False
    return bool(nearest(data, _plain_operands, _is_more_than_a_number))


def _plain_operands(step: Data) -> tuple[Data, ...]:
    return step.inputs if _may_be_plain_arithmetic(step) else ()


def _is_more_than_a_number(step: Data) -> bool:
    return not _may_be_plain_arithmetic(step) and _is_no_plain_number(step)


def _may_be_plain_arithmetic(step: Data) -> bool:
    return step.kind == OPAQUE and (step.op in ops.ARITHMETIC or step.op in ("neg", "join"))


def _is_no_plain_number(data: Data) -> bool:
    # An optional argument that is never used as a tensor may be a Python number.
    node = data.site.node
    is_required = type(node) is cst.Param and node.default is None and node.star != "**"
    return data.kind == TENSOR or (data.kind != NUMBER and (bool(data.inputs) or is_required))


def follows_by_itself(data: Data, flag: int, inside: Collection[Data]) -> bool:
    """Whether it follows the input's dtype or device, and not only by way of those `inside`."""

    def flagged(step: Data) -> list[Data]:
        device = devices.given_to(step) if flag == PLACED and step.op in ops.FACTORIES else None
        lender = [device.operand] if type(device) is Data and device.operand else []
        return [operand for operand in (*step.inputs, *lender) if operand.flags & flag]

    if data in inside or not data.flags & flag:
        return False
    # What is older than all of them cannot have come from them.
    oldest = min((each.born for each in inside if each.flags & flag), default=data.born + 1)
    steps = reach([data], lambda step: (each for each in flagged(step) if each not in inside))
    return any(step.born < oldest or step.layer is not None or not flagged(step) for step in steps)


def _refusal(data: Data, user: Data, inside: Collection[Data]) -> Clash | None:
    """Return the step if it raises on a float32 `data` beside operands of the input's dtype."""
    bound = parameters.needing_one_dtype(user)
    if data not in bound:
        return None
    others = (other for other in bound if other is not data)
    partner = next((other for other in others if follows_by_itself(other, TYPED, inside)), None)
    spec = layers.spec_of(user.layer) if user.layer else None
    if user.layer is not None and spec is not None and layers.has_weights(user.layer):
        # The call may be meant for another of the layers in a list.
        if spec.op in ops.ROWS and spec.op != "bilinear" and user.operand is not data:
            return None
        return Clash(user, partner, "this layer needs equal dtypes")
    name = "this layer" if user.layer else user.op
    return None if partner is None else Clash(user, partner, f"{name} needs equal dtypes")


def _clash(data: Data, user: Data, inside: Collection[Data]) -> Clash | None:
    is_receiver = user.operand is data and (user.in_place or user.op in ops.WRITING)
    is_lone_number = data.rank == 0 and (user.op in ops.WRITING or user.op == "lerp")
    if not (is_receiver or is_lone_number) and (refusal := _refusal(data, user, inside)):
        return refusal
    partners = [other for other in user.inputs if follows_by_itself(other, TYPED, inside)]
    if data.rank == 0:
        return None  # a 0-dim accumulator or constant does not decide a result's dtype
    if is_receiver and (user.op in ops.WRITING or user.op in _ACCUMULATES):
        written = [value for value in _written(user) if value in partners and _follows_input(value)]
        if written:
            return Clash(user, written[0], "values computed from the input are stored in it")
    # Noise has no digits to lose.
    is_noise = data.origin is not None and data.origin.op in ops.RANDOM
    if user.op in ops.ARITHMETIC and data.rank is not None and not is_noise:
        scalar = next((p for p in partners if p.rank == 0 and _follows_input(p)), None)
        if scalar is not None:
            return Clash(user, scalar, "its dtype wins over that of a 0-dim value from the input")
    return None


def _written(step: Data) -> list[Data]:
    if step.op not in ops.WRITING:
        return list(step.inputs[1:])
    op = ops.ROWS[step.op]
    return data_in(parameters.given(step, op, op.operands[-1] if op.operands[1:] else "value"))


def _is_compared_later(step: Data) -> bool:
    """Whether a buffer, once filled, is compared."""
    return step.in_place and bool(nearest(step, keeping_dtype, _is_compared))


def _is_compared(data: Data) -> bool:
    return any(user.op in ops.COMPARISONS for user in consumers(data))
