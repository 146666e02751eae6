"""Calling a Module: by running its forward, by a summary, or as a whole that is not looked into."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis import syntax
from gradlint.analysis.python import following, instances, lookup, mutation
from gradlint.analysis.torch import layers, uses
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import MODULE_FORWARD, Context
from gradlint.analysis.trace.data import (
    GRADIENT,
    MODE,
    MODULE,
    OPAQUE,
    SETTING,
    TENSOR,
    TYPED,
    Data,
    freeze,
)
from gradlint.analysis.trace.events import FORWARD
from gradlint.analysis.trace.values import Func, Instance, Ref, Value

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


def call(m: TorchMachine, module: Instance, arguments: Arguments) -> Value:
    is_a_model = layers.spec_of(module) is None or layers.has_weights(module)
    event = uses.note_call(m, module, arguments.site) if is_a_model else None
    if event is not None and arguments.loose is None:
        event.arguments = [freeze(value) for value in arguments.positional]
    if is_a_model and not m.deep:
        uses.note_trial(m, module, arguments)
    result = _run(m, module, arguments)
    if event is not None:
        event.value = freeze(result)
    return result


def _run(m: TorchMachine, module: Instance, arguments: Arguments) -> Value:
    cls = module.cls
    if not isinstance(cls, Class):
        return layers.call(m, module, cls, arguments)
    if not cls.defines("forward"):
        if cls.torch_base is None or cls.torch_base.last == "Module":
            return output(m, arguments, module)
        instances.build(m, module)
        return layers.call(m, module, cls.torch_base, arguments)
    is_part = bool(m.context.role) and not m.context.traced
    # Each forward is analysed by itself, so only a deep run needs to know another's.
    if is_part and not m.deep:
        return output(m, arguments, module)
    forward = lookup.class_member(m, cls, "forward")
    if type(forward) is not Func:
        return output(m, arguments, module)
    if is_part:
        return m.apply_summary(module, forward, arguments)
    if not following.may_follow(m, forward, arguments.site):
        return output(m, arguments, module)
    instances.build(m, module)
    return following.follow(m, forward, arguments.after(module))


def note_method_call(func: Func, arguments: Arguments, context: Context | None) -> None:
    module = arguments.positional[0] if arguments.positional else None
    if type(module) is not Instance or not module.is_module:
        return
    name = syntax.function_name(func.node)
    if context is None:
        if name == "__init__" and func.owner and func.owner.is_module:
            module.methods.add(name)
    elif name == "forward" and context.role in ("", MODULE_FORWARD):
        context.for_one_caller = context.for_one_caller or not context.role
        context.role, context.owner = MODULE_FORWARD, module
        context.block.kind = FORWARD


def call_unknown(m: TorchMachine, callee: Data, arguments: Arguments) -> Value | None:
    """Return the result of calling an opaque value, if it is used as a Module."""
    held_by_module = callee.op != "attribute" and callee.layer is not None and callee.kind == OPAQUE
    # What a Module keeps may also be a tokenizer or a scheduler, but those take no tensors.
    takes_tensor = any(
        type(v) is Data and (v.kind == TENSOR or v.flags & GRADIENT) for v in arguments.positional
    )
    if callee.kind != MODULE and not (held_by_module and takes_tensor):
        return None
    event = uses.note_call(m, callee, arguments.site) if callee.kind == MODULE else None
    result = output(m, arguments, None)
    result.detail = callee
    if event is not None:
        event.value = result
    return result


def output(
    m: TorchMachine, arguments: Arguments, module: Instance | None, *, has_weights: bool = True
) -> Data:
    """Return the result of a module whose forward is not followed."""
    given = [value for value in arguments.values() if type(value) is Ref]
    result = m.make("module", OPAQUE, arguments)
    result.layer = module
    result.flags &= ~(SETTING | MODE | (TYPED if m.context.traced else 0))
    if not m.context.records_graph:
        result.flags &= ~GRADIENT
    elif has_weights:
        result.flags |= GRADIENT
    if module is not None and not m.rehearsing:
        module.calls.append(result)
    for value in given:
        mutation.escape(m, value, arguments.site)
    return result
