"""Square roots of values that are zero somewhere, and whose gradient is needed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradlint.analysis import syntax
from gradlint.analysis.queries import (
    algebra,
    backpropagation,
    distances,
    gradients,
    masks,
    supplied,
)
from gradlint.analysis.queries.algebra import RESHAPED, number, sides
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, GRADIENT, NUMBER, RAW, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, lineage, reach
from gradlint.analysis.trace.values import Seq, as_int, is_constant

_SUMS = words("sum mean")
# Their backward picks 0 where the result is 0, and so drops the infinite gradient.
_SELECTING = words("relu relu6 masked_fill where pad triu tril threshold setitem")
_KEEPING_ZEROS = RESHAPED | _SUMS | words("abs neg square pow mul div sub var getitem")
_LINEAR = distances.PRODUCTS | words("embedding linear")
_LARGEST_GUARD = 1e-3
_MAX_DEPTH = 12


class Zero(NamedTuple):
    """`step` makes a zero out of `source`, which the gradient has to reach.

    Unless it `is_certain`, it only shows that the author expects one.
    """

    step: Data
    source: Data
    reason: str
    is_certain: bool = True


def roots(facts: Facts) -> Iterator[Data]:
    for step in facts.ops(["sqrt", "pow"]):
        is_root = step.op == "sqrt" or number(step.argument(1, "exponent")) == 0.5
        is_of_tensor = step.operand is not None and step.kind not in (ARRAY, NUMBER)
        if is_root and is_of_tensor and gradients.can_be_wanted(step):
            yield step


def zero_in(facts: Facts, root: Data) -> Zero | None:
    assert root.operand is not None
    zero = _zero(facts, root.operand, (), _MAX_DEPTH) or _guarded_outside(facts, root)
    wanted = backpropagation.needed_at(root) if zero else None
    if zero is None or wanted is None:
        return None
    # A hook may replace the NaN.
    if any(user.op == "register_hook" for user in (*root.operand.users, *zero.source.users)):
        return None
    return zero if _carries_a_gradient(facts, zero.source, wanted) else None


def _carries_a_gradient(facts: Facts, source: Data, wanted: Data) -> bool:
    if source.flags & GRADIENT:
        return True
    made = made_by(source, RESHAPED | words("normalize getitem"))
    if not supplied.is_parameter(made):
        return False
    if supplied.is_called_here(facts, made):
        return any(value.flags & GRADIENT for value in supplied.values_for(facts, made))
    # A forward that makes one number of its first input is a loss.
    declared = syntax.positional_parameters(supplied.function_of(made))
    is_a_loss = wanted.op == "return" and any(map(_is_one_number, wanted.inputs[:1]))
    return is_a_loss and made.site.node in declared[:2]


def _is_one_number(result: Data) -> bool:
    total = algebra.unscaled(algebra.negated(result) or result)
    total = total.operand if total.op == "div" and total.operand else total
    is_whole = total.op in _SUMS and len(total.arguments.values()) == 1
    return is_whole or total.op in ops.ELEMENTWISE_LOSSES or total.op.endswith("_loss")


def _zero(facts: Facts, value: Data, summed: tuple[int, ...], depth: int) -> Zero | None:
    """`summed` are the axes along which the value must be zero throughout."""
    step = algebra.unscaled(value) if not summed else made_by(value, ops.CASTS)
    operand = algebra.squared(step) or (step.operand if _keeps_zeros(step) else None)
    if not depth:
        return None
    if operand is not None:
        return _zero(facts, operand, summed, depth - 1)
    if step.op in _SUMS and step.operand is not None:
        axis = as_int(step.argument(1, "dim") or step.arguments.keyword("axis"))
        return None if axis is None or summed else _zero(facts, step.operand, (axis,), depth - 1)
    if step.op == "mul":
        return _masked(facts, step, summed)
    if step.op not in ("add", "sub", "addmm"):
        return None
    if points := distances.within(facts, step, summed):
        return Zero(step, points, "each item's distance to itself is zero")
    return _of_both(facts, step, summed, depth)


def _keeps_zeros(step: Data) -> bool:
    """`clamp` passes the gradient of a value right on its bound."""
    is_floored = step.op in ("clamp", "clamp_min") and number(step.argument(1, "min")) == 0
    return is_floored or step.op == "abs"


def _masked(facts: Facts, product: Data, summed: tuple[int, ...]) -> Zero | None:
    left, right = sides(product)
    if type(left) is not Data or type(right) is not Data:
        return None
    for values, mask in ((left, right), (right, left)):
        if not masks.has_zeros(facts, mask) or made_by(values, RESHAPED).op in _SELECTING:
            continue
        if all(_is_constant_along(mask, axis) for axis in summed):
            return Zero(product, values, "zero wherever the mask is")
    return None


def _is_constant_along(mask: Data, axis: int) -> bool:
    for step in algebra.rearrangements(mask):
        if axes := algebra.new_axes(step):
            parts = getattr(step.argument(1), "items", ())
            return axis in axes or (axis == -1 and len(parts) - 1 in axes)
        if step.op not in ops.CASTS | ops.MOVES | words("move expand expand_as"):
            break
    return False


def _of_both(facts: Facts, step: Data, summed: tuple[int, ...], depth: int) -> Zero | None:
    """`dx ** 2 + dy ** 2` and `x * mask - y * mask`, whose terms are zero at the same places."""
    left, right = sides(step)
    if step.op == "addmm" or type(left) is not Data or type(right) is not Data:
        return None
    first, second = (_zero(facts, side, summed, depth // 2) for side in (left, right))
    if first is None or second is None or first.step.op != second.step.op:
        return None
    used = [{masks.origin(each) for each in zero.step.inputs} for zero in (first, second)]
    if first.step.op == "mul" and used[0].isdisjoint(used[1]):
        return None
    return first if first.source.flags & GRADIENT else second


def _guarded_outside(facts: Facts, root: Data) -> Zero | None:
    """A guard says that the author expects zeros."""
    forms = reach([root], lambda step: (u for u in consumers(step) if u.op in RESHAPED))
    guard = next((user for form in forms for user in consumers(form) if _is_a_guard(user)), None)
    assert root.operand is not None
    if guard is None or not (algebra.squared(root.operand) or root.operand.op in _SUMS | {"var"}):
        return None
    for step in reach([root.operand], lambda each: _operands_of(facts, each)):
        if step.op in _SELECTING or step.op in ops.CLAMPS or step.op == "add":
            return None
    if _pools_a_whole_map(root.operand) or not _can_vanish(facts, root.operand):
        return None
    sources = reach([root.operand], lambda each: _operands_of(facts, each))
    source = next((each for each in sources if each.flags & GRADIENT and _is_linear(each)), None)
    reason = "this guard comes too late for the gradient"
    return Zero(guard, source, reason, is_certain=False) if source else None


def _pools_a_whole_map(value: Data) -> bool:
    """Whether it is a sum or a variance over several axes, where one zero row is not enough."""
    if value.op not in _SUMS and value.op != "var":
        return False
    axes = value.argument(1, "dim") or value.arguments.keyword("axis")
    return axes is None or (type(axes) is Seq and len(axes.items) > 1)


def _can_vanish(facts: Facts, value: Data) -> bool:
    def operands(step: Data) -> list[Data]:
        return [] if backpropagation.is_a_weight(step) else _operands_of(facts, step)

    return any(
        _can_cancel(step) if operands(step) else not _is_drawn_at_random(facts, step)
        for step in reach([value], operands)
    )


def _can_cancel(step: Data) -> bool:
    """Two items may be equal, or a factor zero, but nothing makes all entries equal their mean."""
    tensors = [each for each in step.inputs if not algebra.is_factor(each)]
    if step.op == "sub":
        return tensors[-1].op != "mean" or tensors[-1].operand is not step.operand
    return step.op == "mul" and len(set(tensors)) > 1


def _is_drawn_at_random(facts: Facts, step: Data) -> bool:
    """Whether a bias or a weight keeps it off zero, whatever the input."""
    layer = step.layer
    if layer is None or step.op == "parameter":
        made = (each.op for each in lineage(step))
        return backpropagation.is_a_weight(step) and not any("zeros" in op for op in made)
    weights = (each for each in facts.ops(["parameter"]) if each.layer is layer)
    if any(user.in_place for weight in weights for user in weight.users):  # perhaps to zeros
        return False
    if step.op == "embedding":
        return layer.arguments.get(2, "padding_idx") is None
    bias = layer.arguments.get(2 if step.op == "linear" else 7, "bias")
    return step.range == RAW and (bias is None or is_constant(bias, True))


def _operands_of(facts: Facts, step: Data) -> list[Data]:
    if supplied.is_parameter(step):
        return supplied.values_for(facts, step)
    return [e for e in step.inputs if not algebra.is_factor(e)] if step.op in _KEEPING_ZEROS else []


def _is_linear(step: Data) -> bool:
    """What another Module returns may have been through a `relu`."""
    is_raw = step.range == RAW and step.op not in _KEEPING_ZEROS
    return is_raw or step.op in _LINEAR or backpropagation.is_a_weight(step)


def _is_a_guard(step: Data) -> bool:
    if step.op in ops.COMPARISONS:
        return _chooses_around_zero(step)
    if step.op not in ("add", "clamp", "clamp_min"):
        return False
    bounds = sides(step) if step.op == "add" else [step.argument(1, "min")]
    return any(0 < (number(bound) or 0) <= _LARGEST_GUARD for bound in bounds)


def _chooses_around_zero(test: Data) -> bool:
    """As in `where(length > 0, x / length, 0)`."""
    bounds = (number(side) for side in sides(test))
    if not any(bound is not None and 0 <= bound <= _LARGEST_GUARD for bound in bounds):
        return False
    forms = reach([test], lambda step: (u for u in step.users if u.op in RESHAPED))
    return any(u.op == "where" and u.argument(0, "condition") is f for f in forms for u in f.users)
