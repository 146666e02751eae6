"""Calls to builtins, the standard library and unknown packages."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradlint.analysis.python import (
    attributes,
    calls,
    containers,
    following,
    joins,
    lookup,
    mutation,
    operators,
)
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import INPUT, META, MODE, NUMBER, SETTING, Data, current, data_in
from gradlint.analysis.trace.graph import is_certain_tensor
from gradlint.analysis.trace.names import Name, dotted_name
from gradlint.analysis.trace.scopes import Import
from gradlint.analysis.trace.values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Const,
    Func,
    Instance,
    Map,
    Partial,
    Seq,
    Super,
    Value,
    as_int,
    as_number,
    as_text,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

# They change nothing that they are given.
_PURE_PACKAGES = frozenset(
    """builtins math itertools inspect einops warnings logging loguru pprint rich icecream
    tqdm""".split()  # noqa: SIM905
)
# An unknown object on which one of these is called is a logger.
LOGGING_METHODS = frozenset(("debug", "info", "warn", "warning", "error", "exception", "critical"))
_PLAIN_TYPES = frozenset(
    f"builtins.{name}" for name in ("tuple", "list", "dict", "int", "float", "str", "bool")
)
_MAX_RANGE = 8
COPY = "copy"
# Sizes are worked out with these.
_FOLDS: dict[str, Callable[..., object]] = {
    "builtins.max": max,
    "builtins.min": min,
    "builtins.round": round,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
}


def call(m: Machine, callee: Name, arguments: Arguments) -> Value:
    model = _MODELS.get(callee.dotted)
    if model is not None and (arguments.loose is None or model in (_zip, _partial)):
        result = model(m, arguments)
        if result is not None:
            return result
    if (fold := _FOLDS.get(callee.dotted)) and (folded := _folded(fold, arguments)):
        return folded
    if callee.root == "math" or callee.dotted in ("builtins.min", "builtins.max", "builtins.round"):
        values = [leaf for value in arguments.values() for leaf in data_in(value)]
        if callee.root == "math" or all(data.kind == NUMBER for data in values):
            return (
                _number(m, callee.last, arguments) if values or callee.root == "math" else UNKNOWN
            )
    return calls.opaque_call(m, arguments, pure=callee.root in _PURE_PACKAGES)


def _folded(fold: Callable[..., object], arguments: Arguments) -> Const | None:
    numbers = [as_number(value) for value in arguments.positional]
    if None in numbers or arguments.keywords or not arguments.complete:
        return None
    try:
        result = fold(*numbers)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return Const(result) if type(result) is int and abs(result) < 1 << 64 else None


def _first(arguments: Arguments) -> Value:
    return arguments.get(0) or UNKNOWN


def _number(m: Machine, op: str, arguments: Arguments) -> Data:
    result = m.make(f"python.{op}", NUMBER, arguments)
    result.flags &= INPUT | MODE | SETTING
    return result


def _float(m: Machine, arguments: Arguments) -> Value:
    value = _first(arguments)
    text = (as_text(value) or "").lower().lstrip("+")
    if text in ("inf", "-inf"):
        return Const(-math.inf if text[0] == "-" else math.inf)
    if (number := as_number(value)) is not None:
        return value if type(number) is float else Const(float(number))
    result = _number(m, "float", arguments)
    result.dtype = "float64"
    result.hint = value.hint if type(value) is Data else None
    return result


def _int(m: Machine, arguments: Arguments) -> Value:
    value = _first(arguments)
    if as_int(value) is not None:
        return value
    if (folded := _folded(int, arguments)) is not None:
        return folded
    result = _number(m, "int", arguments)
    result.dtype = "int64"
    return result


def _len(m: Machine, arguments: Arguments) -> Value:
    content = current(_first(arguments))
    if isinstance(content, Seq | Map) and content.exact:
        return Const(len(content.items))
    return m.library.operate("len", arguments) if type(content) is Data else m.integer


def _range(m: Machine, arguments: Arguments) -> Value:
    bounds = [bound for value in arguments.positional if (bound := as_int(value)) is not None]
    if 0 < len(bounds) == len(arguments.positional) <= 3 and bounds[2:] != [0]:
        numbers = range(*bounds)[: _MAX_RANGE + 1]
        if len(numbers) <= _MAX_RANGE:
            return Seq("tuple", tuple(map(Const, numbers)))
    return Seq("tuple", (m.integer,), exact=False)


def _sequence(kind: str, *, ordered: bool = True) -> Callable[[Machine, Arguments], Value]:
    def convert(m: Machine, arguments: Arguments) -> Value:
        given = arguments.get(0)
        seq = Seq(kind, ()) if given is None else containers.iterate(m, given, arguments.site)
        content = Seq(kind, seq.items) if seq.exact and ordered else joins.bag(kind, seq.items)
        return m.new_list(content) if kind == "list" else content

    return convert


def _reversed(m: Machine, arguments: Arguments) -> Value:
    seq = containers.iterate(m, _first(arguments), arguments.site)
    return Seq("tuple", seq.items[::-1], seq.exact)


def _dict(m: Machine, arguments: Arguments) -> Value:
    given = arguments.positional
    content = containers.as_map(m, given[0], arguments.site) if given else Map({})
    return m.new_list(containers.updated(content, containers.keywords_as_map(arguments)))


def _zip(m: Machine, arguments: Arguments) -> Value:
    site = arguments.site
    columns = [containers.iterate(m, value, site) for value in arguments.positional]
    if arguments.loose is not None:
        columns += [containers.iterate(m, value, site) for value in arguments.loose]
        return joins.bag("tuple", [joins.bag("tuple", (i for c in columns for i in c.items))])
    if all(column.exact for column in columns):
        rows = zip(*(column.items for column in columns), strict=False)
        return Seq("tuple", tuple(Seq("tuple", row) for row in rows))
    row = tuple(containers.any_item(m, column, site) for column in columns)
    return Seq("tuple", (Seq("tuple", row),), exact=False)


def _enumerate(m: Machine, arguments: Arguments) -> Value:
    seq = containers.iterate(m, _first(arguments), arguments.site)
    counted = seq.exact and arguments.get(1, "start") is None
    pairs = ((Const(i) if counted else m.integer, item) for i, item in enumerate(seq.items))
    return Seq("tuple", tuple(Seq("tuple", pair) for pair in pairs), seq.exact)


def _map(m: Machine, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    function, items = arguments.positional
    turns = containers.turns(m, items, arguments.site, limit=8)
    results = (calls.call(m, function, Arguments(arguments.site, [item])) for item in turns.items)
    return Seq("generator", tuple(results), turns.exact)


def _sum(m: Machine, arguments: Arguments) -> Value:
    seq = containers.iterate(m, _first(arguments), arguments.site)
    total = arguments.get(1, "start") or Const(0)
    for item in seq.items:
        total = operators.binary(m, "add", total, item, arguments.site)
    if seq.exact or type(total) is Data:
        return total
    return m.number if type(total) is Const else UNKNOWN


def _abs(m: Machine, arguments: Arguments) -> Value:
    value = _first(arguments)
    if type(value) is Data and value.kind != NUMBER:
        return m.library.operate("abs", arguments)
    return _number(m, "abs", arguments) if value is not UNKNOWN else UNKNOWN


def _isinstance(m: Machine, arguments: Arguments) -> Value:
    value, kinds = current(_first(arguments)), current(arguments.get(1) or UNKNOWN)
    note_type_test(m, value, arguments.site)
    answers = {_is_a(m, value, kind) for kind in (kinds.items if type(kinds) is Seq else (kinds,))}
    return TRUE if True in answers else FALSE if answers == {False} else UNKNOWN


def note_type_test(m: Machine, value: Value, site: Site) -> None:
    if type(value) is Data and not is_certain_tensor(value):
        m.derive("isinstance", site, value, kind=META).inputs = ()


def _is_a(m: Machine, value: Value, kind: Value) -> bool | None:
    name = dotted_name(kind)
    if (answer := m.library.is_instance(value, kind)) is not None:
        return answer
    if type(value) is Instance:
        return kind is value.cls or None
    if name not in _PLAIN_TYPES:
        return None
    if type(value) is Const:
        return name[9:] in [each.__name__ for each in type(value.value).__mro__]
    if type(value) is Seq and value.kind in ("list", "tuple"):
        return name[9:] == value.kind
    if type(value) is Map:
        return name == "builtins.dict"
    return False if type(value) is Data and is_certain_tensor(value) else None


def _getattr(m: Machine, arguments: Arguments) -> Value:
    owner, name = _first(arguments), as_text(arguments.get(1))
    if name is None:
        return calls.opaque_call(m, arguments, pure=True)
    found = attributes.get(m, owner, name, arguments.site)
    return UNKNOWN if type(found) is Name and len(arguments.positional) > 2 else found


def _setattr(m: Machine, arguments: Arguments) -> Value:
    owner, name, value = _first(arguments), as_text(arguments.get(1)), arguments.get(2) or UNKNOWN
    if name is not None:
        attributes.assign(m, owner, name, value, arguments.site)
    elif not (type(owner) is Instance and m.library.add_items(owner, joins.bag("tuple", [value]))):
        mutation.escape(m, value, arguments.site)
        mutation.forget_tensors(m, owner)
    return NONE


def _super(m: Machine, arguments: Arguments) -> Value:
    func = m.frame.func
    after = arguments.get(0) or (func.owner if func else None)
    receiver = arguments.get(1) or m.frame.receiver
    return Super(after, receiver) if type(after) is Class else UNKNOWN


def _partial(m: Machine, arguments: Arguments) -> Value | None:
    if not arguments.complete or not arguments.positional:
        return None
    callee, *leading = arguments.positional
    return Partial(callee, tuple(leading), arguments.keywords)


def _staticmethod(m: Machine, arguments: Arguments) -> Value:
    func = _first(arguments)
    if type(func) is not Func:
        return func
    static = Func(func.node, func.scope, func.owner)
    static.decorators = following.decorators(func) | {"staticmethod"}
    return static


def _deepcopy(m: Machine, arguments: Arguments) -> Value:
    """The copy shares nothing with the original."""
    copy = calls.opaque_call(m, arguments, pure=True)
    copy.detail = COPY
    return copy


def _chain(m: Machine, arguments: Arguments) -> Value:
    whole = Seq("tuple", ())
    for part in arguments.positional:
        whole = containers.concatenate("tuple", whole, containers.iterate(m, part, arguments.site))
    return whole


def _filter(m: Machine, arguments: Arguments) -> Value:
    items = containers.iterate(m, arguments.get(1) or UNKNOWN, arguments.site).items
    return joins.bag("generator", items)


def _import(m: Machine, arguments: Arguments) -> Value | None:
    module = as_text(arguments.get(0, "modname"))
    return lookup.resolve(m, Import(m.scope.source, module)) if module else None


_MODELS: dict[str, Callable[[Machine, Arguments], Value | None]] = {
    "builtins.abs": _abs,
    "builtins.dict": _dict,
    "builtins.enumerate": _enumerate,
    "builtins.filter": _filter,
    "builtins.float": _float,
    "builtins.getattr": _getattr,
    "builtins.int": _int,
    "builtins.isinstance": _isinstance,
    "builtins.len": _len,
    "builtins.list": _sequence("list"),
    "builtins.map": _map,
    "builtins.range": _range,
    "builtins.reversed": _reversed,
    "builtins.setattr": _setattr,
    "builtins.sorted": _sequence("list", ordered=False),
    "builtins.staticmethod": _staticmethod,
    "builtins.sum": _sum,
    "builtins.super": _super,
    "builtins.tuple": _sequence("tuple"),
    "builtins.zip": _zip,
    "collections.OrderedDict": _dict,
    "copy.deepcopy": _deepcopy,
    "itertools.chain": _chain,
    "pytest.importorskip": _import,
    "functools.partial": _partial,
    "typing.cast": lambda m, arguments: arguments.get(1),
}
