"""Steps that have no gradients to apply, and gradients that no step applies."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from gradlint.analysis.queries import confinement, optimizers, ordering, subjects, timeline
from gradlint.analysis.queries.ordering import TIME
from gradlint.analysis.queries.timeline import Timeline, receiver
from gradlint.analysis.torch import effects, training
from gradlint.analysis.torch.tables.ops import ELEMENTWISE_LOSSES
from gradlint.analysis.trace.data import GRADIENT, Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import UNKNOWN, Instance

_ERRORS = ("pow", "square", "abs", "sum")


class IdleStep(NamedTuple):
    """A step after a clearing. `backward` is the one that was meant for it, if there is any."""

    clear: Event
    step: Event
    backward: Event | None


class UnusedBackward(NamedTuple):
    optimizer: Instance
    clear: Event
    backward: Event


def idle_steps(facts: Facts) -> Iterator[IdleStep]:
    for run in timeline.timelines(facts):
        has_backward = bool(run.of_kind(effects.BACKWARD))
        for step in filter(run.is_update, run.events):
            clear = _clearing_before(run, step)
            if clear is None or run.reads_gradients(clear, step):
                continue
            backward = _backward_too_late(run, step) or _backward_too_early(run, clear, step)
            if backward is None and (has_backward or not _computes_a_loss(facts, step)):
                continue
            found = IdleStep(clear, step, backward)
            is_ours = timeline.is_ours(facts, clear, step, backward or step)
            if is_ours and not _may_run_backward_unseen(facts, run, found):
                yield found


def _clearing_before(run: Timeline, step: Event) -> Event | None:
    """Return the clearing since which nothing can have given the step's optimizer a gradient."""
    if step.step is not None and (step.step.arguments.values() or not step.step.arguments.complete):
        return None  # a closure
    for event in run.before(step):
        if optimizers.clears(event, receiver(step)):
            is_sure = timeline.comes_with(event, step) and ordering.can_lead_to(event, step)
            is_in_step = timeline.innermost_loop(event) is timeline.innermost_loop(step)
            return event if is_sure and is_in_step else None
        # Setting `p.grad` counts as a clearing, whatever it is set to.
        may_set = event.kind == effects.CLEAR and type(event.subject) is not Instance
        is_stranger = event.kind == effects.STEP and not run.is_update(event)
        if event.kind == effects.BACKWARD or may_set or is_stranger:
            return None
    return None


def _backward_too_late(run: Timeline, step: Event) -> Event | None:
    """Return a backward that follows in the same pass, and that no step applies."""
    later = (e for e in run.after(step) if e.kind in (effects.BACKWARD, effects.CLEAR))
    backward = next(later, None)
    if backward is None or backward.kind != effects.BACKWARD:
        return None
    if timeline.innermost_loop(backward) is not timeline.innermost_loop(step):
        return None
    return backward if timeline.go_together(step, backward) else None


def _backward_too_early(run: Timeline, clear: Event, step: Event) -> Event | None:
    earlier = (e for e in run.before(clear) if e.kind in (effects.BACKWARD, effects.STEP))
    backward = next(earlier, None)
    if backward is None or backward.kind != effects.BACKWARD:
        return None
    return backward if timeline.go_together(backward, step) else None


def _operations_between(facts: Facts, first: Event, last: Event) -> list[Data]:
    timed = facts.once(_operations_by_time)
    start, stop = (bisect_left(timed, event.born, key=TIME) for event in (first, last))
    return timed[start:stop]


def _operations_by_time(facts: Facts) -> list[Data]:
    return sorted(facts.operations, key=TIME)


def _computes_a_loss(facts: Facts, step: Event) -> bool:
    """Whether the step is in a loop that runs a model, and so is no trick to start a schedule."""
    loop = timeline.innermost_loop(step)
    if loop is None:
        return False
    events = ordering.events_in(facts, loop)
    return any(op.flags & GRADIENT for op in _operations_between(facts, events[0], events[-1]))


def _may_run_backward_unseen(facts: Facts, run: Timeline, found: IdleStep) -> bool:
    clear, step, backward = found
    escapes = run.escapes_between(clear, step)
    between = _operations_between(facts, clear, step)
    unseen = list(filter(_is_unseen, between))
    if losses := list(filter(_is_a_loss_outside_models, between)):
        # A model that only predicts for such a loss has run no backward of its own.
        behind = set(reach(losses, lambda op: op.inputs if op.born > clear.born else ()))
        first = min(map(TIME, losses))
        escapes = [e for e in escapes if e.born > first or not _is_a_tensor_in_a_model(e)]
        unseen = [op for op in unseen if op not in behind or not _only_predicts(op)]
    loss = backward.subject if backward and backward.born > step.born else None
    if type(loss) is not Data or loss.born >= step.born:
        return bool(escapes or unseen)
    # Unknown code on the way to the loss has not run the backward that is still to come.
    if any(each.subject is UNKNOWN or each.subject is loss for each in escapes):
        return True
    return run.lets_go_of(optimizers.options(receiver(step)), clear, step)


def _is_a_tensor_in_a_model(escape: Event) -> bool:
    return bool(escape.context.role) and type(escape.subject) is Data


def _only_predicts(operation: Data) -> bool:
    """A model that is given no target has no loss to run a backward from."""
    return operation.op == "module" and len(operation.arguments.values()) == 1


def _is_a_loss_outside_models(operation: Data) -> bool:
    if operation.context.role or not operation.flags & GRADIENT:
        return False
    # The mean of a model's own result may be that of a loss whose backward has run.
    is_written_out = operation.op == "mean" and any(s.op in _ERRORS for s in operation.inputs)
    return is_written_out or operation.op in ELEMENTWISE_LOSSES


def _is_unseen(operation: Data) -> bool:
    """Whether it runs unknown code that leaves no escape."""
    if operation.op == "module":
        return operation.layer is None
    return operation.op == "call" and not operation.inputs


def unused_backwards(facts: Facts) -> Iterator[UnusedBackward]:
    """Yield the optimizers that a loop clears for a backward, and that nothing can step."""
    for run in timeline.timelines(facts):
        if run.gradient_reads:
            continue
        cleared = grouped(run.of_kind(effects.CLEAR), lambda clear: clear.subject)
        for optimizer, (clear, *_) in cleared.items():
            if type(optimizer) is not Instance or "step" in optimizer.methods:
                continue
            backward = _backward_without_step(run, clear)
            if backward is None or training.role_of(optimizer) != training.OPTIMIZER:
                continue
            things = subjects.reached_from(optimizer, parts=False)
            last = ordering.events_in(facts, ordering.loops_around(backward)[0])[-1]
            if run.lets_go_of((e for e in things if type(e) is Instance), backward, last):
                continue
            if confinement.is_never_stepped_here(facts, optimizer):
                yield UnusedBackward(optimizer, clear, backward)


def _backward_without_step(run: Timeline, clear: Event) -> Event | None:
    later = [e for e in run.after(clear) if e.kind in (effects.BACKWARD, effects.STEP)][:2]
    if [event.kind for event in later] != [effects.BACKWARD] * 2:
        return None
    loop = timeline.innermost_loop(clear)
    is_each_pass = loop is not None and ordering.repeating_loop(*later) is loop
    return later[0] if is_each_pass and timeline.go_together(clear, later[0]) else None
