"""Lists, tuples and dicts: iterating, combining, and their methods."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from typing import TYPE_CHECKING

from gradlint.analysis.python import calls, joins, mutation
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import META, TENSOR, Data, current
from gradlint.analysis.trace.values import (
    NONE,
    UNKNOWN,
    Const,
    Instance,
    Map,
    Ref,
    Seq,
    Value,
    as_int,
    as_number,
    as_text,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_KINDS = (list, tuple, set, OrderedDict, Counter, deque)

MAX_LENGTH = 64


def iterate(m: Machine, value: Value, site: Site) -> Seq:
    """Return what a `for` loop over a value sees."""
    if type(value) is Instance:
        value = m.library.items(value) or UNKNOWN
    content = current(value)
    if type(content) is Seq:
        return content
    if type(content) is Map:
        keys = tuple(map(Const, content.entries))
        return Seq("tuple", keys) if content.exact else joins.bag("tuple", (*keys, UNKNOWN))
    if type(content) is Data:
        item = m.integer if content.kind == META else element_of(m, content, site)
        return Seq("tuple", (item,), exact=False)
    text = as_text(content)
    if text is not None and len(text) <= MAX_LENGTH:
        return Seq("tuple", tuple(map(Const, text)))
    return Seq("tuple", (UNKNOWN,), exact=False)


def element_of(m: Machine, data: Data, site: Site) -> Value:
    return m.library.operate("getitem", Arguments(site, [data, m.integer]))


def any_item(m: Machine, seq: Seq, site: Site) -> Value:
    return joins.join(m, seq.items, site)


def turns(m: Machine, value: Value, site: Site, limit: int) -> Seq:
    """Return the values to run a loop's body with: each item, or one that stands for all."""
    seq = iterate(m, value, site)
    count = len(seq.items)
    if seq.exact and (count <= 1 or (count <= limit and m.budget.allows(site.node, None, count))):
        return seq
    return Seq("tuple", (any_item(m, seq, site),), exact=False)


def combine(m: Machine, op: str, left: Value, right: Value, site: Site) -> Value:
    """Evaluate an operator of which at least one side is a sequence."""
    seq, other = (left, right) if type(left) is Seq else (right, left)
    assert type(seq) is Seq
    if type(other) is Data and other.kind == TENSOR:
        return m.library.operate(op, Arguments(site, [left, right]))
    if type(as_number(other)) is float:
        return UNKNOWN
    if op == "add":
        result = concatenate(seq.kind, iterate(m, left, site), iterate(m, right, site))
    elif op == "mul":
        times = as_int(other)
        if seq.exact and times is not None and len(seq.items) * times <= MAX_LENGTH:
            result = Seq(seq.kind, seq.items * max(min(times, MAX_LENGTH), 0))
        else:
            result = joins.bag(seq.kind, seq.items)
        result.site = seq.site
    else:
        return UNKNOWN
    return m.new_list(result) if result.kind == "list" else result


def concatenate(kind: str, left: Seq, right: Seq) -> Seq:
    items = left.items + right.items
    kind = "list" if kind == "list" else "tuple"
    exact = left.exact and right.exact and len(items) <= MAX_LENGTH
    if exact:
        return Seq(kind, items)
    whole = joins.bag(kind, items)
    whole.last = right.items[-1] if right.exact and right.items else right.last
    return whole


def with_entry(m: Machine, content: Map, key: Value, value: Value) -> Map:
    if type(key) is Const and len(content.entries) < MAX_LENGTH:
        return Map({**content.entries, key.value: value}, content.others, content.exact)
    m.facts.thinned.append(content)
    return Map({}, joins.bag("dict", (*content.items, value)).items, exact=False)


def updated(content: Map, extra: Value) -> Map:
    extra = current(extra)
    if type(extra) is Map and extra.exact:
        return Map(content.entries | extra.entries, content.others, content.exact)
    if type(extra) is Map:
        others = joins.bag("dict", (*content.items, *extra.others)).items
        return Map(dict(extra.entries), others, exact=False)
    return Map({}, joins.bag("dict", (*content.items, UNKNOWN)).items, exact=False)


