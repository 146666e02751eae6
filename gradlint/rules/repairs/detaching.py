"""Cutting the graph off a tensor that is kept."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import certainty, kept
from gradlint.analysis.queries.logged import KeptGraph
from gradlint.analysis.syntax import order
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import ARRAY, META, NUMBER, Data, data_in
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Value
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Fix

# A kept value is looked into through this many choices and operators.
_MAX_DEPTH = 10


def detach(facts: Facts, found: KeptGraph) -> Fix | None:
    """`detach()` leaves a tensor, so whatever reads the total later still works."""
    if found.place != found.site or found.site.source is not facts.source:
        return None
    part = _kept_part(facts, found)
    if part is None:
        return None
    expression, values = part
    moment = found.keep.moment
    if not certainty.come_with_every_call(facts, found.site, _runs(facts, moment)):
        return None
    # A turn of the loop that adds a number leaves no step to look at.
    if type(order.binding(facts.source, syntax.dotted(expression), expression)) is cst.For:
        return None
    # Where a backward is sure to run, its loss is no plain zero.
    known = moment.context.block.known
    sure = (event for event in kept.backwards(facts) if event.context.block.known <= known)
    losses = set(reach((loss for event in sure for loss in data_in(event.subject)), _scaled_from))
    if any(_may_be_no_tensor(value, losses) for value in values):
        return None
    edits = editing.append(facts.source, expression, ".detach()")
    return editing.whole("detach the tensor", edits, safe=True)


def _runs(facts: Facts, moment: Data | Event) -> Sequence[Data | Event]:
    if isinstance(moment, Data):
        return facts.runs_of(moment)
    return [e for e in facts.events if e.kind == moment.kind and e.site == moment.site]


def _scaled_from(loss: Data) -> tuple[Data, ...]:
    is_scaled = loss.op in ("div", "scale") or (loss.op == "mul" and len(loss.inputs) == 1)
    return loss.inputs[:1] if is_scaled else ()


def _may_be_no_tensor(value: Value, losses: set[Data], depth: int = _MAX_DEPTH) -> bool:
    if type(value) is not Data or value.kind in (NUMBER, META, ARRAY):
        return True
    if value in losses:
        return False
    # The sum of no items is 0.
    if not depth or syntax.callee(value.site.node) == "sum":
        return True
    if value.options:
        return any(_may_be_no_tensor(each, losses, depth - 1) for each in value.options)
    return value.op in ops.ARITHMETIC and all(
        _may_be_no_tensor(each, losses, depth - 1) for each in value.arguments.positional
    )


def _kept_part(facts: Facts, found: KeptGraph) -> tuple[cst.BaseExpression, list[Value]] | None:
    """Return the expression that brings the graph, and what it gives in each run."""
    moment, node = found.keep.moment, found.site.node
    if not isinstance(moment, Data):
        if type(node) is not cst.Call or syntax.method_name(node) != "append" or node.args[0].star:
            return None
        return node.args[0].value, [e.value for e in _runs(facts, moment) if isinstance(e, Event)]
    steps = facts.runs_of(moment)
    if type(node) is cst.AugAssign:
        return node.value, [step.arguments.positional[-1] for step in steps]
    if type(node) is not cst.Assign or moment.op == "setitem":
        return None
    value, target = node.value, node.targets[0].target
    if type(value) is cst.BinaryOperation and value.left.deep_equals(target):
        return value.right, [step.arguments.positional[-1] for step in steps]
    return value, list(steps)
