"""Subclasses of `torch.autograd.Function`: their ctx, and the ways of calling them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import calls, following, joins, lookup, symbols
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import FUNCTION_BACKWARD, FUNCTION_FORWARD
from gradlint.analysis.trace.data import GRADIENT, OPAQUE, SETTING, TENSOR, TYPED, Data, freeze
from gradlint.analysis.trace.facts import Assignment, CustomFunction, FunctionUse, Save
from gradlint.analysis.trace.values import (
    NONE,
    SAVED,
    UNKNOWN,
    Func,
    Instance,
    Method,
    Seq,
    Value,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Frame
    from gradlint.analysis.torch.machine import TorchMachine

_CTX_METHODS = words(
    "save_for_backward save_for_forward mark_dirty mark_non_differentiable set_materialize_grads"
)
_LAST_SAVE = "<last save>"
_RESTORED = "<restored>"


def analyse(m: TorchMachine, cls: Class) -> CustomFunction:
    """Run a Function's forward and backward once, for all inputs."""
    # A factory makes a new class at each call, also from within that class's own backward.
    function = m.functions.get(cls.node)
    if function is not None:
        return function
    function = m.functions[cls.node] = CustomFunction(cls)
    if cls.source is m.checked:
        m.facts.functions.append(function)
    function.forward = _method(m, cls, "forward")
    function.backward = _method(m, cls, "backward") or _method(m, cls, "vjp")
    start = len(m.facts.operations)
    with m.sandbox(), m.elsewhere(cls.scope), m.as_outermost_call():
        ctx = function.ctx = _new_ctx(m, function)
        init = _method(m, cls, "__init__")
        if init is not None:
            _run(m, init, symbols.parameters(m, init, [ctx], symbols.A_SETTING), ctx, "")
            function.assignments.clear()
        if function.forward is None:
            ctx.escaped = True
        else:
            _run_forward(m, function, function.forward, ctx)
        if function.backward is not None:
            _run_backward(m, function, function.backward, ctx)
    function.trace = m.facts.operations[start:]
    return function


def _method(m: TorchMachine, cls: Class, name: str) -> Func | None:
    member = lookup.class_member(m, cls, name)
    return member if type(member) is Func else None


def _new_ctx(m: TorchMachine, function: CustomFunction) -> Instance:
    ctx = Instance(function.cls, Arguments(function.cls.site, []), m.trail.store(), m.context)
    ctx.built, ctx.function = True, function
    ctx.store[_LAST_SAVE] = NONE
    return ctx


def _leading(method: Func, ctx: Instance, *, takes_ctx: bool = True) -> list[Value]:
    """Return the arguments that torch passes before the tensors."""
    by_class: list[Value] = [ctx.cls] if "classmethod" in following.decorators(method) else []
    return [*by_class, ctx] if takes_ctx else by_class


def _run(m: TorchMachine, method: Func, bound: dict[str, Value], ctx: Instance, role: str) -> Frame:
    context = m.context.copy()
    context.role, context.owner = role, ctx
    m.covered.add(method.node)
    frame = following.run(m, method, bound, context, keeps_changes=True)
    following.mark_results(m, frame, "return")
    return frame


def _run_forward(m: TorchMachine, function: CustomFunction, forward: Func, ctx: Instance) -> None:
    setup = _method(m, function.cls, "setup_context")
    leading = _leading(forward, ctx, takes_ctx=not function.cls.defines("setup_context"))
    parameters = syntax.positional_parameters(forward.node)[len(leading) :]
    bound = symbols.parameters(m, forward, leading, symbols.AN_INPUT)
    function.parameters = parameters
    function.inputs = [data for p in parameters if type(data := bound[p.name.value]) is Data]
    has_star = isinstance(forward.node.params.star_arg, cst.Param)
    frame = _run(m, forward, bound, ctx, FUNCTION_FORWARD)
    function.outputs = frame.returns
    if setup is not None:
        inputs = Seq("tuple", (*function.inputs, *[UNKNOWN] * has_star), exact=not has_star)
        given = [*_leading(setup, ctx), inputs, following.result_of(m, frame, function.cls.site)]
        _run(m, setup, symbols.parameters(m, setup, given), ctx, FUNCTION_FORWARD)


def _run_backward(m: TorchMachine, function: CustomFunction, backward: Func, ctx: Instance) -> None:
    leading = _leading(backward, ctx)
    bound = symbols.parameters(m, backward, leading, symbols.AN_INPUT)
    parameters = syntax.positional_parameters(backward.node)[len(leading) :]
    function.incoming = [data for p in parameters if type(data := bound[p.name.value]) is Data]
    output = joins.join(m, [each.value for each in function.outputs], function.cls.site)
    outputs = output.items if type(output) is Seq and output.exact else (output,)
    for index, gradient in enumerate(function.incoming):
        gradient.kind = TENSOR
        if len(outputs) == len(function.incoming) and type(model := outputs[index]) is Data:
            gradient.rank = model.rank
    ctx.store[_RESTORED] = _restore(m, function, ctx)
    function.gradients = _run(m, backward, bound, ctx, FUNCTION_BACKWARD).returns