def keywords_as_map(arguments: Arguments) -> Map:
    entries: dict[object, Value] = dict(arguments.keywords.items())
    return Map(entries, (UNKNOWN,) * arguments.open_keywords, not arguments.open_keywords)


def as_map(m: Machine, value: Value, site: Site) -> Map:
    """Return the dict made from a mapping or from pairs."""
    content = current(value)
    if type(content) is Map:
        return content
    pairs = iterate(m, value, site)
    result = Map({}, exact=pairs.exact)
    for pair in map(current, pairs.items):
        well_formed = type(pair) is Seq and pair.exact and len(pair.items) == 2
        key, item = pair.items if type(pair) is Seq and well_formed else (UNKNOWN, UNKNOWN)
        result = with_entry(m, result, key if pairs.exact else UNKNOWN, item)
    return result


def call_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    content = current(receiver)
    if not any(hasattr(kind, name) for kind in _KINDS):
        # It raises, or is more than a plain container.
        return calls.opaque_call(m, arguments.after(receiver))
    if name == "copy" and isinstance(content, Seq | Map):
        return m.new_list(content)
    if type(content) is Map:
        changed, result = _dict_method(m, content, name, arguments)
    else:
        assert type(content) is Seq
        changed, result = _list_method(m, content, name, arguments)
    if changed is not None:
        if type(receiver) is Ref:
            m.set_content(receiver, changed)
        else:
            for value in arguments.values():
                mutation.escape(m, value, arguments.site)
    return result


def _list_method(
    m: Machine, content: Seq, name: str, arguments: Arguments
) -> tuple[Value | None, Value]:
    first = arguments.get(0) or UNKNOWN
    if name in ("append", "add"):
        longer = concatenate("list", content, Seq("list", (first,)))
        longer.last = longer.last if name == "append" else None
        return longer, NONE
    if name == "extend":
        return concatenate("list", content, iterate(m, first, arguments.site)), NONE
    if name in ("index", "count"):
        return None, m.integer
    if name == "insert":
        return joins.bag("list", (*content.items, arguments.get(1) or UNKNOWN)), NONE
    m.facts.thinned.append(content)
    item = any_item(m, content, arguments.site) if name == "pop" else UNKNOWN
    return joins.bag("list", content.items), item


def _dict_method(
    m: Machine, content: Map, name: str, arguments: Arguments
) -> tuple[Value | None, Value]:
    site = arguments.site
    if name in ("keys", "values", "items"):
        return None, _view(m, content, name, site)
    if name == "update":
        for value in arguments.positional:
            content = updated(content, value)
        return updated(content, keywords_as_map(arguments)), NONE
    key, fallback = arguments.get(0) or UNKNOWN, arguments.get(1) or NONE
    if type(key) is Const and key.value in content.entries:
        found = content.entries[key.value]
    elif type(key) is Const and content.exact:
        found = fallback
    else:
        held = content.others if type(key) is Const else content.items
        found = joins.join(m, (*held, fallback), site)
    if name == "get":
        return None, found
    if name == "setdefault":
        return with_entry(m, content, key, found), found
    if name == "pop" and type(key) is Const:
        rest = {k: v for k, v in content.entries.items() if k != key.value}
        return Map(rest, content.others, content.exact), found
    m.facts.thinned.append(content)
    return updated(content, UNKNOWN), found if name == "pop" else UNKNOWN


def _view(m: Machine, content: Map, name: str, site: Site) -> Seq:
    if name == "keys":
        return iterate(m, content, site)
    items = content.items
    if name == "items":
        keys = [*map(Const, content.entries), *[UNKNOWN] * len(content.others)]
        items = tuple(Seq("tuple", pair) for pair in zip(keys, items, strict=True))
    return Seq("tuple", items) if content.exact else joins.bag("tuple", items)
