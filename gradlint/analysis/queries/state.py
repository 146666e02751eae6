"""The state of modules, optimizers, schedulers and scalers at a moment, read from the events."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from gradlint.analysis.queries import ordering, subjects
from gradlint.analysis.queries.ordering import Moment
from gradlint.analysis.torch import effects, modules
from gradlint.analysis.trace.data import MODULE, Data, alternatives
from gradlint.analysis.trace.events import CONSTRUCTOR, ESCAPE, Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance, Value, is_constant

# The events that set each kind of state.
MODE = (effects.MODE,)
GRADIENTS = (effects.BACKWARD, effects.CLEAR)
SCALING = (effects.SCALE, effects.UNSCALE, effects.STEP, effects.UPDATE)


class State(NamedTuple):
    """The events that may be the last to have set a state, and whether it may still be as made."""

    setters: list[Event]
    may_be_fresh: bool


def state_at(facts: Facts, thing: Instance, kinds: Collection[str], moment: Moment) -> State:
    """An escape among the setters means that the state is unknown."""
    setters: list[Event] = []
    sure: list[Event] = []
    for event in ordering.events_before(facts, moment, setting(thing, kinds)):
        if _is_overridden(event, sure, moment):
            continue
        setters.append(event)
        if _surely_sets(event, thing):
            sure.append(event)
            if ordering.one_surely_precedes(sure, moment):
                return State(setters, may_be_fresh=False)
    return State(setters, may_be_fresh=True)


def _is_overridden(event: Event, later: list[Event], moment: Moment) -> bool:
    return bool(later) and ordering.one_surely_precedes(later, moment, given=event)


def setting(thing: Value, kinds: Collection[str]) -> ordering.Test:
    """Return a test of whether an event may change one kind of an object's state."""
    is_known = subjects.is_known_whole(thing)
    touches = subjects.touching(subjects.with_its_parts(thing), parameters=effects.CLEAR in kinds)

    def may_set(event: Event) -> bool:
        subject = event.subject
        if event.kind != ESCAPE and event.kind not in kinds:
            return False
        if event.kind == effects.BACKWARD or event.value is thing:
            return True
        if event.kind in SCALING:
            return thing in alternatives(subject) or not subjects.is_known_whole(subject)
        if touches(subject):
            return True
        # Two values of which one is opaque may be the same.
        if event.kind == ESCAPE:
            return not is_known and type(subject) is Data and subject.kind == MODULE
        return not (is_known and subjects.is_known_whole(subject))

    return may_set


def _surely_sets(event: Event, thing: Instance) -> bool:
    subject = event.subject
    if event.kind == ESCAPE:
        return True
    is_above = type(subject) is Instance and subject.is_module and thing in modules.family(subject)
    return is_above or thing is subject or thing is event.value


def may_be_frozen(facts: Facts, layer: Value, moment: Moment) -> bool:
    """Whether a layer's weights may not require grad. Any definition of the file may see to it."""
    if type(layer) is Instance and _has_a_foreign_weight(layer):
        return True
    touches = subjects.touching({layer})
    for event in facts.events:
        is_freezing = event.kind == effects.FREEZE and not is_constant(event.value, True)
        may_freeze = (is_freezing or event.kind == ESCAPE) and not ordering.is_before(moment, event)
        if may_freeze and touches(event.subject):
            return True
    return False


def _has_a_foreign_weight(layer: Instance) -> bool:
    """Whether it was given a `weight`, other than a trainable one by its own constructor."""
    given = layer.assigned.get("weight")
    if given is None:
        return False
    blocks = given.context.block.outwards()
    is_own = any(each.kind == CONSTRUCTOR and each.site == layer.site for each in blocks)
    is_trainable = type(given.value) is Data and given.value.requires_grad
    return not (is_own and is_trainable)
