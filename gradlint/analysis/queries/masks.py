"""Masks, whether one may be empty, and whether the code allows for that."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import algebra, supplied
from gradlint.analysis.syntax import order
from gradlint.analysis.torch import casts
from gradlint.analysis.torch.flow import KEEPS_VALUES, chain, made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, NUMBER, TENSOR, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import lineage, reach
from gradlint.analysis.trace.values import Const

SAME_ENTRIES = KEEPS_VALUES | words("getitem repeat")
_NEGATING = words("bitwise_not logical_not")
_BOTH = words("bitwise_and logical_and mul")
_PATTERNS = words("eye tril triu")
_CONSTANT = words("ones ones_like new_ones full full_like new_full arange setting")
# What a Module keeps is not data.
_FIXED = words("attribute buffer setting join")
_COUNTING = words("sum count_nonzero any all nonzero where masked_select mean max min")
_AS_A_NUMBER = words("item python.float python.int")
_FOLLOWED = SAME_ENTRIES | _NEGATING | _BOTH | _COUNTING | _AS_A_NUMBER
_REPAIRING = words("nan_to_num isnan isfinite where masked_fill setitem nanmean nansum")


def origin(mask: Data) -> Data:
    """Return the step that decided a mask's entries, whichever way round."""
    return forms(mask)[-1]


def forms(mask: Data) -> list[Data]:
    """Return a mask, and the steps back to its origin."""
    steps = [mask]
    while True:
        step = steps[-1]
        # In `batch["mask"]` and `x, mask = batch`, the parts have nothing in common.
        is_a_part = step.op == "getitem" and step.kind != TENSOR and type(step.argument(1)) is Const
        is_same = step.op in SAME_ENTRIES | _NEGATING and not is_a_part
        before = step.operand if is_same else algebra.taken_from_one(step)
        if before is None:
            return steps
        steps.append(before)


def has_zeros(facts: Facts, mask: Data) -> bool:
    """Whether it holds ones and zeros."""
    made = origin(mask)
    if made.op in ops.BOOLEAN | ops.BITWISE | _PATTERNS | {"one_hot", "bernoulli"}:
        return True
    return _is_used_as_bools(mask) or any(has_zeros(facts, v) for v in _given(facts, made))


def _given(facts: Facts, made: Data) -> list[Data]:
    # A forward that calls itself would hand on its own parameter for ever.
    return [v for v in supplied.values_for(facts, made) if not supplied.is_parameter(origin(v))]


def _is_unseen(made: Data) -> bool:
    """Whether it comes from a caller or out of a batch."""
    return supplied.is_parameter(made) or made.op == "getitem"


def _is_used_as_bools(mask: Data) -> bool:
    """Whether unseen data is used as only a tensor of bools can be, or is cast to one."""
    made = origin(mask)
    shapes = reach([made], lambda step: _uses(step, SAME_ENTRIES)) if _is_unseen(made) else ()
    return any(
        user.op in _NEGATING | {"bool"} or (user.op == "masked_fill" and user.argument(1) is form)
        for form in shapes
        for user in form.users
    )


def emptiable(facts: Facts, mask: Data, depth: int = 4) -> Data | None:
    """Return the test of data by which a mask may hold no true entry."""
    made = origin(mask)
    if made.op in _BOTH and depth:
        found = [emptiable(facts, each, depth - 1) for each in made.inputs]
        is_mask = made.op != "mul" or all(has_zeros(facts, each) for each in made.inputs)
        return next(filter(None, found), None) if is_mask else None
    if made.op in ops.COMPARISONS:
        return made if _tests_data(made) else None
    given = _given(facts, made) if depth else []
    return next(filter(None, (emptiable(facts, each, depth - 1) for each in given)), None)


def _tests_data(test: Data) -> bool:
    """A tensor's own maximum, or a pattern such as a causal mask, always leaves an entry."""
    tensors = [v for v in algebra.sides(test) if type(v) is Data and not algebra.is_factor(v)]
    data = [each for each in tensors if made_by(each, SAME_ENTRIES).op != "arange"]
    if len(data) != 1 or test.kind in (ARRAY, NUMBER):
        return False
    made = origin(data[0])
    if made.op in ops.COMPARISONS:
        return _tests_data(made)
    steps = [step for step in lineage(data[0]) if step.kind != NUMBER]
    if made.op in _FIXED or any(step.op in _PATTERNS for step in steps):
        return False
    sources = (step for step in steps if all(each.kind == NUMBER for each in step.inputs))
    return any(step.op not in _CONSTANT for step in sources)


