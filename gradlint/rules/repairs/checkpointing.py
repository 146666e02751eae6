"""Letting the layers in a checkpoint get their gradient."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import checkpointed, demands, learning, recomputation, subjects
from gradlint.analysis.queries.checkpointed import DroppedGradient
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.checkpoints import Reentrant
from gradlint.analysis.trace.data import ARRAY, Data
from gradlint.analysis.trace.events import ESCAPE, Event
from gradlint.analysis.trace.facts import Application, Facts
from gradlint.analysis.trace.graph import consumers, first_version, reach
from gradlint.analysis.trace.values import UNKNOWN, Instance
from gradlint.rules.repairs import editing, statements, waking
from gradlint.sources.edits import Edit, Fix

_READING_A_MODEL = ("state_dict", "load_state_dict", "submodule", "join")
_HOOK = "register_forward_hook(lambda _module, _inputs, output: output.requires_grad_())"


def keep_gradient(facts: Facts, found: DroppedGradient) -> Fix | None:
    step = found.checkpoint
    assert type(step.detail) is Reentrant
    # Code that is not followed may work in place, or draw another way through the layers.
    if any(each.op == "call" for each in step.detail.steps):
        return None
    # A backward that never ran may not survive a change in place.
    if any(_writes_in_place(facts, each) for each in (step, *facts.runs_of(step))):
        return None
    if not all(_may_gain_a_graph(facts, each) for each in facts.runs_of(step)):
        return None
    # The backward runs the code again, which it never did before.
    if any(recomputation.may_differ(facts, each) for each in (step, *facts.runs_of(step))):
        return None
    if step.site.source is facts.source:
        return editing.whole("pass use_reentrant=False", [_switch(facts, step)], safe=False)
    return editing.whole(
        "make the frozen layer's output require grad", [_hook(facts, found)], safe=False
    )


def _may_gain_a_graph(facts: Facts, checkpoint: Data) -> bool:
    """Whether the result goes to one backward at most, which can run the layers again."""
    assert type(checkpoint.detail) is Reentrant
    given, steps = checkpoint.detail
    if waking.is_changed_later(each for each in given.values() if type(each) is Data):
        return False
    inside = set(steps)
    last = [*(step for step in steps[:-1] if not inside.issuperset(consumers(step))), *steps[-1:]]
    woken = [step for each in last for step in waking.woken_by(facts, each)]
    # A trained Module's output is expected to require grad.
    if not waking.may_require_grad(facts, woken, or_to="return"):
        return False
    later = reach(last, lambda step: (u for u in consumers(step) if u.op not in ("detach", "data")))
    is_once = all(len(demands.backwards_from(facts, each)) <= 1 for each in last)
    return is_once and not any(step.kind == ARRAY for step in later)


def _writes_in_place(facts: Facts, checkpoint: Data) -> bool:
    assert type(checkpoint.detail) is Reentrant
    steps = checkpoint.detail.steps
    modules = {step.layer for step in steps if step.op == "module"}
    calls = (within[-1] for within in checkpointed.applied(facts) if within[-1].module in modules)
    return any(step.in_place for step in steps) or any(map(_has_a_write, calls))


def _has_a_write(call: Application) -> bool:
    body = call.body
    return any(step.in_place for step in body.operations) or any(
        map(_has_a_write, body.applications)
    )


def _switch(facts: Facts, step: Data) -> Edit | None:
    call = editing.function_call(facts.source, step.arguments)
    if call is None:
        return None
    flag = next(
        (each for each in call.args if syntax.dotted(each.keyword) == "use_reentrant"), None
    )
    if flag is None:
        return editing.add_argument(facts.source, call, "use_reentrant=False")
    return (
        editing.replace(facts.source, flag.value, "False")
        if syntax.dotted(flag.value) == "True"
        else None
    )


def _hook(facts: Facts, found: DroppedGradient) -> Edit | None:
    assert type(found.checkpoint.detail) is Reentrant
    if len(found.why.freezes) != 1:
        return None
    ((output, freeze),) = found.why.freezes
    given = found.checkpoint.detail.given.values()
    uses = (
        user for call in (output.layer.calls if output.layer else ()) for user in consumers(call)
    )
    # The output becomes a leaf that requires grad, which not every use would take.
    inside = {
        s
        for run in facts.runs_of(found.checkpoint)
        if type(run.detail) is Reentrant
        for s in run.detail.steps
    }
    if output not in given or not all(user in inside or user.op == "join" for user in uses):
        return None
    if output.layer is None or _may_be_pickled(facts, output.layer):
        return None
    subject = (
        first_version(freeze.subject).layer if type(freeze.subject) is Data else freeze.subject
    )
    place = _frozen_at(facts, freeze) if subject is output.layer else None
    return place and statements.insert_after(facts.source, place[0], f"{place[1]}.{_HOOK}")


def _may_be_pickled(facts: Facts, layer: Instance) -> bool:
    """Whether a model that holds the layer goes to `torch.save`, or to any other unknown code."""
    takers = (step for step in facts.operations if step.op not in _READING_A_MODEL)
    given = (each for step in takers for each in step.arguments.values() if type(each) is not Data)
    escaped = (each.subject for each in learning.events_of(facts, ESCAPE))
    touches = subjects.touching({layer}, parameters=False)
    return any(touches(each) for each in (*given, *escaped) if each is not UNKNOWN)


def _frozen_at(facts: Facts, freeze: Event) -> tuple[cst.CSTNode, str] | None:
    """Return the statement that freezes a layer, and what it calls the layer."""
    named = first_version(freeze.subject).site if type(freeze.subject) is Data else freeze.site
    if named.source is not facts.source:
        return None
    node = named.node
    layer = (
        syntax.dotted(node.value) if type(node) is cst.Attribute else statements.receiver_name(node)
    )
    statement = facts.parents[node]
    if type(statement) is not cst.For:
        statement = facts.parents[order.statement_of(facts.source, node)]
    is_whole = type(statement) in (
        cst.For,
        cst.SimpleStatementLine,
    ) and statement in facts.enclosing(freeze.site.node)
    return (statement, layer) if layer and is_whole else None
