"""What the losses of a file are computed from, and which models its steps change."""

from __future__ import annotations

from gradlint.analysis.queries import subjects
from gradlint.analysis.torch import effects, training
from gradlint.analysis.trace.data import Data, alternatives, data_in
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Value


def events_of(facts: Facts, kind: str) -> list[Event]:
    return facts.once(_by_kind)[kind]


def _by_kind(facts: Facts) -> dict[str, list[Event]]:
    return grouped(facts.events, lambda event: event.kind)


def optimizer_steps(facts: Facts) -> list[Event]:
    """Return the steps of all that may be an optimizer."""
    return [e for e in events_of(facts, effects.STEP) if not _is_scheduler(e.subject)]


def _is_scheduler(value: Value) -> bool:
    return any(training.role_of(each) == training.SCHEDULER for each in alternatives(value))


def behind(backwards: list[Event]) -> set[Data]:
    """Return all that the losses are computed from."""
    losses = (loss for event in backwards for loss in data_in(event.subject))
    return set(reach(losses, lambda step: step.inputs))


def behind_any_loss(facts: Facts) -> set[Data]:
    return behind(events_of(facts, effects.BACKWARD))


def models_in(steps: set[Data]) -> set[Value]:
    """Return the layers and the opaque models that made these steps."""
    found: set[Value] = {step.layer for step in steps if step.layer}
    return found | {s.detail for s in steps if s.op == "module" and type(s.detail) is Data}


def with_parts(model: Value) -> set[Value]:
    return subjects.with_families(subjects.reached_from(model, parts=False))


def changes(facts: Facts, step: Event, model: Value) -> bool:
    """Whether a step updates a model. One of an unknown optimizer does if a loss comes from it."""
    return facts.once(_holds, step.subject, model, key=(step.subject, model))


def _holds(facts: Facts, optimizer: Value, model: Value) -> bool:
    parts = with_parts(model)
    if not parts.isdisjoint(with_parts(optimizer)):
        return True
    is_unknown = not any(map(training.role_of, alternatives(optimizer)))
    return is_unknown and not parts.isdisjoint(facts.once(_models_behind_losses))


def _models_behind_losses(facts: Facts) -> set[Value]:
    return models_in({s for s in facts.once(behind_any_loss) if s.context.records_graph})
