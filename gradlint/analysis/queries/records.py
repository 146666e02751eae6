"""State dicts of a best epoch that a library's training code leaves, uncopied, for its callers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import keepsakes, learning, ordering, snapshots
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import attribute_of_self, class_of_self
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import ESCAPE, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Instance
from gradlint.sources.source import Source

_PACKING = (cst.Element, cst.DictElement, cst.Tuple, cst.List, cst.Dict)
_ONLY_LOOKS = frozenset(("join", "test", "not"))


class Record(NamedTuple):
    """A `state_dict()`, a later step of its model, and where the caller is given the dict."""

    taken: Site
    step: Event
    exit: Site


def left_for_callers(facts: Facts) -> Iterator[Record]:
    if not facts.once(learning.optimizer_steps):
        return
    by_site = grouped(snapshots.calls_of(facts, "state_dict"), lambda each: each.site)
    for site, taken in by_site.items():
        # One that is saved or loaded in sight is judged by that use.
        if site.source is not facts.source or any(map(_is_used, taken)):
            continue
        step = next(filter(None, (_later_step(facts, each) for each in taken)), None)
        way = _way_out(facts, site) if step and keepsakes.is_a_record(*site) else None
        if step is None or way is None:
            continue
        if type(way) is cst.Return or not _may_be_saved_unseen(facts, taken[0], step):
            yield Record(site, step, Site(facts.source, way))


def _may_be_saved_unseen(facts: Facts, taken: Data, step: Event) -> bool:
    """A method of a base that cannot be read, or a callback, may save the attribute at once."""

    def lets_go_of_self(event: Event) -> bool:
        return event.kind == ESCAPE and type(event.subject) is Instance and event.subject.symbolic

    return any(ordering.events_between(facts, taken, step, lets_go_of_self))


def _is_used(taken: Data) -> bool:
    holders = reach([taken], lambda each: (user for user in each.users if user.op == "join"))
    users = (user for holder in holders for user in holder.users)
    return taken.cell is not None or any(user.op not in _ONLY_LOOKS for user in users)


def _later_step(facts: Facts, taken: Data) -> Event | None:
    model, loops = taken.argument(0), set(ordering.loops_around(taken))
    if model is None:
        return None
    for step in facts.once(learning.optimizer_steps):
        if loops.isdisjoint(ordering.loops_around(step)) or not ordering.can_lead_to(taken, step):
            continue
        if learning.changes(facts, step, model) or _is_set_to_train(facts, taken, step):
            return None if snapshots.is_moved(facts, model, taken, step) else step
    return None


def _is_set_to_train(facts: Facts, taken: Data, step: Event) -> bool:
    """An unknown model may give its loss by any method, but `train()` says what the step is for."""
    model = taken.argument(0)
    changes = ordering.events_before(facts, step, lambda event: event.kind == effects.MODE)
    latest = next(changes, None)
    is_its_mode = latest is not None and type(model) is Data and latest.subject is model
    return is_its_mode and latest is not None and syntax.method_name(latest.site.node) == "train"


def _way_out(facts: Facts, taken: Site) -> cst.CSTNode | None:
    """Return the `return` or the attribute by which callers, all of them unseen, get at it."""
    source, node = taken
    function = order.scope_of(source, node)
    target = _receiver(source, node)
    if type(target) is cst.Name and type(function) is cst.FunctionDef:
        if _is_replaced(source, target, function):
            return None
        reads = (name for name in syntax.variables(function.body) if name.value == target.value)
        ways = [way for name in reads if (way := _receiver(source, name))]
    else:
        ways = [target] if target else []
    for way in ways:
        if type(way) is cst.Return and not facts.calls_of.get(function):
            return way
        holder = class_of_self(source, way.value) if type(way) is cst.Attribute else None
        if holder is not None and _is_left_alone(facts, holder, attribute_of_self(source, way)):
            return way
    return None


def _receiver(source: Source, node: cst.CSTNode) -> cst.CSTNode | None:
    """Return the target or the `return` that takes a value, alone or in a display."""
    parent = next(each for each in order.enclosing(source, node) if type(each) not in _PACKING)
    if type(parent) is cst.Return:
        return parent
    value = parent.value if isinstance(parent, cst.Assign | cst.AnnAssign) else None
    targets = list(syntax.targets(parent)) if value else []
    if type(value) is cst.Tuple and len(targets) == len(value.elements):
        pairs = zip(reversed(targets), value.elements, strict=True)
        return next((target for target, each in pairs if each.value is node), None)
    return targets[0] if len(targets) == 1 and targets[0] is not node else None


def _is_replaced(source: Source, name: cst.Name, function: cst.FunctionDef) -> bool:
    """Whether the variable is surely given something else later, so that the record is not kept."""
    later = (b for b in order.binders(source, name.value, function) if name not in syntax.walk(b))
    start = source.span(name)[0]
    return any(source.span(b)[0] > start and order.surely_runs(source, b, name) for b in later)


def _is_left_alone(facts: Facts, holder: cst.ClassDef, name: str) -> bool:
    """Whether other files use the class, and no method may put a copy in the attribute."""
    source = facts.source
    if any(syntax.callee(node) == holder.name.value for node in syntax.walk(source.tree)):
        return False
    mentions = (n for n in syntax.walk(holder) if type(n) is cst.Attribute and n.attr.value == name)
    return not any(_may_copy(source, mention) for mention in mentions)


def _may_copy(source: Source, mention: cst.Attribute) -> bool:
    statement = order.statement_of(source, mention)
    value = order.assigned_value(statement)
    reads = syntax.walk(value) if value and mention in syntax.targets(statement) else ()
    is_rebuilt = any(syntax.dotted(node) == syntax.dotted(mention) for node in reads)
    return is_rebuilt or type(order.parents(source)[mention]) in (cst.Subscript, cst.Attribute)
