"""Totals, lists and dicts that carry tensors from one pass of a loop into the next."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import ordering
from gradlint.analysis.queries.ordering import Moment
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import autograd, effects, uses
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import (
    ARRAY,
    META,
    NUMBER,
    TENSOR,
    Data,
    alternatives,
    tensors_then,
)
from gradlint.analysis.trace.events import PASS, Block, Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import attribute_read, consumers, reach
from gradlint.analysis.trace.values import UNKNOWN, Const, Map, Ref, Seq, Value

_GATHERING = frozenset(("add", "sub", "cat", "setitem"))
_CARRYING = _GATHERING | {"mul", "div", "join", "escape"}
# Those of a transformers model's result that always have a graph.
_FIELDS = ("loss", "logits", "last_hidden_state", "pooler_output")
_CUTTING = frozenset(("detach", "data", "item", "grad"))


class Keep(NamedTuple):
    """A step or an event that keeps `values` in one `turn` of a loop, and `again` in a later."""

    moment: Moment
    again: Moment
    values: list[Data]
    turn: Block


def keeps(facts: Facts) -> list[Keep]:
    return facts.once(_keeps)


def _keeps(facts: Facts) -> list[Keep]:
    grown = (event for event in facts.events if event.kind == uses.KEEP)
    found = [
        Keep(first, again, tensors_then(first.value), turn)
        for first, again, turn in _repeated(grown)
        if type(first) is Event
    ]
    steps = (s for s in facts.ops(_GATHERING) if not s.context.role and s.context.records_graph)
    for first, again, turn in _repeated(steps):
        if type(first) is Data and type(again) is Data and first in _carried_by(again, first):
            found.append(Keep(first, again, [first], turn))
    return [keep for keep in found if not _is_let_go(keep)]


def _is_let_go(keep: Keep) -> bool:
    """Whether it is detached in place or kept for its `.grad`, or the loop takes items out."""
    users = (user for value in keep.values for user in value.users)
    if any(syntax.method_name(user.site.node) in ("detach_", "retain_grad") for user in users):
        return True
    if type(keep.moment) is Data or keep.turn.site is None:
        return False
    grown = _receiver(keep.moment.site.node)
    pops = (node for node in syntax.walk(keep.turn.site.node) if syntax.method_name(node) == "pop")
    return any(_receiver(node) == grown for node in pops)


def _receiver(call: cst.CSTNode) -> str:
    return syntax.callee(call).rpartition(".")[0]


def _repeated(moments: Iterable[Moment]) -> Iterator[tuple[Moment, Moment, Block]]:
    last: dict[Hashable, Moment] = {}
    for moment in moments:
        container = moment.subject if type(moment) is Event else None
        key = (moment.site, moment.context.calls, container)
        earlier, last[key] = last.get(key), moment
        loop = ordering.repeating_loop(earlier, moment) if earlier else None
        if earlier and loop and ordering.can_lead_to(earlier, moment):
            blocks = earlier.context.block.outwards(until=loop)
            yield earlier, moment, [block for block in blocks if block.kind == PASS][-1]


def _carried_by(total: Data, since: Data) -> Iterator[Data]:
    def terms(step: Data) -> Iterable[Data]:
        return step.inputs if step.op in _CARRYING and step.born >= since.born else ()

    return reach([total], terms)


def by_comprehension(call: Event, results: list[Data], node: cst.ListComp | cst.DictComp) -> Keep:
    """Return what a comprehension keeps of the results of a model's call in it."""
    item = node.elt if isinstance(node, cst.ListComp) else node.value
    parts = [each.value for each in item.elements] if type(item) is cst.Tuple else [item]
    made = reach(results, consumers)
    values = results if call.site.node in parts else [s for s in made if s.site.node in parts]
    return Keep(call, call, values, call.context.block)


def is_in(moment: Moment, block: Block) -> bool:
    return block in moment.context.block.outwards()


def graph_kept(keep: Keep, given: Moment) -> list[Data]:
    """Return the steps of its own turn whose graph a keep surely holds, in a run with `given`."""
    known = ordering.known_at(keep.moment, given)
    if known is None:
        return []

    def parents(step: Data) -> Iterator[Data]:
        if _is_one_of_several_results(step):
            return iter(())
        found = step.inputs if _is_a_models_field(step) else autograd.parents(step, known)
        return (each for each in found if is_in(each, keep.turn))

    return list(reach((value for value in keep.values if is_in(value, keep.turn)), parents))


def _is_one_of_several_results(step: Data) -> bool:
    """Whether it is taken from a tuple or a dict that may also hold counts, indexes and scores."""
    is_an_item = step.op == "getitem" and type(step.argument(1)) is Const
    return is_an_item and any(map(_may_be_a_bundle, alternatives(step.operand or UNKNOWN)))


def _may_be_a_bundle(value: Value) -> bool:
    if type(value) is not Data:
        return type(value) in (Seq, Map, Ref)
    is_ours = value.layer is None or type(value.layer.cls) is Class
    is_unread = value.op == "module" and is_ours and type(value.detail) is not autograd.Passage
    return value.kind != TENSOR and (value.op == "call" or is_unread)


def _is_a_models_field(step: Data) -> bool:
    is_a_field = attribute_read(step) in _FIELDS
    return is_a_field and step.operand is not None and step.operand.op == "module"


def backwards(facts: Facts) -> dict[Event, set[Data]]:
    """Return each backward, with all the steps that its gradient may reach."""
    return facts.once(_backwards)


def _backwards(facts: Facts) -> dict[Event, set[Data]]:
    def inputs(step: Data) -> Iterable[Data]:
        return () if step.op in _CUTTING or step.kind in (NUMBER, META, ARRAY) else step.inputs

    events = (event for event in facts.events if event.kind == effects.BACKWARD)
    return {event: set(reach(event.step.inputs, inputs)) for event in events if event.step}


def site_of(keep: Keep) -> Site | None:
    """Return the assignment to a total, or the call of `append` or `extend`."""
    moment = keep.moment
    source, node = moment.site
    if type(moment) is Data:
        if type(node) not in (cst.AugAssign, cst.Assign):
            node = order.parents(source).get(node, node)
        return Site(source, node) if type(node) in (cst.AugAssign, cst.Assign) else None
    func, depth = moment.context.func, len(moment.context.calls)
    if order.scope_of(source, node) is not (func.node if func else source.tree):
        # The item comes straight from a call that has run statements of its own.
        calls = next((v.context.calls[depth:] for v in keep.values), ())
        if not calls or calls[0].source is not source:
            return None
        node = getattr(order.statement_of(source, calls[0].node), "value", node)
    grows = syntax.method_name(node) in ("append", "extend") and node in order.parents(source)
    return Site(source, node) if grows else None
