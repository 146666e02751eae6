"""Statements that look as if they froze a module or changed a mode, and do nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, steps, subjects
from gradlint.analysis.syntax.search import attribute_of_self, is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import autograd, effects, layers, modules
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.slips import MISSPELT
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import MODULE, TENSOR, Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.analysis.trace.values import Instance, Value, is_constant


class FalseFreeze(NamedTuple):
    """`subject.name = value`."""

    site: Site
    subject: Value
    name: str
    is_module: bool


def false_freezes(facts: Facts) -> Iterator[FalseFreeze]:
    for each in facts.assignments:
        is_flag = each.name == "requires_grad" or each.name in MISSPELT
        if not is_flag or not is_constant(each.value, False):
            continue
        if _stays_trainable(facts, each.owner) and not _is_read(facts, each.owner, each.name):
            yield FalseFreeze(each.site, each.owner, each.name, is_module=True)
    for step in facts.ops(["requires_grad"]):
        module = first_version(step)
        is_assigned = type(step.site.node) is cst.Assign and is_constant(step.argument(1), False)
        if is_assigned and module.kind == MODULE and not _is_frozen_too(facts, module):
            yield FalseFreeze(step.site, module, "requires_grad", is_module=True)
    for step in facts.ops(["misspelt"]):
        tensor, name = step.operand, str(step.detail)
        if tensor and _would_change(tensor, step.argument(1)) and not _is_read_in(facts, name):
            yield FalseFreeze(step.site, tensor, name, is_module=False)


def _would_change(tensor: Data, value: Value | None) -> bool:
    if is_constant(value, True):
        return tensor.kind == TENSOR and tensor.requires_grad is False
    lister = getattr(made_by(tensor, frozenset({"getitem"})).site.node, "func", None)
    is_listed = type(lister) is cst.Attribute and lister.attr.value.endswith("parameters")
    is_trainable = tensor.op == "parameter" or bool(tensor.requires_grad) or is_listed
    return is_trainable and is_constant(value, False)


def _stays_trainable(facts: Facts, module: Instance) -> bool:
    family = modules.family(module)
    if any("requires_grad_" in each.methods for each in family) or _is_frozen_too(facts, module):
        return False
    return any(map(layers.has_weights, family)) or (
        not isinstance(module.cls, Class) and module.cls.root != "torch"
    )


def _is_frozen_too(facts: Facts, module: Value) -> bool:
    """Whether its parameters are also frozen in a way that works."""
    touches = subjects.touching(subjects.reached_from(module))
    tensors = (first_version(step) for step in facts.ops(["requires_grad"]))
    return any(each.kind != MODULE and touches(each) for each in tensors)


def _is_read(facts: Facts, module: Instance, name: str) -> bool:
    """Whether the class gives the attribute a meaning of its own, or the file does."""
    lineage = module.cls.lineage if isinstance(module.cls, Class) else []
    if any(name in cls.bindings.by_name for cls in lineage):
        return True
    nodes = ((cls, node) for cls in lineage for node in syntax.walk(cls.node))
    reads = ((cls, node) for cls, node in nodes if attribute_of_self(cls.source, node) == name)
    is_own = any(not is_target(cls.source, node) for cls, node in reads)
    return is_own or (name != "requires_grad" and _is_read_in(facts, name))


def _is_read_in(facts: Facts, name: str) -> bool:
    return any(certainty.reads_of(facts.source, name))


def is_read_back(facts: Facts, target: cst.Attribute) -> bool:
    reads = certainty.reads_of(facts.source, target.attr.value)
    return any(read.deep_equals(target) for read in reads)


def needs_every_gradient(facts: Facts) -> bool:
    """Whether the file counts on a `.grad` or calls `autograd.grad`. A frozen weight has none."""
    return certainty.counts_on(facts.source, "grad") or any(facts.ops(["grad"]))


def is_gradient_read_next(facts: Facts, after: Data) -> bool:
    """Whether a `.grad` is counted on after a step, before a backward makes it anew."""
    later = (e.born for e in facts.events if e.kind == effects.BACKWARD and e.born > after.born)
    end = next(later, math.inf)
    reads = filter(steps.is_a_gradient, facts.ops(["attribute"]))
    is_read = any(after.born <= read.born < end for read in reads)
    return is_read and certainty.counts_on(facts.source, "grad")


def leaves_something_to_train(facts: Facts) -> bool:
    """Whether every backward in sight would still have weights to reach, if all freezes worked."""
    meant = [freeze.subject for freeze in false_freezes(facts)]
    real = (e for e in facts.events if e.kind == effects.FREEZE and not is_constant(e.value, True))
    frozen = set().union(*map(subjects.reached_from, [*meant, *(e.subject for e in real)]))
    backwards = [event for event in facts.events if event.kind == effects.BACKWARD]

    def has_others(loss: Data) -> bool:
        return not frozen.issuperset(autograd.weights_that_save(autograd.graph_behind(loss)))

    return (
        all(map(subjects.is_known_whole, meant))
        and bool(backwards)
        and all(any(map(has_others, data_in(e.subject))) for e in backwards)
    )
