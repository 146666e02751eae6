"""Whether the code that uses a tensor goes on working when its dtype or device changes.

Only operations that are known not to mind count as harmless.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.torch import layers
from gradlint.analysis.torch.casts import dtype_argument, is_dtype
from gradlint.analysis.torch.flow import same_dtype_users
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.shapes import is_basic_index
from gradlint.analysis.torch.tables import dtypes, ops, premises, rows
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import META, NUMBER, Data, leaves, usual_value
from gradlint.analysis.trace.graph import first_version, nearest, reach
from gradlint.analysis.trace.values import as_number

# Nothing that follows depends on their operand's dtype.
_ENDS = ops.CASTS.union(
    ops.BOOLEAN - {"isclose"}, ops.RANKING, ops.TO_PYTHON, words("nonzero assert not test")
)
_CARRIES_ANY_FLOAT = premises.KEEPS_DTYPE & premises.TAKES_ANY_FLOAT
_FOLLOWS_ITS_OPERAND = premises.TAKES_ANY_FLOAT - {"where", "embedding"} | {"saved"}
_PROMOTING = frozenset(op.name for op in ops.COMPUTING if op.floats == rows.PROMOTED) - {
    "where",
    "embedding",
}
_LIMITS = words("attribute neg div mul")
_ONLY_SHOW = (cst.Comparison, cst.ComparisonTarget, cst.Assert, cst.FormattedStringExpression)


def uses_that_mind_the_dtype(
    uses: Iterable[tuple[Data, Data]], accepts: Callable[[Data, Data], bool]
) -> Iterator[Data]:
    """Yield the steps that may raise once a value has another float dtype.

    `uses` pairs the value with its first users. `accepts(value, step)` vouches for a step.
    """
    pending = list(uses)
    seen = set(pending)
    for value, step in pending:
        if _lends_its_dtype(value, step):
            yield step
        if is_an_end(step) or step.kind == META:
            continue
        if not _takes_any_float(value, step):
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


def uses_of(value: Data, users: Iterable[Data] | None = None) -> list[tuple[Data, Data]]:
    """Pair a value with those of its users that take its contents or its dtype."""
    given = value.users if users is None else users
    return [(value, user) for user in given if user.kind != META or user.op == "dtype"]


def _lends_its_dtype(value: Data, step: Data) -> bool:
    """Whether another tensor may get it, as in `y.type_as(x)` and `y.to(x.dtype)`."""
    if step.op != "dtype":
        return step.op in ops.CASTS and step.operand is not value
    around = list(order.enclosing(*step.site))
    return type(around[0]) not in _ONLY_SHOW and not _is_print(around[1])


def _is_print(node: cst.CSTNode) -> bool:
    return type(node) is cst.Call and syntax.dotted(node.func) == "print"


def is_an_end(step: Data) -> bool:
    return step.op in _ENDS or step.op.startswith("python.") or _is_print(step.site.node)


def _takes_any_float(value: Data, step: Data) -> bool:
    if step.op == "setitem":
        is_copy = is_basic_index(step.argument(1)) or is_scalar(step.argument(2) or step)
        return is_copy and value not in leaves(step.argument(1) or step)
    if step.op in _CARRIES_ANY_FLOAT:
        # Its other operands are indexes and masks, and a dtype reinterprets its bits.
        return step.operand is value and not is_dtype(step.argument(1))
    if step.op == "where":
        return step.argument(0) is not value
    return step.op in premises.TAKES_ANY_FLOAT or step.op in ops.BOOKKEEPING


def overflows_half(step: Data) -> bool:
    """Whether it puts a number into a tensor that half precision cannot hold."""
    given = [] if step.op in ops.SIZED_FACTORIES else step.arguments.values()
    items = [leaf for value in given for leaf in leaves(value)]
    if any(type(item) is Data and nearest(item, _scaled, _is_finfo) for item in items):
        return True
    numbers = (as_number(usual_value(item)) or 0 for item in items)
    return any(premises.LARGEST_HALF < abs(number) < math.inf for number in numbers)


def _scaled(step: Data) -> list[Data]:
    return [step.operand] if step.op in _LIMITS and step.operand is not None else []


def _is_finfo(step: Data) -> bool:
    return step.op == "finfo"


def is_last_use(source: Data | None, step: Data) -> bool:
    """Whether nothing later uses the array or tensor whose memory a step's result may share."""
    return source is None or source.users[-1] is step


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
    return step.layer is not None and step.op != "attribute" and layers.has_weights(step.layer)


def dtype_sources(value: Data) -> set[Data]:
    """Return the tensors that decide a value's dtype, once integers have become float32."""

    def deciding(step: Data) -> list[Data]:
        if step.op in _PROMOTING and not step.in_place:
            return [o for o in step.inputs if not is_scalar(o) and o.dtype not in dtypes.DISCRETE]
        if step.op == "join":
            return list(step.inputs)
        passes = step.in_place or step.op in _FOLLOWS_ITS_OPERAND
        is_cast = dtype_argument(step) is not None
        return [step.operand] if passes and step.operand and not is_cast else []

    steps = reach([value], deciding)
    return {first_version(step) for step in steps if not deciding(step) and step.kind != NUMBER}


def have_one_dtype(one: Data, other: Data) -> bool:
    sources = dtype_sources(one)
    return len(sources) == 1 and sources == dtype_sources(other)


def has_the_models_dtype(value: Data) -> bool:
    """Whether it is a weight, comes out of a layer, or goes as it is into one."""

    def enters_a_layer(source: Data) -> bool:
        uses = ((step, user) for step in reach([source], same_dtype_users) for user in step.users)
        strict = ((s, u) for s, u in uses if u.op in premises.NEEDS_ONE_DTYPE)
        return any(user.operand is step and has_weights(user) for step, user in strict)

    return all(
        source.op == "parameter"
        or (has_weights(source) and not _is_under_autocast(source))
        or enters_a_layer(source)
        for source in dtype_sources(value)
    )


def _is_under_autocast(step: Data) -> bool:
    if step.context.autocast:
        return True
    items = (item for node in order.enclosing(*step.site) for item in getattr(node, "items", ()))
    return any("autocast" in step.site.source.code(item) for item in items)
