"""Collectives whose output is the only way from a loss to the weights behind their input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradlint.analysis.queries import demands, gradients, non_leaves, ordering, paths
from gradlint.analysis.torch import autograd
from gradlint.analysis.torch.flow import KEEPS_VALUES, chain
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.cuts import Collective
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.context import MODULE_FORWARD
from gradlint.analysis.trace.data import GRADIENT, Data, tensors_then
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import lineage, reach

_SAME_GRAPH = KEEPS_VALUES - ops.DETACHING


class CutByCollective(NamedTuple):
    call: Data
    sent: Data
    demand: Data


def cuts(facts: Facts) -> Iterator[CutByCollective]:
    calls = [step for step in facts.ops(["call"]) if type(step.detail) is Collective]
    received = {call: _received(call) for call in calls}
    everything = {each for filled in received.values() for each in filled}
    for call, filled in received.items():
        sent = _sent(call)
        if (
            sent is None
            or call.context.role not in ("", MODULE_FORWARD)
            or call.context.expects_error
        ):
            continue
        for demand in _demands(facts, call):
            starts = paths.losses_of(demand) if demand.op != "return" else demand.inputs
            graph = _behind(starts, everything, ordering.known_at(call, demand) or frozenset())
            if not graph.isdisjoint(filled) and not _has_a_live_way(graph, everything, sent):
                yield CutByCollective(call, sent, demand)
                break


def _received(call: Data) -> list[Data]:
    """Return the buffers as they are once it has filled them."""
    assert type(call.detail) is Collective
    buffers = tensors_then(call.argument(0, call.detail.output))
    return [u for each in buffers for u in each.users if u.op == "escape" and u.site == call.site]


def _sent(call: Data) -> Data | None:
    assert type(call.detail) is Collective
    given = tensors_then(call.argument(1, call.detail.input))
    return gradients.carrier_in([step for each in given for step in chain(each, _SAME_GRAPH)])


def _demands(facts: Facts, call: Data) -> list[Data]:
    found = [
        each for each in demands.backwards_in(facts, call) if paths.are_in_order(facts, call, each)
    ]
    known = ordering.known_at(call)
    # A forward that gathers under `no_grad` means its result to have no graph.
    if (
        known is not None
        and call.context.records_graph
        and demands.is_for_training(facts, known, call)
    ):
        found += [
            each
            for each in demands.exits_in(facts, call, live=False)
            if paths.are_in_order(facts, call, each)
        ]
    return found


def _behind(results: Iterable[Data], received: set[Data], known: Known) -> set[Data]:
    def before(step: Data) -> Iterable[Data]:
        if step.op == "join":
            return [each for each, _ in paths.alternatives(step, known)] or step.inputs
        # Under `no_grad`, a helper still puts the parts together.
        passes = gradients.passes_gradient(step) or step.context.no_grad
        return (
            step.inputs if passes and step.op not in ops.DETACHING and step not in received else ()
        )

    return set(reach(results, before))


def _has_a_live_way(graph: set[Data], received: set[Data], sent: Data) -> bool:
    """Whether the local tensor, or any model's output, is used beside what was received."""
    later = set(reach(graph & received, lambda step: (u for u in step.users if u in graph)))
    # The gradient of what was received may be passed on by hand.
    if any(non_leaves.reads_gradient(user) for step in later for user in step.users):
        return True
    behind = set(lineage(sent))
    # Unknown code may put the local tensor back, or be a Function with a backward of its own.
    return any(step.op == "call" and step.flags & GRADIENT for step in later) or any(
        step.flags & GRADIENT
        and (step in behind or step.op == "module" or autograd.weights_of(step))
        for step in graph - later
    )