def _restore(m: TorchMachine, function: CustomFunction, ctx: Instance) -> Seq:
    saved = ctx.store.get(SAVED, Seq("saved", ()))
    if type(saved) is not Seq or ctx.escaped:
        return Seq("saved", (UNKNOWN,), exact=False)
    items: list[Value] = []
    for value in saved.items:
        tensor = m.derive("saved", function.cls.site, value, kind=TENSOR)
        if tensor.operand is not None:
            tensor.resemble(tensor.operand)
        items.append(NONE if is_none(value) else tensor)
        function.restored.append(tensor)
    return Seq("saved", tuple(items), saved.exact)


def get_attribute(instance: Instance, cls: Class, name: str, site: Site) -> Value | None:
    instance.methods.add(name)
    if cls.defines(name):
        return None
    if name == "apply" or name in _CTX_METHODS:
        return Method(instance, name)
    if name not in ("saved_tensors", "saved_variables") or instance.function is None:
        return None
    instance.function.reads.append(site)
    restored = instance.store.get(_RESTORED)
    if type(restored) is not Seq:
        return UNKNOWN
    return Seq("saved", restored.items, restored.exact, site)


def call_method(
    m: TorchMachine, receiver: Value, cls: Class, name: str, arguments: Arguments
) -> Value:
    if name == "apply":
        return _apply(m, cls, arguments)
    function = receiver.function if type(receiver) is Instance else None
    if function is None or name not in _CTX_METHODS:
        return NONE if name == "__init__" else calls.opaque_call(m, arguments)
    assert type(receiver) is Instance
    call = m.make(name, OPAQUE, arguments)
    if name == "save_for_backward":
        last = receiver.store[_LAST_SAVE]
        function.saves.append(Save(call, last if type(last) is Data and not last.options else None))
        saved = Seq("saved", tuple(arguments.values()), exact=arguments.loose is None)
        m.trail.write(receiver.store, SAVED, saved)
        m.trail.write(receiver.store, _LAST_SAVE, call)
    elif name == "mark_dirty":
        function.dirty += arguments.values()
    elif name == "mark_non_differentiable":
        function.non_differentiable += arguments.values()
    return NONE


def _apply(m: TorchMachine, cls: Class, arguments: Arguments) -> Value:
    function = analyse(m, cls)
    given = arguments.replace(list(arguments.positional))
    result = m.make("apply", OPAQUE, arguments)
    result.flags &= ~SETTING
    result.detail = function
    m.facts.applied.append(result)
    m.facts.function_uses.append(FunctionUse("apply", function, arguments, m.context))
    if m.context.traced:
        result.flags &= ~TYPED
        _trace(m, function, given)
    if not m.context.records_graph:
        result.flags &= ~GRADIENT
    return result


def _trace(m: TorchMachine, function: CustomFunction, arguments: Arguments) -> None:
    forward = function.forward
    if forward is None or not following.may_follow(m, forward, arguments.site):
        return
    ctx = _new_ctx(m, CustomFunction(function.cls))
    leading = _leading(forward, ctx, takes_ctx=not function.cls.defines("setup_context"))
    whole = arguments.replace([*leading, *arguments.positional])
    _run(m, forward, following.bind_arguments(m, forward, whole), ctx, FUNCTION_FORWARD)


def call_instance(m: TorchMachine, instance: Instance, cls: Class, arguments: Arguments) -> Value:
    use = FunctionUse("instance", analyse(m, cls), arguments, m.context, instance)
    m.facts.function_uses.append(use)
    return calls.opaque_call(m, arguments)


def note_direct_call(m: TorchMachine, func: Func, arguments: Arguments) -> None:
    """Note `Fn.forward(None, x)` and `Fn().forward(x)`, which bypass autograd."""
    cls = func.owner
    if cls is None or not cls.is_function or syntax.function_name(func.node) != "forward":
        return
    ctx = arguments.get("classmethod" in following.decorators(func))
    if is_none(ctx) or (type(ctx) is Instance and ctx.cls is cls and ctx.function is None):
        m.facts.function_uses.append(FunctionUse("forward", analyse(m, cls), arguments, m.context))


def note_assignment(m: TorchMachine, ctx: Instance, name: str, value: Value, site: Site) -> None:
    assert ctx.function is not None
    ctx.function.assignments.append(Assignment(site, ctx, name, freeze(value), m.context))
    m.derive("store", site, value)
