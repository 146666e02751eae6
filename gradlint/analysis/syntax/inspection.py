"""Whether a class asks what kind of thing its constructor was given."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.sources.source import Source

_ASKING = ("isinstance", "issubclass", "type", "hasattr", "getattr")


def is_inspected(
    source: Source, parameter: str, constructor: cst.CSTNode, cls: cst.CSTNode
) -> bool:
    """Whether the class tests it, or what the constructor makes of it, for more than None."""
    if (constructor, "inspection") not in source.memo:
        bindings = [
            (_names_in(node), set().union(*map(_names_in, syntax.targets(node))))
            for node in syntax.walk(constructor)
            if type(node) in (cst.Assign, cst.AnnAssign)
        ]
        asked = set().union(*map(_names_in, filter(_asks, syntax.walk(cls))))
        source.memo[constructor, "inspection"] = bindings, asked
    bindings, asked = source.memo[constructor, "inspection"]
    names = {parameter}
    for read, bound in bindings:
        if not names.isdisjoint(read):
            names |= bound
    return not names.isdisjoint(asked)


def _names_in(node: cst.CSTNode) -> set[str]:
    found = (each.attr if type(each) is cst.Attribute else each for each in syntax.walk(node))
    return {each.value for each in found if type(each) is cst.Name} - {"self"}


def _asks(node: cst.CSTNode) -> bool:
    if type(node) is cst.Comparison:
        return any(syntax.dotted(each.comparator) != "None" for each in node.comparisons)
    if type(node) is cst.Attribute:
        return node.attr.value in ("__name__", "__class__")
    return type(node) is cst.Call and syntax.callee(node) in _ASKING
