"""Casts and moves that would change nothing if their result were kept."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import later_uses, spelling
from gradlint.analysis.queries.residence import is_spelt_as_a_device
from gradlint.analysis.queries.whole_run import CONVERTING
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.graph import consumers, reach

_PLAIN_KEYWORDS = {"device", "non_blocking"}


def is_converted_already(cast: Data, tensor: Data) -> bool:
    if cast.op in dtypes.CAST_METHODS:
        return cast.dtype == tensor.dtype
    place = tensor.place
    if _only_moves(cast) and cast.device == place:
        return True
    # A target of which nothing is known may be a dtype, which what is computed need not keep.
    is_kept = place is tensor or _only_moves(cast) or is_spelt_as_a_device(cast.site.node)
    return is_kept and type(place) is Data and _are_alike(place, cast)


def _only_moves(step: Data) -> bool:
    is_move = step.op == "move" or (step.op in ops.MOVES and step.op != "pin_memory")
    return is_move and step.arguments.keywords.keys() <= _PLAIN_KEYWORDS


def _are_alike(step: Data, cast: Data) -> bool:
    """Whether a step asks for all that a cast does."""
    if step.op not in CONVERTING:
        return False
    if _only_moves(cast) and cast.device is not None:
        return step.device == cast.device
    is_same_call = step.op == cast.op and cast.arguments.complete
    return is_same_call and step.arguments.values()[1:] == cast.arguments.values()[1:]


def is_missed(cast: Data, tensor: Data, receiver: cst.BaseExpression) -> bool:
    """Whether anything may go on to use the tensor as it is."""
    source, node = cast.site
    roots = later_uses.roots(receiver)
    if not roots:
        return False
    name = roots[0].value
    if later_uses.is_shared(source, node, name):
        return True
    mentions = later_uses.mentions(source, node, {name})
    if mentions:
        return not _converted_again(cast, tensor).issuperset(mentions)
    # A caller, an object or a collection still holds it.
    binders = order.binders(source, name, order.scope_of(source, node))
    return "." in syntax.dotted(receiver) or any(type(b) in (cst.Param, cst.For) for b in binders)


def _converted_again(cast: Data, tensor: Data) -> set[cst.Name]:
    """Return the mentions of a variable such as the `x` of `x.detach().cpu()`."""
    detached = reach([tensor], lambda each: [u for u in consumers(each) if u.op == "detach"])
    steps = (user for each in detached for user in consumers(each) if not user.dropped)
    receivers = (spelling.receiver(step) for step in steps if _are_alike(step, cast))
    return {root for each in receivers if each for root in later_uses.roots(each)}
