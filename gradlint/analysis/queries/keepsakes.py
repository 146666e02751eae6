"""Assignments that are meant to keep the best weights so far, and keep the live ones.

A plain assignment leaves no trace in a run, and a class's callers may be out of sight, so both
questions are put to the syntax.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, ordering, snapshots
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import class_of_self, is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Value
from gradlint.sources.source import Source

_RANKING = (cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual)
# These have a `state_dict()` too, which holds plain numbers.
_NO_MODEL = words("scheduler sched scaler optimizer optim opt sampler loader meter metric")


class Alias(NamedTuple):
    """`best = model` in a training loop, and a read of `best` after that loop."""

    kept: Site
    model: Value
    step: Event
    use: Site


def kept_on_self(source: Source) -> dict[cst.CSTNode, cst.Call]:
    """Return each `self.best = model.state_dict()` for a record, with another method's load."""
    if not any(map(_is_kept_as_an_attribute, _statements_of_methods(source))):
        return {}
    calls = [node for node in syntax.walk(source.tree) if type(node) is cst.Call]
    found: dict[cst.CSTNode, cst.Call] = {}
    for call in (each for each in calls if _receiver(each, "state_dict")):
        statement, model = order.statement_of(source, call), _receiver(call, "state_dict")
        if _without_shallow_copy(order.assigned_value(statement)) is not call:
            continue
        target = statement.targets[0].target if type(statement) is cst.Assign else None
        holder = class_of_self(source, target.value) if type(target) is cst.Attribute else None
        if holder is None or not is_a_record(source, call):
            continue
        method, name = order.scope_of(source, call), syntax.dotted(target)
        mentions = [n for n in syntax.walk(holder) if syntax.dotted(n) == name]
        if any(_may_copy(source, mention) for mention in mentions):
            continue
        for load in (each for each in calls if _receiver(each, "load_state_dict") == model):
            other = order.scope_of(source, load)
            is_apart = type(other) is cst.FunctionDef and other is not method
            if is_apart and load.args and load.args[0].value in mentions:
                found[call] = load
    return found


def is_a_record(source: Source, call: cst.CSTNode) -> bool:
    """Whether it takes a model's `state_dict()` when one number beats another."""
    is_a_model = _NO_MODEL.isdisjoint(words_in(_receiver(call, "state_dict")))
    return is_a_model and _record_test(source, call) is not None


def _statements_of_methods(source: Source) -> Iterator[cst.CSTNode]:
    for cls in syntax.statements(source.tree.body):
        for method in syntax.statements(cls.body.body) if type(cls) is cst.ClassDef else ():
            if type(method) is cst.FunctionDef:
                yield from syntax.statements(method.body.body)


def _is_kept_as_an_attribute(statement: cst.CSTNode) -> bool:
    value = _without_shallow_copy(order.assigned_value(statement))
    is_taken = value is not None and _receiver(value, "state_dict")
    return bool(is_taken) and any(type(each) is cst.Attribute for each in syntax.targets(statement))


def _receiver(call: cst.CSTNode, method: str) -> str:
    owner, _, name = syntax.callee(call).rpartition(".")
    return owner if name == method else ""


def _without_shallow_copy(node: cst.BaseExpression | None) -> cst.BaseExpression | None:
    if type(node) is cst.Call and type(node.func) is cst.Attribute and not node.args:
        return node.func.value if node.func.attr.value == "copy" else node
    return node


def _may_copy(source: Source, mention: cst.CSTNode) -> bool:
    """Whether code replaces the kept dict, or its values, by anything but a state dict or None."""
    if not is_target(source, mention):
        return type(order.parents(source)[mention]) in (cst.Subscript, cst.Attribute)
    value = _without_shallow_copy(order.assigned_value(order.statement_of(source, mention)))
    return value is None or not (syntax.dotted(value) == "None" or _receiver(value, "state_dict"))


def _record_test(source: Source, node: cst.CSTNode) -> cst.If | None:
    """Return the `if` around a node that ranks one number against another."""
    around = list(order.enclosing(source, node))
    for test in (each for each in around if type(each) is cst.If):
        ranks = any(type(part) in _RANKING for part in syntax.walk(test.test))
        if ranks and not snapshots.tests_a_counter(test.test, around):
            return test
    return None


def aliases_of_models(facts: Facts) -> Iterator[Alias]:
    source = facts.source
    loops: dict[cst.CSTNode, list[Event]] = {}
    for step in facts.once(learning.optimizer_steps):
        for loop in ordering.loops_around(step):
            if loop.site and loop.site.source is source:
                loops.setdefault(loop.site.node, []).append(step)
    seen = set()
    for node, steps in loops.items():
        for kept in (each for each in syntax.walk(node) if type(each) is cst.Assign):
            if kept in seen or not syntax.dotted(kept.value):
                continue
            model = _model_named(facts, kept.value)
            use = _read_after(source, kept, node) if model else None
            if model is None or use is None or _is_made_in(model, node):
                continue
            later = next((each for each in steps if learning.changes(facts, each, model)), None)
            if later is not None:
                seen.add(kept)
                yield Alias(Site(source, kept.value), model, later, Site(source, use))


def _model_named(facts: Facts, node: cst.CSTNode) -> Value | None:
    scope = order.scope_of(facts.source, node)
    named = facts.once(_named_models)
    return named.get((scope, syntax.dotted(node)))


def _named_models(facts: Facts) -> dict[tuple[cst.CSTNode, str], Value | None]:
    """Return what `name` is in each function that has `name.parameters()` or `name.train()`."""
    uses: list[tuple[Site, Value | None]] = [(s.site, s.layer) for s in facts.ops(["parameter"])]
    uses += [(event.site, event.subject) for event in learning.events_of(facts, effects.MODE)]
    return {
        (order.scope_of(*site), name): model
        for site, model in uses
        for method in ("parameters", "train", "eval")
        if site.source is facts.source and (name := _receiver(site.node, method))
    }


def _is_made_in(model: Value, loop: cst.CSTNode) -> bool:
    context = getattr(model, "context", None)
    return not context or any(b.site and b.site.node is loop for b in context.block.outwards())


def _read_after(source: Source, kept: cst.Assign, loop: cst.CSTNode) -> cst.CSTNode | None:
    """Return the first read after a loop, if the loop only sets the name, and goes on."""
    name, model = syntax.dotted(kept.targets[0].target), syntax.dotted(kept.value)
    test = _record_test(source, kept)
    if not name or test is None or loop not in order.enclosing(source, test):
        return None
    block = next(n for n in order.enclosing(source, kept) if isinstance(n, cst.BaseSuite))
    if any(type(node) in (cst.Break, cst.Return) for node in syntax.walk(block)):
        return None
    own = set(syntax.walk(block))
    for node in syntax.walk(loop):
        spelt = syntax.dotted(node)
        if (spelt == name and node not in own) or (spelt == model and is_target(source, node)):
            return None
        if spelt == name and node is not kept.targets[0].target and is_target(source, node):
            return None
    scope = order.scope_of(source, kept)
    nodes = syntax.walk(scope) if "." in name else syntax.variables(scope)
    end = source.span(loop)[1]
    later = [n for n in nodes if syntax.dotted(n) == name and source.span(n)[0] >= end]
    first = min(later, key=source.span, default=None)
    if first is None or is_target(source, first) or order.scope_of(source, first) is not scope:
        return None
    return first
