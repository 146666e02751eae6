"""Evaluating a call, whatever is called."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.python import (
    attributes,
    containers,
    expressions,
    following,
    instances,
    joins,
    mutation,
    standard,
)
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import (
    GRADIENT,
    MODE,
    OPAQUE,
    SETTING,
    TYPED,
    Data,
    current,
)
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import (
    UNKNOWN,
    Const,
    Func,
    Instance,
    Map,
    Method,
    Partial,
    Ref,
    Seq,
    Value,
    as_text,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine


# A name is tidied or tested with these before it chooses a layer or a mode.
_TEXT_METHODS = frozenset(("lower", "upper", "casefold", "strip", "startswith", "endswith"))


def evaluate_call(m: Machine, node: cst.Call) -> Value:
    func = node.func
    if type(func) is cst.Attribute:
        receiver = expressions.evaluate(m, func.value)
        if type(receiver) is Data or receiver is UNKNOWN:
            return _call_on_data(m, receiver, func.attr.value, _arguments(m, node))
        if (text := as_text(receiver)) is not None and func.attr.value in _TEXT_METHODS:
            return _call_on_text(m, text, func.attr.value, _arguments(m, node))
        callee = expressions.attribute_of(m, receiver, func)
    else:
        callee = expressions.evaluate(m, func)
    return call(m, callee, _arguments(m, node))


def _arguments(m: Machine, node: cst.Call) -> Arguments:
    arguments = Arguments(m.site(node), [])
    arguments.direct = True
    for argument in node.args:
        value = expressions.evaluate(m, argument.value)
        if argument.keyword is not None:
            arguments.keywords[argument.keyword.value] = value
        elif argument.star == "**":
            content = current(value)
            if type(content) is Map:
                arguments.keywords.update({str(k): v for k, v in content.entries.items()})
            if type(content) is not Map or not content.exact:
                arguments.open_keywords = True
        else:
            items: tuple[Value, ...] = (value,)
            arguments.last = value
            if argument.star:
                spread = containers.iterate(m, value, m.site(argument.value))
                items, arguments.last = spread.items, spread.last
                if not spread.exact and arguments.loose is None:
                    arguments.loose = []
            (arguments.positional if arguments.loose is None else arguments.loose).extend(items)
    return arguments


def _call_on_text(m: Machine, text: str, name: str, arguments: Arguments) -> Value:
    given = [as_text(value) for value in arguments.values()]
    if None in given or not arguments.complete or len(given) != name.endswith("with"):
        return opaque_call(m, arguments)
    return Const(getattr(text, name)(*given))


def _call_on_data(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    options = receiver.options if type(receiver) is Data else ()
    if any(type(option) in (Instance, Ref, Name, Class) for option in options):

        def call_on(option: Value) -> Value:
            own = arguments.replace(list(arguments.positional))
            if type(option) is Data or option is UNKNOWN:
                return _call_method(m, current(option), name, own)
            return call(m, attributes.get(m, option, name, arguments.site), own)

        paths = [partial(call_on, option) for option in options if not is_none(option)]
        return joins.one_of(m, paths, arguments.site, receiver)
    return _call_method(m, current(receiver), name, arguments)


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    if type(callee) is Name:
        m.facts.outside_calls.append((callee, arguments))
        return m.library.call(callee, arguments) or standard.call(m, callee, arguments)
    if type(callee) is Partial:
        whole = arguments.replace(
            [*callee.positional, *arguments.positional], callee.keywords | arguments.keywords
        )
        whole.direct = arguments.direct and type(callee.callee) is Func
        whole.extends = arguments.direct
        return call(m, callee.callee, whole)
    if type(callee) is Func:
        return following.call(m, callee, arguments)
    if type(callee) is Instance:
        return instances.call(m, callee, arguments)
    if type(callee) is Method:
        return _call_method(m, callee.receiver, callee.name, arguments)
    if type(callee) is Class:
        return instances.create(m, callee, arguments)
    if type(callee) is Data:
        return _call_data(m, callee, arguments)
    return opaque_call(m, arguments)


def _call_data(m: Machine, callee: Data, arguments: Arguments) -> Value:
    options = [option for option in callee.options if not is_none(option)]
    if any(type(option) not in (Data, Value) for option in options):
        arguments.contested = len(options) > 1
        paths = [
            partial(call, m, option, arguments.replace(list(arguments.positional)))
            for option in options
        ]
        return joins.one_of(m, paths, arguments.site, callee)
    if callee.op == "attribute" and callee.layer is not None and not m.context.role:
        # An inherited method that is out of reach.
        mutation.escape(m, callee.layer, arguments.site)
    return m.library.call(callee, arguments) or opaque_call(m, arguments, keeps=GRADIENT)


def _call_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    if type(receiver) in (Ref, Seq, Map):
        return containers.call_method(m, receiver, name, arguments)
    if name in standard.LOGGING_METHODS and type(receiver) in (Data, Value):
        return opaque_call(m, arguments, pure=True)
    return m.library.call_method(receiver, name, arguments) or opaque_call(m, arguments)


def opaque_call(m: Machine, arguments: Arguments, *, keeps: int = 0, pure: bool = False) -> Data:
    """Return the result of code that is not followed. Unless `pure`, it may change what it got."""
    given = arguments.values()
    result = m.make("call", OPAQUE, arguments)
    result.flags &= ~(GRADIENT | SETTING) | keeps
    if m.context.traced:
        result.flags &= ~TYPED
    # What is worked out from an object alone may be its mode.
    if len(given) == 1 and m.context.owner and type(given[0]) is Instance and given[0].has_modes:
        result.flags |= MODE
    for value in () if pure else given:
        mutation.escape(m, value, arguments.site)
    return result
