"""What a Module holds: weights, dropout, and layers that it has not registered."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import instances
from gradlint.analysis.python.budget import MAX_DEPTH
from gradlint.analysis.torch import layers, modules
from gradlint.analysis.torch.classes import is_layer, is_outside_layer
from gradlint.analysis.torch.modes import FOLLOWS_MODE
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import GRADIENT, Data, instances_in
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance, Map, Ref, Seq, Value, is_constant

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


def look_into_new(m: TorchMachine, module: Instance) -> None:
    """Build a new Module at once where a finding may rest on what its constructor does."""
    assert isinstance(module.cls, Class)
    if m.context.role:
        holds(m, module)
    elif module.cls.source is m.checked and any(map(_is_a_module_class, module.arguments.values())):
        # Run for all inputs, its constructor cannot tell that it builds layers.
        since = m.trail.tick()
        instances.construct(m, module)
        note_plain_containers(m, module, since)


def _is_a_module_class(value: Value) -> bool:
    return (type(value) is Name and is_layer(value)) or (type(value) is Class and value.is_module)


def holds(m: TorchMachine, module: Instance) -> list[Instance | Data]:
    """Return the parameters, and the layers with weights or dropout, in a module."""
    if module.holds is None:
        found: list[Instance | Data] = []
        module.holds = found
        if len(m.opened) > MAX_DEPTH or not m.budget.allows(module.site.node, module.cls, 1):
            return found
        m.opened.append(module)
        instances.build(m, module)
        spec = layers.spec_of(module)
        drops = spec and spec.op in FOLLOWS_MODE and not is_constant(module.store.get("p"), 0)
        if drops or layers.has_weights(module):
            found.append(module)
        values = module.store.values()
        found += [
            v for v in values if type(v) is Data and v.op == "parameter" and v.flags & GRADIENT
        ]
        is_known_for_weights = type(module.cls) is Name and is_outside_layer(module.cls)
        if not found and (is_known_for_weights or _follows_the_mode(module)):
            found.append(module)
        for child in list(modules.children(module)):
            if not found:
                found += holds(m, child)
        m.opened.pop()
    return module.holds


def _follows_the_mode(module: Instance) -> bool:
    """Whether a project's forward reads `training`, as a dropout of its own does."""
    lineage = module.cls.lineage if isinstance(module.cls, Class) else []
    forwards = (node for cls in lineage for node in cls.methods if node.name.value == "forward")
    nodes = (node for forward in forwards for node in syntax.walk(forward.body))
    return any(type(node) is cst.Attribute and node.attr.value == "training" for node in nodes)


def note_plain_containers(m: TorchMachine, module: Instance, since: int) -> None:
    """Record the layers, made since a time, that a Module keeps in lists, tuples and dicts."""
    for name, value in list(module.store.items()):
        if type(value) not in (Ref, Seq, Map) or (type(value) is Ref and value.escaped):
            continue
        assignment = module.assigned.get(name)
        fresh = (
            each for each in instances_in(value) if each.is_module and each.store.born >= since
        )
        if assignment is not None and (held := [layer for layer in fresh if holds(m, layer)]):
            m.facts.plain_containers.append((assignment, held))
