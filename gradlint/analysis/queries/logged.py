"""Tensors of a training step that are kept, with their graph, beyond its backward."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gradlint.analysis.queries import kept, ordering, spelling
from gradlint.analysis.queries.kept import Keep
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import autograd, effects
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.conditions import identity
from gradlint.analysis.trace.data import ARRAY, GRADIENT, META, NUMBER, Data, tensors_then
from gradlint.analysis.trace.events import Block, Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import is_constant


class KeptGraph(NamedTuple):
    """`site` keeps a tensor of a backward's graph. `place` is that, or the call leading there."""

    keep: Keep
    backward: Event
    site: Site
    place: Site


def kept_graphs(facts: Facts) -> Iterator[KeptGraph]:
    reached = kept.backwards(facts)
    by_turn: dict[Block, list[Event]] = {}
    for event in filter(_is_final, reached):
        for block in event.context.block.outwards():
            by_turn.setdefault(block, []).append(event)
    if not by_turn:
        return
    freezes = any(e.kind == effects.FREEZE and not is_constant(e.value, True) for e in facts.events)
    # Two reads of `result["loss"]` are one tensor.
    live = cache(lambda backward: set(map(identity, _requiring_grad(backward, freezes))))
    for keep in kept.keeps(facts):
        for backward in by_turn.get(keep.turn, ()):
            if live(backward).isdisjoint(map(identity, kept.graph_kept(keep, backward))):
                continue
            site = kept.site_of(keep)
            if site is not None and not _may_be_trained(keep, reached):
                yield KeptGraph(keep, backward, site, _place(keep, backward) or site)
            break


def _is_final(backward: Event) -> bool:
    """Whether it frees its graph, so that no caller can run another through what is kept."""
    call = backward.step
    if call is None or call.op != "backward":
        return False
    given = (call.argument(2, "retain_graph"), call.argument(3, "create_graph"))
    return all(each is None or is_constant(each, False) for each in given)


def _may_be_trained(keep: Keep, reached: dict[Event, set[Data]]) -> bool:
    if type(keep.moment) is Data:
        return any(keep.moment in steps or keep.again in steps for steps in reached.values())
    others = (steps for event, steps in reached.items() if not kept.is_in(event, keep.turn))
    return any(not steps.isdisjoint(keep.values) for steps in others)


def _requiring_grad(backward: Event, freezes: bool) -> set[Data]:
    """Return the steps that have a graph, given that the backward runs."""
    known = ordering.known_at(backward) or frozenset()

    def sources(step: Data) -> list[Data]:
        if step.op == "div" or step.op in ops.ELEMENTWISE_LOSSES:
            return [step.operand] if step.operand and not _has_rival(step) else []
        if step.op == "call" and spelling.method_name(step) == "scale":
            return tensors_then(step.argument(1))
        if step.op == "call":
            return [each for each in step.inputs if each.op == "module" and not freezes]
        tensors = [each for each in step.inputs if each.kind not in (NUMBER, META, ARRAY)]
        if step.op == "join" and not any(autograd.parents(step, known)):
            return [each for each in tensors if all(_is_made_from(t, each) for t in tensors)]
        found = list(autograd.parents(step, known))
        if step.op == "module" or step.layer is not None:
            return []  # the weights may be all that requires grad
        if len(found) == 1:
            return found
        is_a_sum = step.op in ("add", "sub", "mul")
        return [each for each in found if each.flags & GRADIENT and is_a_sum and not freezes]

    assert backward.step is not None
    # An accelerator's `backward` takes the loss as its argument.
    given = [each for each in backward.step.inputs[1:2] if each.flags & GRADIENT]
    losses = tensors_then(backward.subject)
    is_a_helper = given and not any(each.flags & GRADIENT for each in losses)
    return set(reach(given if is_a_helper else losses, sources))


def _has_rival(step: Data) -> bool:
    """Whether the gradient may come by another operand than the first."""
    return not step.inputs[0].flags & GRADIENT and any(s.flags & GRADIENT for s in step.inputs)


def _is_made_from(step: Data, source: Data) -> bool:
    return step is source or (step.operand is source and autograd.is_recorded(step))


def _place(keep: Keep, backward: Event) -> Site | None:
    """A meter serves many callers, so the fault lies with the one that hands it the tensor."""
    own = backward.context.calls
    return next((call for call in keep.moment.context.calls if call not in own), None)
