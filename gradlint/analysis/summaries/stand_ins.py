"""The instance and the context that stand for all, when a definition is run without a caller."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import following, instances, lookup, symbols, testing
from gradlint.analysis.summaries import relevance
from gradlint.analysis.syntax.search import attribute_of_self
from gradlint.analysis.torch import holdings, module_methods
from gradlint.analysis.torch.machine import TorchMachine
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import SETUP_METHODS, Class
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import SETTING, alternatives
from gradlint.analysis.trace.events import CONSTRUCTOR, Block
from gradlint.analysis.trace.values import UNKNOWN, Func, Instance, Value, is_none


def needs_a_run(m: TorchMachine, func: Func) -> bool:
    """A function that a call ran whole is run again only to see what it does with any tensor."""
    if func.node not in m.covered:
        return True
    callers = m.facts.calls_of.get(func.node)
    if not callers or is_part_of_construction(m, func) or testing.is_test(func):
        return False
    if any(each.in_tensor_code and not each.for_one_caller for each in callers):
        return False
    is_a_modules = func.owner is not None and func.owner.is_module
    if is_a_modules:
        return True
    outline = relevance.outline(func)
    return outline.has_extremes or not ops.FACTORIES.isdisjoint(outline.torch_calls)


def is_part_of_construction(m: TorchMachine, func: Func) -> bool:
    blocks = (b for each in m.facts.calls_of.get(func.node, ()) for b in each.block.outwards())
    return any(block.kind == CONSTRUCTOR for block in blocks)


def context_for(m: TorchMachine, func: Func, module: Instance | None) -> Context:
    """What all of a function's callers agree on holds for it too."""
    context = m.context.copy()
    callers = m.facts.calls_of.get(func.node, [])
    context.no_grad = context.no_grad or (bool(callers) and all(c.no_grad for c in callers))
    context.expects_error = max((each.expects_error for each in callers), default="")
    if syntax.function_name(func.node) != "__init__":
        context.entry, context.owner = func, module
    return context


def instance_of(m: TorchMachine, cls: Class) -> Instance:
    """Return an instance that stands for all: built with unknown arguments, then set up."""
    instance = Instance(cls, Arguments(cls.site, []), m.trail.store(), m.context)
    instance.built = instance.symbolic = True
    instance.is_module = cls.is_module
    since = m.trail.tick()
    init = lookup.class_member(m, cls, "__init__")
    if type(init) is Func:
        if init.source is m.checked or following.may_follow(m, init, cls.site):
            context = m.context.within(Block(CONSTRUCTOR, m.context.block, cls.site))
            bound = symbols.parameters(m, init, [instance], symbols.A_SETTING)
            following.run(m, init, bound, context, keeps_changes=True)
            m.covered.add(init.node)
    else:
        for name in instances.fields(cls):
            instance.store[name] = field = m.derive("setting", cls.site)
            field.flags = SETTING
    # A base class of tests is set up by those that derive from it.
    if any(method.name.value.startswith("test") for method in cls.methods):
        _set_up(m, cls, instance)
    instances.forget_assignments(m, instance)
    if cls.is_module:
        holdings.note_plain_containers(m, instance, since)
        module_methods.forget_state(m, instance, cls.site)
    elif m.deep:
        _fill_placeholders(m, cls, instance)
    instances.open_empty_containers(m, instance.store)
    return instance


def _fill_placeholders(m: TorchMachine, cls: Class, instance: Instance) -> None:
    """A trainer's `self.model = None` is replaced, perhaps by a subclass, before it is trained."""
    empty = [name for name, value in instance.store.items() if _is_a_placeholder(value)]
    trained = {
        attribute_of_self(cls.source, node.value)
        for node in (syntax.walk(cls.node) if empty else ())
        if type(node) is cst.Attribute and node.attr.value in ("train", "zero_grad")
    }
    for name in empty:
        if name in trained:
            m.trail.write(instance.store, name, m.derive("unknown", cls.site))


def _is_a_placeholder(value: Value) -> bool:
    return all(is_none(option) or option is UNKNOWN for option in alternatives(value))


def _set_up(m: TorchMachine, cls: Class, instance: Instance) -> None:
    for name in SETUP_METHODS:
        method = lookup.class_member(m, cls, name)
        if type(method) is Func and following.may_follow(m, method, cls.site):
            receiver: Value = cls if "classmethod" in following.decorators(method) else instance
            bound = symbols.parameters(m, method, [receiver])
            following.run(m, method, bound, m.context.copy(), keeps_changes=True)
            m.covered.add(method.node)
    for ancestor in reversed(cls.lineage):
        for node in ancestor.methods:
            method = Func(node, ancestor.scope, ancestor)
            if node.name.value not in SETUP_METHODS and testing.is_automatic(method):
                testing.run_fixture(m, method, instance, {})
