"""Which objects an event can touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from gradlint.analysis.python.standard import COPY
from gradlint.analysis.torch.modules import family, with_holders
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.training import HELD, role_of
from gradlint.analysis.trace.data import MODULE, Data, current
from gradlint.analysis.trace.graph import attribute_read, first_version
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import UNKNOWN, Instance, Map, Method, Partial, Ref, Seq, Value

# Their result may be, or may hold, what they were given.
_HOLDING = frozenset(("call", "attribute", "getitem", "join", "and", "or", "submodule", "switch"))
_CONVERTING = ops.CASTS | ops.MOVES | {"move"}
_SYMBOLS = ("unknown", "argument", "setting")


def reached_from(subject: Value, *, parts: bool = True) -> set[Value]:
    """Return the objects, leaf tensors and opaque values that code with `subject` can get at.

    A parameter stands for its module. With `parts`, an object leads to its attributes.
    """
    return set(filter(_is_a_thing, _walk(subject, set(), parameters=True, parts=parts)))


def with_its_parts(subject: Value) -> set[Value]:
    """As `reached_from`, without the settings that a module was built from, such as `args`."""

    def is_a_part(thing: Value) -> bool:
        if type(thing) is Instance:
            return thing.is_module or bool(role_of(thing))
        return type(thing) is Data and (thing.kind == MODULE or not is_opaque(thing))

    own, everything = reached_from(subject, parts=False), reached_from(subject)
    # After `args.model = model`, the settings do lead to it.
    holders = (each for thing in own if type(thing) is Instance for each in with_holders(thing))
    is_handed_out = any(each.escaped for each in holders)
    return everything if is_handed_out else own.union(filter(is_a_part, everything))


def touching(
    things: set[Value], *, parameters: bool = True, but_not_through: Iterable[Value] = ()
) -> Callable[[Value], bool]:
    """Return a test of whether code that has a value can get at any of these things."""
    dead_ends = set(but_not_through)

    @cache
    def touches(subject: Value) -> bool:
        visited = []
        for value in _walk(subject, dead_ends, parameters=parameters, parts=True):
            if value in things:
                return True
            visited.append(value)
        dead_ends.update(visited)
        return subject is UNKNOWN

    return touches


def _walk(subject: Value, skipped: set[Value], *, parameters: bool, parts: bool) -> Iterator[Value]:
    seen: set[Value] = set()
    pending = [subject]
    while pending:
        value = pending.pop()
        value = first_version(value) if type(value) is Data else value
        if value not in seen and value not in skipped:
            seen.add(value)
            yield value
            pending += _next_from(value, parameters=parameters, parts=parts)


def _next_from(value: Value, *, parameters: bool, parts: bool) -> Iterable[Value]:
    if type(value) is Ref:
        return (current(value),)
    if type(value) is Seq or type(value) is Map:
        return value.items
    if type(value) is Instance:
        if role_of(value):
            return [value.store.get(HELD, UNKNOWN)]
        return [*value.store.values(), *_given_to_a_base(value)] if parts else ()
    if type(value) is Method:
        return (value.receiver,)
    if type(value) is Partial:
        return value.positional
    if type(value) is not Data:
        return ()
    if value.op == "parameter":
        return (value.layer,) if value.layer and parameters else ()
    if value.op == "attribute" and value.layer and type(value.layer.cls) is Name:
        return (value.layer,)  # a part of a library's model
    if value.op not in _HOLDING or value.detail is COPY or _is_only_a_name(value):
        return ()
    return [*value.arguments.values(), *value.options]


def _given_to_a_base(instance: Instance) -> list[Value]:
    """A base that cannot be read may keep the constructor's arguments."""
    is_readable = instance.is_module or not getattr(instance.cls, "outside", True)
    return [] if is_readable else instance.arguments.values()


def _is_only_a_name(value: Data) -> bool:
    return attribute_read(value).startswith("__")


def _is_a_thing(value: Value) -> bool:
    if type(value) is Data:
        return is_opaque(value) or value.op in ops.MAKERS
    return type(value) is Instance


def is_opaque(value: Value) -> bool:
    """Whether it may be an object that the analysis has not seen being made."""
    if type(value) is not Data:
        return False
    is_an_unknown_model = value.kind == MODULE and value.op in _CONVERTING
    return is_an_unknown_model or value.op in _SYMBOLS or value.op in ("call", "attribute")


def is_known_whole(subject: Value) -> bool:
    """Whether it is made of objects and tensors that were all seen being made."""
    things = reached_from(subject, parts=False)
    return bool(things) and not any(map(is_opaque, things))


def with_families(things: set[Value]) -> set[Value]:
    """Add the modules that are registered under those among them."""
    whole = (each for each in things if type(each) is Instance and each.is_module)
    return things.union(*map(family, whole))


def modules_among(things: Iterable[Value]) -> set[Value]:
    return {thing for thing in things if type(thing) is Instance and thing.is_module}
