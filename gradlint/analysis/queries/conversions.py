"""Whether a cast or move whose result is dropped could take effect without harm."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, tolerance
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.casts import is_dtype, target_of
from gradlint.analysis.torch.flow import viewed
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.tables import dtypes, ops, premises
from gradlint.analysis.trace.data import Data, leaves
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, first_version, reach
from gradlint.analysis.trace.values import UNKNOWN, Instance

_Use = tuple[Data, Data]


def can_take_effect(facts: Facts, cast: Data) -> bool:
    tensor = cast.operand
    if tensor is None or tensor.requires_grad or tensor.op in ("parameter", "Parameter", "buffer"):
        return False
    made = first_version(tensor)
    if (viewed(made) or made.op in ("from_numpy", "as_tensor")) and not tolerance.is_last_use(
        made.operand, made
    ):
        return False
    uses = _later_uses(cast, tensor)
    # Whoever else holds the tensor would no longer see such a change.
    if any(step.in_place or step.op == "requires_grad" for _, step in uses):
        return False
    uses = [(value, step) for value, step in uses if not _only_looks(step)]
    moves = _may_move(cast)
    if moves and any(_meeting_others(cast, uses)):
        return False
    if cast.dtype in dtypes.FLOATS and tensor.dtype not in dtypes.FLOATS:
        # Python's `range` and indexes need the integer.
        steps = reach((step for _, step in uses), consumers)
        to_python = any(step.op in ops.TO_PYTHON for step in steps)
        if to_python and not certainty.is_float(facts, tensor, cast.site.node):
            return False
    if cast.dtype in dtypes.FLOATS or cast.op == "move" or cast.op in ops.MOVES:
        return not any(tolerance.uses_that_mind_the_dtype(uses, partial(_agrees, cast)))
    return cast.dtype in dtypes.DISCRETE and all(_wants_indexes(cast, *use) for use in uses)


def _later_uses(cast: Data, tensor: Data) -> list[_Use]:
    source, node = cast.site
    # The next turn of a loop, or the next call of a method, repeats the earlier uses.
    repeats = order.loops_around(source, node, but_not=_made_at(cast, tensor)) or _is_attribute(
        cast
    )
    first = 0 if repeats else tensor.users.index(cast)
    later = [v for v in certainty.versions(tensor) if v is not tensor and v.born >= cast.born]
    uses = tolerance.uses_of(tensor, (user for user in tensor.users[first:] if user is not cast))
    return uses + [use for version in later for use in tolerance.uses_of(version)]


def _made_at(cast: Data, tensor: Data) -> cst.CSTNode:
    source, node = first_version(tensor).site
    return node if source is cast.site.source else cast.site.source.tree


def _is_attribute(cast: Data) -> bool:
    return syntax.callee(cast.site.node).count(".") > 1


def _only_looks(step: Data) -> bool:
    node = step.site.node
    return (
        step.op == "attribute" and type(node) is cst.Attribute and node.attr.value.startswith("is_")
    )


def _may_move(cast: Data) -> bool:
    if cast.op in dtypes.CAST_METHODS:
        return False
    device = target_of("to", cast.arguments, skip=1).device
    return cast.op != "to" or (device is not None and not is_dtype(device))


def _meeting_others(cast: Data, uses: list[_Use]) -> Iterator[Data]:
    """Yield the steps at which the moved tensor meets one that may not be there."""

    def onwards(step: Data) -> list[Data]:
        is_back = step.op == "cpu" or step.op in ops.TO_PYTHON or tolerance.has_weights(step)
        return [] if is_back else consumers(step)

    def is_there(other: Data) -> bool:
        from_model = other.layer is not None and _is_converted_alike(other.layer, cast)
        return from_model or _spelling(other) == _spelling(cast)

    own = {value for value, _ in uses}
    steps = list(reach((step for _, step in uses), onwards))
    own.update(steps)
    for step in steps:
        if step.op not in ("return", "store", "call", "join"):
            others = (other for other in tolerance.other_tensors(step, step) if other not in own)
            yield from (step for other in others if not is_there(other))


def _spelling(step: Data) -> str:
    """Return the `.to(device)` of `x.to(device)`."""
    source, node = step.site
    if type(node) is not cst.Call or type(node.func) is not cst.Attribute:
        return ""
    return source.text[source.span(node.func.attr)[0] : source.span(node)[1]]


def _agrees(cast: Data, value: Data, step: Data) -> bool:
    if step.op in ops.ELEMENTWISE_LOSSES:
        return cast.op == "move" or cast.op in ops.MOVES
    if tolerance.has_weights(step):
        return step.layer is not None and _is_converted_alike(step.layer, cast)
    others = tolerance.other_tensors(value, step)
    is_known = step.op in premises.NEEDS_ONE_DTYPE and cast.dtype is not None
    return is_known and any(other.dtype == cast.dtype for other in others)


def _is_converted_alike(layer: Instance, cast: Data) -> bool:
    family = with_holders(layer)
    conversions = [site for each in family for site in each.conversions]
    if not conversions:
        return cast.op == "float" and not any(each.escaped for each in family)
    source, node = conversions[-1]
    return source.code(node).endswith(f".{_spelling(cast)}")


def _wants_indexes(cast: Data, value: Data, step: Data) -> bool:
    if step.op == "return" or (tolerance.is_an_end(step) and step.op not in ops.BOOLEAN):
        return True
    # cross_entropy also takes probabilities, which have an axis for the classes.
    is_classes = step.op == "nll_loss" or (step.op == "cross_entropy" and value.rank == 1)
    is_target = is_classes and step.argument(1, "target") is value
    is_index = step.op == "getitem" and value in leaves(step.argument(1) or UNKNOWN)
    was_no_mask = value.dtype is not None and value.dtype not in ("bool", "uint8")
    is_lookup = step.op == "embedding" and step.operand is value
    return cast.dtype == "int64" and (is_target or is_lookup or (is_index and was_no_mask))
