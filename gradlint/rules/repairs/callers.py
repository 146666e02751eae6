"""Fixes that rest on what a function's callers hand in."""

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import Search
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix


def unless_called_unseen(facts: Facts, fix: Fix | None, function: cst.FunctionDef) -> Fix | None:
    """Each mention of the function that is no followed call objects, as does a lookup by text."""
    seen = {each.calls[-1].node for each in facts.calls_of.get(function, ())}

    def unseen_callers(search: Search) -> Iterator[Site]:
        for use in search.of_variable(function.name.value, Site(facts.source, function)):
            if order.parents(use.source).get(use.node) not in seen:
                yield use
        yield from _lookups_by_text(facts, function)

    return vetted(facts, fix, unseen_callers)


def _lookups_by_text(facts: Facts, function: cst.FunctionDef) -> Iterator[Site]:
    """Yield each `globals()[key]`, `getattr(x, key)` or `eval(key)` that may give the function."""
    for node, parent in facts.parents.items():
        callee = syntax.dotted(node.func) if type(node) is cst.Call else ""
        key: cst.CSTNode | None
        if type(node) is cst.Call and callee == "getattr" and len(node.args) > 1:
            is_method = type(order.scope_of(facts.source, function)) is cst.ClassDef
            if not is_method and "__name__" not in facts.source.code(node.args[0].value):
                continue
            key = node.args[1].value
        elif callee in ("globals", "locals", "vars") and not getattr(node, "args", ()):
            index = parent.slice[0].slice if type(parent) is cst.Subscript else None
            key = index.value if type(index) is cst.Index else None
        elif callee in ("eval", "exec"):
            key = None
        else:
            continue
        if type(key) is not cst.SimpleString or key.raw_value == function.name.value:
            yield Site(facts.source, node)
