"""Which tensors surely require grad, and what the steps that made them have saved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import libcst as cst

from gradlint.analysis.queries import paths, state, subjects
from gradlint.analysis.torch import autograd, effects, layers, modules, saving, switches
from gradlint.analysis.trace.data import GRADIENT, Data
from gradlint.analysis.trace.facts import Application, Facts
from gradlint.analysis.trace.graph import first_version, nearest
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance, Value, is_constant


class Saved(NamedTuple):
    """A tensor, or a layer's weights. `by` is the op that saves it, which may lie in a summary."""

    thing: Data | Instance
    by: Data


def tape_of(facts: Facts, *, wary: bool = True) -> Tape:
    """If `wary`, a layer that went to code that is not followed may have been frozen there."""
    return facts.once(Tape, wary, facts.applications, frozenset(), key=wary)


class Tape:
    """For the runs of a file, or for a summary's body in which the symbols `fed` require grad."""

    def __init__(
        self, facts: Facts, wary: bool, applications: list[Application], fed: frozenset[Data]
    ) -> None:
        self._facts, self._wary, self._applications, self._fed = facts, wary, applications, fed
        self._trained: dict[tuple[Value, int], bool] = {}
        self._saved: dict[Data, list[Saved]] = {}

    def is_live(self, data: Data) -> bool:
        """Whether a tensor surely requires grad."""
        return self.source_of(data) is not None

    def source_of(self, data: Data) -> Data | None:
        """Return the nearest step that makes a tensor require grad."""
        return nearest(data, self._parents, self._as_source)

    def _parents(self, step: Data) -> Iterable[Data]:
        return () if step.requires_grad is False else autograd.parents(step, frozenset())

    def _as_source(self, step: Data) -> Data | None:
        if step.requires_grad is False:
            return None
        if step.op == "parameter":
            return step if self._is_trained_parameter(step) else None
        if step.op == "join" and not step.requires_grad:
            is_loop = isinstance(step.site.node, cst.For | cst.While)
            is_whole = not is_loop and all(type(each) is Data for each in step.options)
            return (
                step if is_whole and step.inputs and all(map(self.is_live, step.inputs)) else None
            )
        is_source = step.requires_grad or step in self._fed
        if is_source or any(self.is_trained(each, step) for each in _models(step)):
            return step
        holder = self._holder_of_parameter(step)
        return step if holder is not None and self.is_trained(holder, step) else None

    def _holder_of_parameter(self, output: Data) -> Instance | None:
        """Return a project's own layer whose Parameter a summarised result is computed from."""
        if output not in self._summarised or not output.context.records_graph:
            return None
        part, call = self._summarised[output]
        # A summary's steps have no place among the events, so the caller asks about escapes.
        inside = self._inside(call, frozenset(), wary=False)
        source = inside.source_of(part)
        while source is not None and source.op == "join":
            source = inside.source_of(source.inputs[0])
        if source is None:
            return None
        return source.layer if source.op == "parameter" else inside._holder_of_parameter(source)

    def _inside(self, call: Application, fed: frozenset[Data], *, wary: bool) -> Tape:
        given = (wary, call.body.applications, fed)
        return self._facts.once(Tape, *given, key=(wary, id(call.body), fed))

    def _is_trained_parameter(self, step: Data) -> bool:
        given = step.operand
        if step.layer is None or (given is not None and not given.requires_grad):
            return False
        return self.is_trained(step.layer, step)

    def is_trained(self, model: Value, moment: Data) -> bool:
        """Whether nothing in sight freezes a layer, or a model that is not known."""
        key = (model, moment.born)
        if key not in self._trained:
            is_frozen = self._facts.once(_is_frozen_anywhere, model, key=model)
            is_frozen = is_frozen or (
                self._wary and state.may_be_frozen(self._facts, model, moment)
            )
            self._trained[key] = not is_frozen
        return self._trained[key]

    def saved_by(self, step: Data) -> list[Saved]:
        if step not in self._saved:
            is_checked = switches.kind_in(step.context) != switches.UNCHECKED
            self._saved[step] = (
                list(self._find(step)) if is_checked and step.context.records_graph else []
            )
        return self._saved[step]

    def _find(self, step: Data) -> Iterator[Saved]:
        things: Iterable[Data | Instance] = ()
        if step in self._summarised:
            yield from self._in_summary(step, *self._summarised[step])
        elif step.layer is not None and step.detail is autograd.HAS_WEIGHTS:
            is_trained, is_fed = (
                self.is_trained(step.layer, step),
                any(map(self.is_live, step.inputs)),
            )
            if is_trained or is_fed:
                things = saving.saved_by_layer(
                    step, step.layer, is_trained=is_trained, is_fed=is_fed
                )
        elif saving.keeps_buffers(step) and autograd.is_recorded(step) and self.is_live(step):
            things = saving.saved_by(step, self.is_live)
        yield from (Saved(thing, step) for thing in things)

    @cached_property
    def _summarised(self) -> dict[Data, tuple[Data, Application]]:
        calls = self._applications
        return {output: (part, call) for call in calls for part, output in call.results}

    def _in_summary(self, output: Data, part: Data, call: Application) -> Iterator[Saved]:
        actual = {symbol: each for symbol, each in call.actual.items() if type(each) is Data}
        fed = frozenset(symbol for symbol, each in actual.items() if self.is_live(each))
        inside = self._inside(call, fed, wary=self._wary)
        outside = dict.fromkeys(paths.sure_owners(part), output) | actual
        for step in autograd.graph_behind(part):
            for thing, by in inside.saved_by(step):
                if output.context.autocast and thing is not by:
                    continue  # a cast copy may be saved instead
                if isinstance(thing, Instance):
                    yield Saved(thing, by)
                else:
                    owners = paths.sure_owners(thing)
                    yield from (Saved(outside[each], by) for each in owners if each in outside)


def _models(step: Data) -> Iterable[Value]:
    """Return the layers with weights that a step calls, or the model that is not looked into."""
    if step.op != "module" or type(step.detail) is autograd.Passage:
        return autograd.weights_of(step)
    if not step.flags & GRADIENT or not step.context.records_graph:
        return ()
    if step.layer is None:
        return [step.detail] if type(step.detail) is Data else ()
    is_outside = type(step.layer.cls) is Name and step.layer.cls.root != "torch"
    return [step.layer] if is_outside else layers_with_weights(step.layer)


def layers_with_weights(module: Instance) -> list[Instance]:
    return list(filter(layers.has_weights, modules.family(module)))


def _is_frozen_anywhere(facts: Facts, model: Value) -> bool:
    """A run that is not deep has no events, so this reads what it leaves instead."""
    touches = subjects.touching({model})
    if any(map(touches, facts.once(_frozen_things))):
        return True
    holders = modules.with_holders(model) if type(model) is Instance else []
    is_replaced = type(model) is Instance and "weight" in model.assigned and layers.spec_of(model)
    return bool(is_replaced) or any("requires_grad_" in each.methods for each in holders)


def detached_in_place(facts: Facts) -> list[Data]:
    return [step for step in facts.ops(["detach"]) if first_version(step) is not step]


def _frozen_things(facts: Facts) -> list[Value]:
    marks = (step for step in facts.ops(["requires_grad"]) if not step.requires_grad)
    events = (each for each in facts.events if each.kind == effects.FREEZE)
    return [
        *map(first_version, marks),
        *map(first_version, detached_in_place(facts)),
        *(e.subject for e in events if not is_constant(e.value, True)),
    ]
