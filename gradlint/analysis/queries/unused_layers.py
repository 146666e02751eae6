"""Layers of a model under DistributedDataParallel that no code uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, ordering, state
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import attribute_of_self
from gradlint.analysis.torch import effects, modules
from gradlint.analysis.torch.layers import has_weights
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import alternatives
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Assignment, Facts
from gradlint.analysis.trace.names import dotted_name
from gradlint.analysis.trace.values import Instance, is_constant
from gradlint.sources.source import Source

# Ways to reach a layer without naming it.
_INDIRECT = re.compile(
    r"getattr|attrgetter|children\(|modules\(|\._modules|get_submodule|get_parameter|__dict__"
    r"|\bvars\(|(?<!\.)\beval\(|\w\.(named_)?parameters\(|_hook\("
)


class Unused(NamedTuple):
    assignment: Assignment
    distribute: Event


def unused_layers(facts: Facts) -> Iterator[Unused]:
    for event in learning.events_of(facts, modules.DISTRIBUTE):
        if not is_constant(event.value, False) or "_to_ignore" in facts.source.text:
            continue
        for model in (each for each in alternatives(event.subject) if type(each) is Instance):
            backward = _repeated_backward(facts, event, model)
            if backward is not None:
                yield from (Unused(each, event) for each in _unused_in(facts, model, backward))


def _repeated_backward(facts: Facts, distribute: Event, model: Instance) -> Event | None:
    """The error comes with the second pass. A loss of the parameters themselves uses them all."""
    family = set(modules.family(model))
    if any(s.op == "parameter" and s.layer is model for s in facts.once(learning.behind_any_loss)):
        return None
    for event in learning.events_of(facts, effects.BACKWARD):
        is_repeated = ordering.loops_around(event) and ordering.can_lead_to(distribute, event)
        if is_repeated and not family.isdisjoint(learning.models_in(learning.behind([event]))):
            return event
    return None


def _unused_in(facts: Facts, model: Instance, backward: Event) -> Iterator[Assignment]:
    family = modules.family(model)
    classes = {c for each in family if isinstance(each.cls, Class) for c in each.cls.lineage}
    sources = {facts.source, backward.site.source, *(cls.source for cls in classes)}
    seen = set()
    for owner in filter(_names_what_it_uses, family):
        for name, assignment in owner.assigned.items():
            layer = assignment.value
            if assignment.site in seen or type(layer) is not Instance or not layer.is_module:
                continue
            seen.add(assignment.site)
            if owner.store.get(name) is not layer or _may_be_named(owner, name, sources):
                continue
            parts = modules.family(layer)
            if not all(_is_idle(part) for part in parts) or not any(map(has_weights, parts)):
                continue
            if not any(state.may_be_frozen(facts, part, backward) for part in parts):
                yield assignment


def _names_what_it_uses(module: Instance) -> bool:
    cls = module.cls
    if not isinstance(cls, Class) or not cls.defines("forward"):
        return False
    if any(dotted_name(base) != "torch.nn.Module" for base in cls.outside):
        return False
    around = (each.cls for each in (module, *module.holders) if isinstance(each.cls, Class))
    methods = [(c, node) for each in around for c in each.lineage for node in c.methods]
    # Constructors list their layers to initialise them.
    running = [(c, node) for c, node in methods if "init" not in node.name.value]
    if any(_INDIRECT.search(c.source.code(node)) for c, node in running):
        return False
    return not any(_hands_on_self(node) for c, node in methods if c in cls.lineage)


def _hands_on_self(method: cst.FunctionDef) -> bool:
    calls = (node for node in syntax.walk(method) if type(node) is cst.Call)
    others = (
        call for call in calls if not syntax.dotted(call.func).endswith(("super", "__init__"))
    )
    own = [each.name.value for each in syntax.positional_parameters(method)[:1]]
    return any(syntax.dotted(given.value) in own for call in others for given in call.args)


def _may_be_named(owner: Instance, name: str, sources: set[Source]) -> bool:
    assert isinstance(owner.cls, Class)
    own = "\n".join(cls.source.code(cls.node) for cls in owner.cls.lineage)
    if len(re.findall(rf"\.\s*{name}\b", own)) != 1:
        return True
    return any(_names_from_outside(source, name) for source in sources if name in source.text)


def _names_from_outside(source: Source, name: str) -> bool:
    reads = (n for n in order.parents(source) if type(n) is cst.Attribute and n.attr.value == name)
    is_quoted = re.search(rf"""["']{name}["'.]""", source.text)
    return bool(is_quoted) or not all(attribute_of_self(source, each) for each in reads)


def _is_idle(layer: Instance) -> bool:
    is_touched = layer.calls or layer.escaped or "weight" in layer.methods
    return not is_touched and len(layer.holders) == 1
