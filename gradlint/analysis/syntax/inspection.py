"""Whether a class asks what kind of thing its constructor was given."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax

_ASKING = ("isinstance", "issubclass", "type", "hasattr", "getattr")


def is_inspected(parameter: str, constructor: cst.CSTNode, whole: cst.CSTNode) -> bool:
    """Whether `whole` tests it, or what the constructor makes of it, for more than None."""
    names = {parameter}
    for node in syntax.walk(constructor):
        is_binding = isinstance(node, cst.Assign | cst.AnnAssign)
        if is_binding and not names.isdisjoint(_names_in(node)):
            names.update(*map(_names_in, syntax.targets(node)))
    return any(_asks(node) and not names.isdisjoint(_names_in(node)) for node in syntax.walk(whole))


def _names_in(node: cst.CSTNode) -> set[str]:
    found = (each.attr if type(each) is cst.Attribute else each for each in syntax.walk(node))
    return {each.value for each in found if type(each) is cst.Name} - {"self"}


def _asks(node: cst.CSTNode) -> bool:
    if type(node) is cst.Comparison:
        return any(syntax.dotted(each.comparator) != "None" for each in node.comparisons)
    if type(node) is cst.Attribute:
        return node.attr.value in ("__name__", "__class__")
    return type(node) is cst.Call and syntax.callee(node) in _ASKING
