"""Layers and models that get gradients, but came too late for the optimizer that steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradlint.analysis.python.standard import COPY
from gradlint.analysis.queries import learning, ordering, steps, subjects
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects, layers, modules, training
from gradlint.analysis.torch.flow import recorded_inputs
from gradlint.analysis.trace.data import MODULE, Data, alternatives, data_in
from gradlint.analysis.trace.events import ESCAPE, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Instance, Partial, Value, is_constant

REPLACED, REBUILT, COPIED = "replaced", "rebuilt", "copied"


class LeftOut(NamedTuple):
    """`made` is where the layer was put in, or where the model was rebuilt or copied."""

    how: str
    made: Site
    calls: tuple[Site, ...]
    optimizer: Instance
    update: steps.Update


def left_out(facts: Facts) -> Iterator[LeftOut]:
    every_step = facts.once(learning.optimizer_steps)
    if not every_step or _handles_gradients_by_hand(facts):
        return
    seen: set[object] = set()
    updates = list(steps.updates(facts))
    by_step = grouped(updates, lambda update: update.step)
    for update in updates:
        optimizer = update.step.subject
        key = (optimizer, update.backward.site, update.backward.context.calls, _pass_of(update))
        if type(optimizer) is not Instance or key in seen or not _is_plain(facts, optimizer):
            continue
        seen.add(key)
        root = update.step.context.block.root
        stepping = {step.subject for step in every_step if step.context.block.root is root}
        if not all(_is_plain(facts, o) for each in stepping for o in alternatives(each)):
            continue
        optimizers = {o for each in stepping for o in alternatives(each) if type(o) is Instance}
        behind = _given_gradients([each.backward for each in by_step[update.step]])
        used = learning.models_in(behind)
        yield from _late_layers(facts, optimizer, optimizers, used, update)
        own = learning.with_parts(optimizer)
        if used.isdisjoint(own) and not _may_run_unseen(facts, own):
            yield from _other_models(facts, optimizer, optimizers, behind, update)


def _given_gradients(backwards: list[Event]) -> set[Data]:
    losses = (loss for each in backwards for loss in data_in(each.subject))
    return set(reach(losses, recorded_inputs))


def _may_run_unseen(facts: Facts, parts: set[Value]) -> bool:
    is_escaped = any(type(each) is Instance and each.escaped for each in parts)
    return is_escaped or not parts.isdisjoint(facts.once(_given_to_torch))


def _given_to_torch(facts: Facts) -> set[Value]:
    """Return the objects that go to functions such as `vmap` and `functional_call`."""
    harmless = ("call", "join", "save", "state_dict", "load_state_dict", "submodule", "return")
    given = (v for s in facts.operations if s.op not in harmless for v in s.arguments.values())
    objects = (
        value.positional[0] if type(value) is Partial and value.positional else value
        for value in given
    )
    return {value for value in objects if type(value) is Instance and value.is_module}


def _pass_of(update: steps.Update) -> object:
    """Only the passes of the outermost loop are told apart, since a stage of training is one."""
    loops = ordering.loops_around(update.step)
    return list(update.step.context.block.outwards(loops[-1]))[-1] if loops else None


def _handles_gradients_by_hand(facts: Facts) -> bool:
    reads = (step.detail for step in facts.ops(["attribute"]))
    return any(type(read) is tuple and read[0] in ("grad", "_grad") for read in reads)


def _is_plain(facts: Facts, optimizer: Value) -> bool:
    """Whether it is torch's, and all that it holds is known."""
    if type(optimizer) is not Instance or training.role_of(optimizer) != training.OPTIMIZER:
        return False
    if "param_groups" in optimizer.store and "params" in facts.source.text:
        return False
    return not optimizer.escaped and subjects.is_known_whole(optimizer)


def _late_layers(
    facts: Facts,
    optimizer: Instance,
    optimizers: set[Instance],
    used: set[Value],
    update: steps.Update,
) -> Iterator[LeftOut]:
    for event in learning.events_of(facts, modules.ATTACH):
        layer = event.value
        if type(layer) is not Instance or event.born <= optimizer.store.born:
            continue
        if event.subject not in learning.with_parts(optimizer):
            continue
        parts = modules.family(layer)
        fresh = {each for each in parts if layers.has_weights(each) and _is_new(each, parts)}
        if used.isdisjoint(fresh if layer not in used or not fresh else parts):
            continue
        if any(_may_hold(other, parts, event) for other in optimizers):
            continue
        is_in_order = ordering.can_lead_to(event, update.backward, update.step)
        if is_in_order and not _may_be_set_aside(facts, parts, event.born, update.step):
            yield LeftOut(REPLACED, event.site, event.context.calls, optimizer, update)


def _is_new(layer: Instance, parts: list[Instance]) -> bool:
    """It is not if it has been in the model before, as when it is wrapped, or if it is tied."""
    way_up = [layer]
    while way_up[-1] in parts and len(way_up[-1].holders) == 1 and len(way_up) <= len(parts):
        way_up += way_up[-1].holders
    return way_up[-1] not in parts and "weight" not in layer.assigned


def _may_hold(optimizer: Instance, parts: list[Instance], attach: Event) -> bool:
    if optimizer.store.born >= attach.born:
        return not learning.with_parts(optimizer).isdisjoint(parts)
    return not steps.trained_modules(optimizer).isdisjoint(parts)


def _may_be_set_aside(facts: Facts, parts: Iterable[Value], since: int, step: Event) -> bool:
    """Whether it may be frozen, or be given to code that trains it."""
    touches = subjects.touching(set(parts))
    events = (*learning.events_of(facts, effects.FREEZE), *learning.events_of(facts, ESCAPE))
    return any(
        since <= event.born
        and event.context.block.root is step.context.block.root
        and not is_constant(event.value, True)
        and touches(event.subject)
        for event in events
    )


def _other_models(
    facts: Facts,
    optimizer: Instance,
    optimizers: set[Instance],
    behind: set[Data],
    update: steps.Update,
) -> Iterator[LeftOut]:
    """The loss owes nothing to the optimizer's model. Yield the twin that it comes from."""
    held = subjects.reached_from(optimizer, parts=False) - {optimizer}
    if not held or held != subjects.modules_among(held) or any(s.op == "parameter" for s in behind):
        return
    used = learning.models_in(behind)
    anywhere = set[Value]().union(*map(learning.with_parts, optimizers))
    candidates: list[Instance | Data] = [m for m in facts.modules if not m.holders]
    candidates += [each for each in used if type(each) is Data and _is_a_copy(each, held)]
    for model in candidates:
        if isinstance(model, Data):
            how, born, parts = COPIED, model.born, set[Value]([model])
        elif any(type(each) is Instance and _are_twins(each, model) for each in held):
            how, born, parts = REBUILT, model.store.born, learning.with_parts(model)
        else:
            continue
        if used.isdisjoint(parts) or not anywhere.isdisjoint(parts):
            continue
        if not _may_be_set_aside(facts, parts, born + 1, update.step):
            yield LeftOut(how, model.site, model.context.calls, optimizer, update)


def _is_a_copy(model: Data, held: set[Value]) -> bool:
    return model.detail is COPY and model.kind == MODULE and model.argument(0) in held


def _are_twins(old: Instance, new: Instance) -> bool:
    return old.cls is new.cls and old.store.born <= new.store.born and not old.holders
