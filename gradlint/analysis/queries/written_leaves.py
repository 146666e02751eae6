"""Leaves that require grad and are changed in place."""

from __future__ import annotations

from gradlint.analysis.queries import certainty, demands, ordering, overwritten, spelling, tape
from gradlint.analysis.queries.non_leaves import uses_gradient_of
from gradlint.analysis.torch import aliasing, switches
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version, next_versions, reach


def written_leaves(facts: Facts) -> list[tuple[Data, Data]]:
    """Return each recorded change in place of a leaf that requires grad, with the leaf."""
    changes = facts.once(overwritten.writes)
    found = {write: leaf for write, target in changes if (leaf := _leaf(facts, write, target))}
    # Of `w.mul_(a).add_(b)`, the first will do.
    return [(write, leaf) for write, leaf in found.items() if leaf not in found]


def _leaf(facts: Facts, write: Data, target: Data) -> Data | None:
    if not write.context.records_graph or switches.kind_in(write.context) not in (
        "",
        switches.ENABLED,
    ):
        return None
    leaf = target
    while (base := aliasing.viewed(first_version(leaf), graph=True)) is not None:
        leaf = base
    if not (_is_trained_leaf(facts, leaf) or _is_updated_by_hand(write, leaf)):
        return None
    # A view does not show what has become of the flag since it was made.
    later = reach([leaf], next_versions)
    if leaf is not target and any(each.requires_grad is False for each in later):
        return None
    is_certain = switches.is_set_by_blocks(facts, enabled=True) and _is_recorded_today(
        facts, write, leaf
    )
    return leaf if is_certain and not overwritten.may_be_skipped(facts, write, write) else None


def _is_trained_leaf(facts: Facts, data: Data) -> bool:
    made = first_version(data)
    if made.op != "parameter":
        return bool(data.requires_grad and data.leaf)
    is_asked = any(u.op == "is_requires_grad" for v in certainty.versions(made) for u in v.users)
    # Unknown code may have put a computed weight in its place.
    if is_asked or made.layer is None or (made.layer.escaped and not made.inputs):
        return False
    return data.requires_grad is not False and tape.tape_of(facts).is_live(made)


def _is_updated_by_hand(write: Data, data: Data) -> bool:
    """Whether it is a parameter of a model that is not known, and its own gradient is applied."""
    made = first_version(data)
    is_listed = made.op == "getitem" and made.operand is not None
    if not (is_listed and made.operand and spelling.method_name(made.operand) == "parameters"):
        return False
    return data.requires_grad is not False and uses_gradient_of(write, data)


def _is_recorded_today(facts: Facts, write: Data, leaf: Data) -> bool:
    """A function that only edits weights may have a caller, out of sight, under `no_grad`."""
    made = first_version(leaf)
    origin = made.layer.context if made.op == "parameter" and made.layer else made.context
    is_own = origin.block.root is write.context.block.root and made.op not in ("getitem", "unknown")
    known = ordering.known_at(write)
    if known is not None and write.context.in_module_forward and not write.context.for_one_caller:
        return demands.is_for_training(facts, known, write)
    return known is not None and (is_own or bool(demands.backwards_in(facts, write)))