def is_given_as_flags(facts: Facts, mask: Data) -> bool:
    """Whether it is unseen data that is used as bools, or is cast as they are."""
    made = origin(mask)
    if not _is_unseen(made) or _given(facts, made):
        return False
    return _is_used_as_bools(mask) or any(map(_changes_dtype, forms(mask)))


def _changes_dtype(step: Data) -> bool:
    given = step.arguments.values()[1:]
    return step.op in ops.CASTS and (step.op != "to" or any(map(casts.is_dtype, given)))


def pads_keys(facts: Facts, mask: Data) -> Data | None:
    """Return what shows that a mask hides the same keys from every query."""
    test = emptiable(facts, mask)
    tested = [origin(each) for each in (test.inputs if test else ()) if not algebra.is_factor(each)]
    # In `mask == 0`, a parameter may as well be a causal mask.
    if test is not None and not any(_is_only_compared(each) for each in tested):
        return test
    steps = chain(mask, SAME_ENTRIES | _NEGATING | ops.COMPARISONS)
    is_spread = sum(len(algebra.new_axes(step)) for step in steps) > 1
    is_by_batch = not any(0 in algebra.new_axes(step) for step in steps)
    if supplied.is_parameter(steps[-1]) and is_spread and is_by_batch:
        return steps[-1]
    return next(filter(None, (emptiable(facts, each) for each in _given(facts, steps[-1]))), None)


def _is_only_compared(data: Data) -> bool:
    shapes = reach([data], lambda step: (u for u in step.users if u.op in SAME_ENTRIES))
    uses = (user for form in shapes for user in form.users if form in user.inputs)
    return supplied.is_parameter(data) and not any(u.op in ("embedding", "module") for u in uses)


def is_checked(mask: Data) -> bool:
    """Whether the code tests the mask's count, or that of another mask of the same tensor."""
    made = origin(mask)
    parts = [made, *(origin(each) for each in made.inputs if made.op in _BOTH)]
    tested = (each for part in parts if part.op in ops.COMPARISONS for each in part.inputs)
    twins = [u for each in tested for u in each.users if u.op in ops.COMPARISONS]
    masks = list(reach([*parts, *twins], lambda step: _uses(step, _FOLLOWED - _COUNTING - {"mul"})))
    counts = [
        count
        for each in masks
        for count in reach(_uses(each, _COUNTING), lambda step: _uses(step, _FOLLOWED - {"mul"}))
    ]
    if any(user.op in ops.COMPARISONS for count in counts for user in count.users):
        return True
    return any(_is_in_a_test(user) for each in (*masks, *counts) for user in _looks(each))


def _uses(step: Data, names: frozenset[str]) -> Iterator[Data]:
    return (user for user in step.users if user.op in names)


def _looks(step: Data) -> Iterator[Data]:
    yield from [step] if step.op in _COUNTING | _AS_A_NUMBER else ()
    yield from _uses(step, ops.COUNTS | ops.DESCRIPTIONS | words("not test assert and or"))


def _is_in_a_test(step: Data) -> bool:
    """Whether a condition holds it, or the variable to which it is assigned."""
    source, node = step.site
    if step.op in ("dim", "ndim", "dtype", "device") or type(node) is cst.Module:
        return False
    if step.op in ("not", "assert") or _is_within_a_test(step, node):
        return True
    statement = order.statement_of(source, node)
    targets = statement.targets if type(statement) is cst.Assign else ()
    names = {getattr(each.target, "value", None) for each in targets}
    scope = order.scope_of(source, node)
    return order.assigned_value(statement) is node and any(
        type(each) is cst.Name and each.value in names and _is_within_a_test(step, each)
        for each in syntax.variables(scope)
    )


def _is_within_a_test(step: Data, node: cst.CSTNode) -> bool:
    for whole in order.enclosing(step.site.source, node):
        if node is getattr(whole, "test", None):
            return True
        node = whole
    return False


def is_repaired(result: Data) -> bool:
    """Whether a NaN in it is looked for or overwritten."""
    shapes = reach([result], lambda step: _uses(step, SAME_ENTRIES))
    return any(user.op in _REPAIRING for form in shapes for user in form.users)
