"""Loops that go through the steps of one batch, rather than through batches."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import ordering
from gradlint.analysis.queries.passes import Pass, Passes
from gradlint.analysis.trace.events import Block
from gradlint.analysis.trace.graph import lineage


def goes_through_steps(seen: Passes, run: Pass, loop: Block) -> bool:
    """Whether a loop counts by ones, fetches nothing, and takes columns or feeds a model back."""
    node = loop.site.node if loop.site else None
    if type(node) is not cst.For or type(node.iter) is not cst.Call:
        return False
    if syntax.callee(node.iter) != "range" or len(node.iter.args) > 2:
        return False
    if _fetches(node, run.site_in(loop).node):
        return False
    return _takes_columns(node) or _is_fed_back(seen, run, loop)


def _fetches(loop: cst.For, call: cst.CSTNode) -> bool:
    """`inputs, labels = next(batches)`"""
    given = {name.value for name in syntax.variables(call)}
    return any(
        type(each) is cst.Assign
        and type(each.value) is cst.Call
        and type(each.value.func) is cst.Name
        and call not in syntax.walk(each)
        and not given.isdisjoint(map(syntax.dotted, syntax.targets(each)))
        for each in syntax.walk(loop.body)
    )


def _takes_columns(loop: cst.For) -> bool:
    """`tokens[:, t]`"""
    counter = syntax.dotted(loop.target)
    for node in syntax.walk(loop.body):
        if type(node) is cst.Subscript and len(node.slice) > 1:
            rows, column = (each.slice for each in node.slice[:2])
            is_whole = type(rows) is cst.Slice and rows.lower is None and rows.upper is None
            if is_whole and type(column) is cst.Index and syntax.dotted(column.value) == counter:
                return True
    return False


def _is_fed_back(seen: Passes, run: Pass, loop: Block) -> bool:
    same = (each for each in seen.by_model[run.model] if each.call.site == run.call.site)
    turns = [each for each in same if loop in ordering.loops_around(each.call)]
    results = {result for each in turns[:-1] for result in each.results}
    return any(not results.isdisjoint(lineage(given)) for t in turns[1:] for given in t.inputs)
