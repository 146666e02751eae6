"""Training steps: a backward, and the optimizer steps that apply its gradients."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python.joins import MAX_OPTIONS
from gradlint.analysis.queries import ordering, state, subjects
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects, training
from gradlint.analysis.torch.flow import KEEPS_VALUES
from gradlint.analysis.trace.conditions import identity
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.events import Block, Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Func, Instance, Value, is_none


class Update(NamedTuple):
    backward: Event
    step: Event


class Repeat(NamedTuple):
    """An update that the last pass of a loop has made too."""

    update: Update
    loop: Block


def updates(facts: Facts) -> Iterator[Update]:
    """Yield each `step()` with the backward calls since the last clearing or change of mode."""
    setting = cache(lambda optimizer: state.setting(optimizer, state.GRADIENTS))
    for step in (event for event in facts.events if event.kind == effects.STEP):
        if training.role_of(step.subject) == training.SCHEDULER:
            continue
        matters = partial(_bounds_an_update, step, setting(step.subject))
        for event in ordering.events_before(facts, step, matters):
            if event.kind != effects.BACKWARD:
                break
            if event.step is not None and event.step.op == "backward":
                yield Update(event, step)


def _bounds_an_update(step: Event, sets_gradients: ordering.Test, event: Event) -> bool:
    if event.kind in state.GRADIENTS:
        return sets_gradients(event)
    return event.kind == effects.MODE or (event.kind == effects.STEP and event.site == step.site)


def is_optimizer(facts: Facts, value: Value) -> bool:
    """Whether it is one of torch's, is declared as one, or is handed in and used as one."""
    if type(value) is not Data or value.options:
        options = [option for option in alternatives(value) if not is_none(option)]
        # A long table of optimizers is cut short, and ends in an unknown one.
        if len(options) == MAX_OPTIONS and type(options[-1]) is not Instance:
            options.pop()
        return all(training.role_of(option) == training.OPTIMIZER for option in options)
    is_inherited = value.op == "attribute" and value.layer is not None and value.layer.symbolic
    if value.op not in ("unknown", "setting") and not is_inherited:
        return False
    annotation = getattr(getattr(value.site.node, "annotation", None), "annotation", None)
    cleared = (identity(e.subject) for e in facts.events if e.kind == effects.CLEAR)
    return syntax.dotted(annotation).rpartition(".")[2] == "Optimizer" or identity(value) in cleared


def repeats(facts: Facts) -> Iterator[Repeat]:
    """Yield the updates that a loop makes on one pass after another."""
    last: dict[tuple[Site, tuple[Site, ...], Value], Update] = {}
    for update in {update.step: update for update in updates(facts)}.values():
        step = update.step
        key = (step.site, step.context.calls, step.subject)
        earlier, last[key] = last.get(key), update
        loop = ordering.repeating_loop(earlier.step, step) if earlier else None
        if earlier is None or loop is None or ordering.may_be_in_last_pass(step, loop):
            continue
        if ordering.can_lead_to(earlier.step, update.backward, step):
            yield Repeat(update, loop)


def may_be_cleared(facts: Facts, repeat: Repeat) -> bool:
    """Whether anything in the loop may clear the gradients that its step applies."""
    step = repeat.update.step
    optimizer = step.subject
    if any(type(each) is Instance and each.escaped for each in alternatives(optimizer)):
        return True
    if step.step is not None and step.step.arguments.values():
        return True  # a closure
    # A step under a test may be made just once between the clearings of an outer loop.
    is_gated = step.context.block.gate is not repeat.update.backward.context.block.gate
    scope = ordering.loops_around(step)[-1] if is_gated else repeat.loop
    events = (*ordering.events_in(facts, scope), *facts.once(_clears_in_generators))
    if any(map(state.setting(optimizer, [effects.CLEAR]), events)):
        return True
    return scope in facts.once(_loops_that_change_gradients)


def _clears_in_generators(facts: Facts) -> list[Event]:
    """They are recorded where the generator is made, and happen in the loop over it."""

    def is_a_generator(func: Func | None) -> bool:
        return func is not None and any(type(n) is cst.Yield for n in syntax.walk(func.node))

    return [e for e in facts.events if e.kind == effects.CLEAR and is_a_generator(e.context.func)]


def _loops_that_change_gradients(facts: Facts) -> set[Block]:
    reads = (read for read in facts.ops(["attribute"]) if is_a_gradient(read))
    return {loop for read in reads if _is_changed(read) for loop in ordering.loops_around(read)}


def is_a_gradient(read: Data) -> bool:
    return type(read.detail) is tuple and read.detail[0] in ("grad", "_grad")


def _is_changed(gradient: Data) -> bool:
    def copies(data: Data) -> Iterator[Data]:
        return (u for u in data.users if u.op in KEEPS_VALUES or u.op in ("join", "getitem"))

    users = (user for data in reach([gradient], copies) for user in data.users)
    return any(u.in_place or u.op in ("set_data", "call") or u.op[:1] == "_" for u in users)


def trained_modules(optimizer: Value) -> set[Value]:
    """Return the modules whose parameters an optimizer was given, without their parts."""
    return subjects.modules_among(subjects.reached_from(optimizer, parts=False))


def belongs_to_another_file(facts: Facts, step: Event) -> bool:
    optimizers = (each for each in alternatives(step.subject) if type(each) is Instance)
    return any(ordering.is_made_elsewhere_too(facts, o.context.calls, step) for o in optimizers)
