"""Scores that a function only ranks, as a beam search does."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import gradients
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, first_version, reach

_HANDING_ON = gradients.DIFFERENTIATING | {"call", "module", "return", "store"}


def is_only_ranked(facts: Facts, score: Data) -> bool:
    """Whether indices are picked by a score, and nothing that has its gradient leaves the run."""
    entry = score.context.entry
    if entry is None or score.context.role or entry.node not in facts.results:
        return False
    carriers = set(reach([score], lambda step: filter(gradients.passes_gradient, consumers(step))))
    uses = {user.op for step in carriers for user in consumers(step)}
    if uses.isdisjoint(ops.RANKING) or not uses.isdisjoint(_HANDING_ON):
        return False
    returned = (each for result in facts.results[entry.node] for each in data_in(result.value))
    if not carriers.isdisjoint(returned):
        return False
    changed = (first_version(step) for step in carriers if step.in_place)
    # A write into a tensor from outside hands the score on.
    if any(tensor not in carriers and tensor.op not in ops.MAKERS for tensor in changed):
        return False
    scopes = {entry.node, *(order.scope_of(*step.site) for step in carriers)}
    return not any(_may_keep_a_value(node) for scope in scopes for node in syntax.walk(scope))


def _may_keep_a_value(node: cst.CSTNode) -> bool:
    """The ways out of a function, other than `return`, that need not show in the graph."""
    if type(node) is cst.Expr:
        return type(node.value) is cst.Call
    holders = (t.value if type(t) is cst.Subscript else t for t in syntax.targets(node))
    is_stored = any(type(holder) is not cst.Name for holder in holders)
    return is_stored or type(node) in (cst.Yield, cst.Global, cst.Nonlocal)
