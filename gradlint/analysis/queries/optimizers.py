"""Whether two events concern one optimizer, or the same parameters."""

from __future__ import annotations

from gradlint.analysis.queries import subjects
from gradlint.analysis.queries.timeline import receiver
from gradlint.analysis.torch import effects, training
from gradlint.analysis.trace.conditions import identity
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.values import Instance, Value, is_none


def options(value: Value) -> list[Value]:
    return [option for option in alternatives(value) if not is_none(option)]


def are_same(first: Value, second: Value) -> bool:
    """Whether they are one object, in the runs in which both are used."""
    known = {identity(option) for option in (first, *options(first))}
    return any(identity(option) in known for option in (second, *options(second)))


def may_be_same(first: Value, second: Value) -> bool:
    are_known = all(type(each) is Instance for each in (*options(first), *options(second)))
    return not are_known or are_same(first, second)


def are_one(steps: list[Event]) -> bool:
    """Whether these are all steps of one optimizer."""
    return all(step is steps[0] or are_same(receiver(step), receiver(steps[0])) for step in steps)


def clears(event: Event, optimizer: Value) -> bool:
    """Whether an event surely clears all the gradients that an optimizer would apply."""
    if event.kind != effects.CLEAR:
        return False
    if are_same(receiver(event), optimizer):
        return True
    owners = _owners(optimizer)
    return bool(owners) and owners <= subjects.with_families({event.subject})


def share_parameters(first: Value, second: Value) -> bool:
    ours, theirs = _owners(first), _owners(second)
    return bool(ours & subjects.with_families(theirs) or theirs & subjects.with_families(ours))


def may_share_parameters(first: Value, second: Value) -> bool:
    are_known = all(_owners(each) and subjects.is_known_whole(each) for each in (first, second))
    return not are_known or share_parameters(first, second)


def _owners(holder: Value) -> set[Value]:
    """Return the modules and tensors whose parameters a value holds, if that can be told."""
    things = subjects.reached_from(holder, parts=False)
    ops: dict[Value, str] = {thing: thing.op for thing in things if type(thing) is Data}
    if "attribute" in ops.values():
        return set()
    return {thing for thing in things if ops.get(thing) != "call" and not training.role_of(thing)}
