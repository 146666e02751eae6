"""Reading and writing `value[index]`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.python import containers, expressions, joins, mutation
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import META, NUMBER, TENSOR, Data, current
from gradlint.analysis.trace.values import (
    CHILDREN,
    NONE,
    UNKNOWN,
    Const,
    Instance,
    Map,
    Ref,
    Seq,
    Value,
    as_int,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine


def evaluate_subscript(m: Machine, node: cst.Subscript) -> Value:
    base = expressions.evaluate(m, node.value)
    return get(m, base, evaluate_index(m, node), m.site(node))


def evaluate_index(m: Machine, node: cst.Subscript) -> Value:
    """Return the index. A slice is a sequence of the kind "slice"."""
    parts: list[Value] = []
    for element in node.slice:
        part = element.slice
        if type(part) is cst.Slice:
            bounds = (part.lower, part.upper, part.step)
            values = (expressions.evaluate(m, bound) if bound else NONE for bound in bounds)
            parts.append(Seq("slice", tuple(values)))
        elif type(part) is cst.Index:
            value = expressions.evaluate(m, part.value)
            parts.append(UNKNOWN if part.star else value)
    single = len(parts) == 1 and type(node.slice[0].comma) is not cst.Comma
    return parts[0] if single else Seq("index", tuple(parts))


def get(m: Machine, base: Value, index: Value, site: Site) -> Value:
    if type(base) is Instance:
        base = m.library.items(base) or UNKNOWN
    content = current(base)
    if type(content) is Data:
        if content.kind == META:
            return content if type(index) is Seq else m.integer
        return m.library.operate("getitem", Arguments(site, [content, index]))
    if type(content) is Seq:
        return _of_sequence(m, content, index, site)
    if type(content) is Map:
        if type(index) is not Const:
            return joins.join(m, content.items, site)
        return content.entries.get(index.value) or joins.join(m, content.others, site)
    return UNKNOWN


def _of_sequence(m: Machine, seq: Seq, index: Value, site: Site) -> Value:
    if type(index) is Seq and index.kind == "slice":
        bounds = [as_int(bound) for bound in index.items]
        known = all(b is not None or is_none(v) for b, v in zip(bounds, index.items, strict=True))
        kind = "list" if seq.kind == "list" else "tuple"
        if seq.exact and known and bounds[2] != 0:
            part = Seq(kind, seq.items[slice(*bounds)])
        else:
            m.facts.thinned.append(seq)
            part = joins.bag(kind, seq.items)
        return m.new_list(part) if kind == "list" else part
    position = as_int(index)
    if seq.exact and position is not None:
        return seq.items[position] if -len(seq.items) <= position < len(seq.items) else UNKNOWN
    return containers.any_item(m, seq, site)


def assign(m: Machine, base: Value, index: Value, value: Value, site: Site) -> None:
    if type(base) is Instance and CHILDREN in base.store:
        m.library.add_items(base, Seq("tuple", (value,), exact=False))
        return
    content = current(base)
    if type(content) is Data and content.kind not in (META, NUMBER):
        if content.kind != TENSOR:
            mutation.escape(m, value, site)
        m.library.operate("setitem_", Arguments(site, [content, index, value]))
    elif type(base) is Ref and type(content) is Map:
        m.set_content(base, containers.with_entry(m, content, index, value))
    elif type(base) is Ref and type(content) is Seq:
        position, items = as_int(index), list(content.items)
        if content.exact and position is not None and -len(items) <= position < len(items):
            items[position] = value
            m.set_content(base, Seq(content.kind, tuple(items)))
        else:
            m.facts.thinned.append(content)
            added = containers.iterate(m, value, site).items if type(index) is Seq else (value,)
            m.set_content(base, joins.bag(content.kind, (*items, *added)))
    else:
        mutation.escape(m, value, site)
