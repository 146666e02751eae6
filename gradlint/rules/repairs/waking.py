"""Whether a tensor that had no graph can be given one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gradlint.analysis.queries import tape
from gradlint.analysis.torch import autograd
from gradlint.analysis.torch.tables import cuts, ops
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, next_versions, reach

# Beside ops and layers, these take a tensor that requires grad.
_TOLERANT = ("join", "move", "module", "scale", "backward", "python.float", "item", "tolist")


def carrying(step: Data) -> Iterator[Data]:
    return (u for u in consumers(step) if u.op in ("join", "module") or autograd.is_recorded(u))


def woken_by(facts: Facts, start: Data) -> list[Data]:
    """Return the steps that require grad only if `start` does."""
    record = tape.tape_of(facts)
    later = set(reach([start], carrying))

    def has_own_graph(step: Data) -> bool:
        is_source = step.op != "join" and record.source_of(step) is step
        return is_source or any(record.is_live(e) for e in step.inputs if e not in later)

    return list(reach([start], lambda step: (u for u in carrying(step) if not has_own_graph(u))))


def may_require_grad(facts: Facts, woken: list[Data], *, or_to: str = "") -> bool:
    """Whether no Module keeps them, and each use allows for it or is the op `or_to`."""
    is_kept = any(each.value in woken for each in facts.assignments)
    uses = ((user, step) for step in woken for user in consumers(step) if user.op != or_to)
    return not is_kept and all(_allows(*use) for use in uses)


def _allows(user: Data, step: Data) -> bool:
    if user.op in cuts.REFUSING_A_GRAPH or "out" in user.arguments.keywords:
        return False
    if (row := ops.ROWS.get(user.op)) is not None and "target" in row.parameters:
        return step in (user.argument(0, "input"), user.argument(1, "target"))  # not a weight
    is_known = user.op in ops.ROWS or user.op in _TOLERANT or user.layer is not None
    return is_known or user.op.startswith("distributions.")


def is_changed_later(tensors: Iterable[Data]) -> bool:
    later = (each for data in tensors for each in reach(next_versions(data), next_versions))
    return any(each.in_place for each in later)
