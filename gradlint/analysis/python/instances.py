"""Making and calling objects of the project's classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.python import attributes, calls, following, joins, lookup, mutation
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import MODE, Data, current
from gradlint.analysis.trace.events import CONSTRUCTOR, Block
from gradlint.analysis.trace.names import dotted_name
from gradlint.analysis.trace.store import Store
from gradlint.analysis.trace.values import (
    UNKNOWN,
    Const,
    Func,
    Instance,
    Map,
    Partial,
    Ref,
    Seq,
    Value,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine


def create(m: Machine, cls: Class, arguments: Arguments) -> Value:
    if cls.defines("__new__") or _refuses(m, cls, arguments):
        return calls.opaque_call(m, arguments)
    instance = Instance(cls, arguments, m.trail.store(), m.context)
    given = arguments.values()
    m.library.created(instance)
    if m.deep and not instance.built:
        construct(m, instance)
    elif not instance.built:
        # Most objects are never looked into, so their constructor runs only when one is.
        for value in given:
            if type(value) is not Data:
                mutation.escape(m, value, arguments.site)
    return instance


def _refuses(m: Machine, cls: Class, arguments: Arguments) -> bool:
    if cls.decorators or not cls.defines("__init__"):
        return False  # a decorator may supply the constructor
    init = lookup.class_member(m, cls, "__init__")
    return type(init) is Func and following.refuses(init, arguments.after(UNKNOWN))


def build(m: Machine, instance: Instance) -> None:
    """Run a constructor that was put off."""
    if not instance.built:
        start = len(m.trail.log)
        construct(m, instance)
        # It ran, in truth, before the branch that is being explored.
        del m.trail.log[start:]


def construct(m: Machine, instance: Instance) -> None:
    instance.built = True
    cls = instance.cls
    assert isinstance(cls, Class)
    context = instance.context.within(Block(CONSTRUCTOR, instance.context.block, instance.site))
    context.role, context.owner, context.entry = "", None, None
    arguments = instance.arguments
    with m.elsewhere(cls.scope, context):
        init = lookup.class_member(m, cls, "__init__")
        if type(init) is Func:
            following.call(m, init, arguments.after(instance))
            forget_assignments(m, instance, only_modes=True)
        elif _is_record(cls):
            fill_record(m, instance)
        elif m.library.call_method(instance, "__init__", arguments) is None and cls.outside:
            calls.opaque_call(m, arguments)


def _is_record(cls: Class) -> bool:
    bases = {dotted_name(base) for base in cls.outside}
    return "dataclass" in cls.decorators or "typing.NamedTuple" in bases


def fields(cls: Class) -> list[str]:
    """Return the constructor's parameters of a dataclass or named tuple."""
    if not _is_record(cls):
        return []
    lines = (line for each in reversed(cls.lineage) for line in each.node.body.body)
    small = (s for line in lines if type(line) is cst.SimpleStatementLine for s in line.body)
    targets = (statement.target for statement in small if type(statement) is cst.AnnAssign)
    return list(dict.fromkeys(target.value for target in targets if type(target) is cst.Name))


def fill_record(m: Machine, instance: Instance) -> None:
    assert isinstance(instance.cls, Class)
    for index, name in enumerate(fields(instance.cls)):
        value = instance.arguments.get(index, name)
        if value is not None:
            attributes.assign(m, instance, name, value, instance.site)
    post_init = lookup.class_member(m, instance.cls, "__post_init__")
    if type(post_init) is Func:
        following.call(m, post_init, Arguments(instance.site, [instance]))


def forget_assignments(
    m: Machine, instance: Instance, method: str | None = None, *, only_modes: bool = False
) -> None:
    """Forget what `method`, or any method, may assign after construction."""
    if not isinstance(instance.cls, Class) or not instance.built:
        return
    for cls in instance.cls.lineage:
        for name, methods in cls.reassigned.items():
            value = instance.store.get(name)
            if value is None or (method is not None and method not in methods):
                continue
            follows_mode = not methods.isdisjoint(("train", "eval"))
            if follows_mode or (not only_modes and (method is not None or type(value) is Const)):
                widened = joins.choice(m, [value, UNKNOWN], instance.site, MODE * follows_mode)
                m.trail.write(instance.store, name, widened)


def open_empty_containers(m: Machine, store: Store) -> None:
    """An empty list or dict is there for functions to fill."""
    for value in list(store.values()):
        content = current(value)
        if type(value) is Ref and isinstance(content, Seq | Map) and not content.items:
            unknown = (UNKNOWN,)
            is_list = type(content) is Seq
            m.set_content(
                value, Seq("list", unknown, False) if is_list else Map({}, unknown, False)
            )


def call(m: Machine, instance: Instance, arguments: Arguments) -> Value:
    if isinstance(instance.cls, Class) and instance.cls.defines("__call__"):
        method = attributes.get(m, instance, "__call__", arguments.site)
        # Only a function is followed, since an object may be its own `__call__`.
        is_function = type(method.callee if type(method) is Partial else method) is Func
        return calls.call(m, method if is_function else UNKNOWN, arguments)
    return m.library.call(instance, arguments) or calls.opaque_call(m, arguments)
