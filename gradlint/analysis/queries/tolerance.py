"""Whether the code that uses a tensor goes on working when its dtype or device changes.

Only operations that are known not to mind count as harmless.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from gradlint.analysis import syntax
from gradlint.analysis.data import META, NUMBER, Data, leaves, usual_value
from gradlint.analysis.flow import consumers, first_version, reach
from gradlint.analysis.pytorch import layers
from gradlint.analysis.pytorch.promotion import is_scalar
from gradlint.analysis.pytorch.shapes import is_basic_index
from gradlint.analysis.tables import dtypes, ops, premises
from gradlint.analysis.tables.words import words
from gradlint.analysis.values import as_number

_BOOKKEEPING = words("join and or return store saved save_for_backward")
# Nothing that follows depends on their operand's dtype.
_ENDS = ops.CASTS.union(ops.BOOLEAN, ops.INDEXING, words("item tolist assert not test"))


def uses_that_mind_the_dtype(
    uses: Iterable[tuple[Data, Data]], accepts: Callable[[Data, Data], bool]
) -> Iterator[Data]:
    """Yield the steps that may raise once a value has another float dtype.

    `uses` pairs the value with its first users. `accepts(value, step)` vouches for a step.
    """
    pending = list(uses)
    seen = set(pending)
    for value, step in pending:
        if is_an_end(step):
            continue
        if not _takes_any_float(step):
            if not accepts(value, step):
                yield step
            if not (step.op in ops.WRITING and step.operand is value):
                continue
        elif overflows_half(step):
            yield step
        if not step.in_place or step.operand is value:
            following = [use for use in uses_of(step) if use not in seen]
            seen.update(following)
            pending += following


def uses_of(value: Data) -> list[tuple[Data, Data]]:
    return [(value, user) for user in consumers(value)]


def is_an_end(step: Data) -> bool:
    is_printed = (
        step.op == "call" and syntax.dotted(getattr(step.site.node, "func", None)) == "print"
    )
    return step.op in _ENDS or step.op.startswith("python.") or is_printed


def _takes_any_float(step: Data) -> bool:
    if step.op == "setitem":
        return is_basic_index(step.argument(1)) or is_scalar(step.argument(2) or step)
    return step.op in premises.TAKES_ANY_FLOAT or step.op in _BOOKKEEPING


def overflows_half(step: Data) -> bool:
    """Whether it puts a number into a tensor that half precision cannot hold."""
    given = [] if step.op in ops.SIZED_FACTORIES else step.arguments.values()
    numbers = (as_number(usual_value(leaf)) or 0 for value in given for leaf in leaves(value))
    return any(premises.LARGEST_HALF < abs(number) < math.inf for number in numbers)


def other_tensors(value: Data, step: Data) -> list[Data]:
    """Return the operands whose values meet this one's. An index is none of them."""
    others = [o for o in step.inputs if o is not value and o.kind != META and not is_scalar(o)]
    if step.op in ops.WRITING:
        return [other for other in others if other is step.operand or other is others[-1]]
    return others


def has_weights(step: Data) -> bool:
    """Whether a step is the call of a layer that may have weights."""
    if step.op == "module":
        return True
    spec = layers.spec_of(step.layer) if step.layer and step.op != "attribute" else None
    return step.layer is not None and spec is not None and layers.has_weights(step.layer, spec)


def dtype_sources(value: Data) -> set[Data]:
    """Return the tensors that decide a value's dtype, once integers have become float32."""

    def deciding(step: Data) -> list[Data]:
        if step.op in ops.ARITHMETIC | ops.JOINING | ops.CLAMPS and not step.in_place:
            return [o for o in step.inputs if not is_scalar(o) and o.dtype not in dtypes.DISCRETE]
        if step.op == "join":
            return list(step.inputs)
        passes = (
            step.in_place or step.op in premises.TAKES_ANY_FLOAT - {"where"} or step.op == "saved"
        )
        is_cast = step.arguments.keyword("dtype") is not None
        return [step.operand] if passes and step.operand and not is_cast else []

    steps = reach([value], deciding)
    return {first_version(step) for step in steps if not deciding(step) and step.kind != NUMBER}


def have_one_dtype(one: Data, other: Data) -> bool:
    sources = dtype_sources(one)
    return len(sources) == 1 and sources == dtype_sources(other)


def has_the_models_dtype(value: Data) -> bool:
    """Whether it is a weight, comes out of a layer, or goes as it is into one."""

    def kept(step: Data) -> Iterator[Data]:
        return (u for u in step.users if u.op in premises.KEEPS_DTYPE and u.operand is step)

    def enters_a_layer(source: Data) -> bool:
        uses = ((step, user) for step in reach([source], kept) for user in step.users)
        strict = ((s, u) for s, u in uses if u.op in premises.NEEDS_ONE_DTYPE)
        return any(user.operand is step and has_weights(user) for step, user in strict)

    return all(
        source.op == "parameter" or has_weights(source) or enters_a_layer(source)
        for source in dtype_sources(value)
    )
