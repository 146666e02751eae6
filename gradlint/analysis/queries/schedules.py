"""Where a scheduler steps, beside the steps of its optimizer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import confinement, optimizers, ordering, timeline
from gradlint.analysis.queries.timeline import Timeline, receiver
from gradlint.analysis.torch import effects, training
from gradlint.analysis.trace.data import alternatives
from gradlint.analysis.trace.events import PASS, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance, is_constant, is_none
from gradlint.sources.source import Source


class Schedule(NamedTuple):
    """A scheduler in one run: its steps, and those of its optimizer."""

    scheduler: Instance
    steps: list[Event]
    updates: list[Event]
    run: Timeline

    @property
    def kind(self) -> str:
        return self.scheduler.cls.last if type(self.scheduler.cls) is Name else ""

    @property
    def takes_arguments(self) -> bool:
        """Whether a step is told the epoch or a metric."""
        given = (step.step.arguments for step in self.steps if step.step)
        return any(each.values() or not each.complete for each in given)


def schedules(facts: Facts) -> Iterator[Schedule]:
    for run in timeline.timelines(facts):
        stepped = grouped(run.scheduler_steps, lambda step: step.subject)
        for scheduler, own in stepped.items():
            assert type(scheduler) is Instance
            yield Schedule(scheduler, own, _updates(run, scheduler), run)


def _updates(run: Timeline, scheduler: Instance) -> list[Event]:
    optimizer = scheduler.store[training.HELD]
    return [e for e in run.of_kind(effects.STEP) if optimizers.are_same(receiver(e), optimizer)]


def late_first_update(schedule: Schedule) -> Event | None:
    """Return the optimizer's first step, if the scheduler surely steps ahead of it in one pass."""
    scheduler, (first, *_), updates, run = schedule
    if not updates or schedule.takes_arguments or schedule.kind == "ReduceLROnPlateau":
        return None
    resumed = scheduler.arguments.keyword("last_epoch")
    update, optimizer = updates[0], scheduler.store[training.HELD]
    if (resumed and not is_constant(resumed, -1)) or not ordering.can_lead_to(first, update):
        return None
    unknown = (e for e in run.before(first) if e.kind == effects.STEP)
    if any(optimizers.may_be_same(receiver(event), optimizer) for event in unknown):
        return None
    if any(each.born < first.born and each.subject is optimizer for each in run.escapes):
        return None
    # A loop of its own steps ahead to resume. With no loop, the caller's is out of sight.
    passes = (block for block in first.context.block.outwards() if block.kind == PASS)
    made_in = set(scheduler.context.block.outwards())
    turn = next((block for block in passes if block not in made_in), None)
    if turn is None:
        is_in_step = first.context.block.root not in made_in and len(schedule.steps) == 1
    else:
        is_in_step = turn in update.context.block.outwards()
    trains = any(event.kind == effects.BACKWARD for event in run.before(update))
    return update if is_in_step and trains and _is_sure(schedule, first, update) else None


def _is_sure(schedule: Schedule, step: Event, given: Event) -> bool:
    return timeline.comes_with(step, given, schedule.scheduler)


def step_without_metric(schedule: Schedule) -> Event | None:
    if schedule.kind != "ReduceLROnPlateau" or schedule.takes_arguments:
        return None
    sure = (s for s in schedule.steps for u in schedule.updates[:2] if _is_sure(schedule, s, u))
    return next((step for step in sure if not step.context.expects_error), None)


def is_an_option(step: Event, alike: list[Event]) -> bool:
    """Whether the same call may be made on a scheduler that has no step among those `alike`."""
    options = alternatives(receiver(step))
    faulty = {each.subject for each in alike if each.site == step.site}
    return any(option not in faulty and not is_none(option) for option in options)


def never_stepped(facts: Facts) -> Iterator[tuple[Instance, Event]]:
    """Yield each scheduler that nothing can step, with a step of its optimizer in a loop."""
    runs = timeline.timelines(facts)
    made = training.schedulers_made(facts) if runs else []
    stepped = [each.store[training.HELD] for each in made if "step" in each.methods]
    for same in grouped(made, lambda scheduler: scheduler.site).values():
        if not all(_is_left_alone(each) for each in same):
            continue
        for scheduler in same:
            optimizer = scheduler.store[training.HELD]
            if any(optimizers.are_same(optimizer, other) for other in stepped):
                continue
            updates = (update for run in runs for update in _updates(run, scheduler))
            update = next((u for u in updates if _spans_training(facts, scheduler, u)), None)
            if update and confinement.is_never_stepped_here(facts, scheduler):
                if not facts.once(_sets_rate_by_hand):
                    yield scheduler, update
                break


def _is_left_alone(scheduler: Instance) -> bool:
    held = [scheduler, *optimizers.options(scheduler.store[training.HELD])]
    is_out = any(type(each) is Instance and each.escaped for each in held)
    return not is_out and "step" not in scheduler.methods


def _spans_training(facts: Facts, scheduler: Instance, update: Event) -> bool:
    """Whether the loops around a step leave no epochs to a caller that is out of sight."""
    made_in = set(scheduler.context.block.outwards())
    loops = [loop for loop in ordering.loops_around(update) if loop not in made_in]
    if not loops or update.born < scheduler.store.born:
        return False
    is_in_sight = update.context.block.root in made_in
    return len(loops) > 1 or (is_in_sight and not _is_an_attribute(facts, scheduler))


def _is_an_attribute(facts: Facts, scheduler: Instance) -> bool:
    return type(confinement.holder_of(facts, scheduler)) is cst.Attribute


def _sets_rate_by_hand(facts: Facts) -> bool:
    reads = ((read.site.source, read.detail) for read in facts.ops(["attribute"]))
    sources = {source for source, name in reads if type(name) is tuple and "param_groups" in name}
    return any(map(_assigns_a_rate, {facts.source, *sources}))


def _assigns_a_rate(source: Source) -> bool:
    targets = (target for node in syntax.walk(source.tree) for target in syntax.targets(node))
    keys = (target.slice[0].slice for target in targets if type(target) is cst.Subscript)
    return any(getattr(getattr(key, "value", None), "raw_value", "") == "lr" for key in keys)
