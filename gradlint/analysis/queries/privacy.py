"""Whether anything but the changing code can see that a tensor is changed in place."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import inert, overwritten, paths
from gradlint.analysis.queries.overwritten import Overwrite
from gradlint.analysis.syntax import order
from gradlint.analysis.torch import aliasing, flow
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import next_versions, reach

_MAY_SHARE = (flow.KEEPS_VALUES - {"clone"}) | ops.SPLITS | ops.DETACHING | {"getitem"}
# A name in one of these is only read.
_READING = (
    cst.BinaryOperation,
    cst.UnaryOperation,
    cst.Comparison,
    cst.ComparisonTarget,
    cst.AugAssign,
    cst.Attribute,
    cst.Subscript,
    cst.AssignTarget,
)


def is_private(facts: Facts, found: Overwrite, name: str) -> bool:
    """Whether the changing function made the tensor, and no variable but `name` has it."""
    owner, write = found.owner, found.write
    if owner.site == write.site and overwritten.is_in_a_sequential(write):
        return True
    source, depth = facts.source, len(write.context.calls)
    made = (*owner.context.calls[depth:], owner.site)[0]
    if owner.context.calls[:depth] != write.context.calls or not inert.is_new_tensor(owner):
        return False
    if made.source is not source or write.site.source is not source:
        return False
    if order.scope_of(source, made.node) is not order.scope_of(source, write.site.node):
        return False
    if any(each.value is owner or each.value is write for each in facts.assignments):
        return False
    first, last = statement_at(facts, made.node), statement_at(facts, write.site.node)
    is_unshared = first is last or _has_one_name(facts, name, first, last)
    if first is not last and not order.surely_runs(source, made.node, last):
        return False  # on another path, the variable may hold a tensor of the caller's
    if any(map(_changes_a_given_tensor, facts.runs_of(write))):
        return False
    views = _views(facts, found, is_repeated=bool(order.loops_around(source, last, first)))
    return is_unshared and not any(_is_kept(facts, each, name) for each in views)


def passes_a_module(facts: Facts, found: Overwrite) -> bool:
    """Whether a Module gives or takes the tensor, or a view of it, so that its hooks see it."""
    tensors = [found.owner, *_views(facts, found, is_repeated=True)]
    steps = (step for each in tensors for step in (each, *each.users))
    is_returned = found.owner.context.owner is not found.write.context.owner
    return is_returned or any(step.layer is not None or step.op == "module" for step in steps)


def _changes_a_given_tensor(write: Data) -> bool:
    calls, target = write.context.calls, aliasing.written_by(write)
    owners = paths.sure_owners(target) if target else ()
    return any(e.op == "argument" or e.context.calls[: len(calls)] != calls for e in owners)


def statement_at(facts: Facts, node: cst.CSTNode) -> cst.CSTNode:
    return (
        node if isinstance(node, cst.BaseSmallStatement) else order.statement_of(facts.source, node)
    )


def _has_one_name(facts: Facts, name: str, first: cst.CSTNode, last: cst.CSTNode) -> bool:
    source = facts.source
    scope = order.scope_of(source, last)
    if type(first) is not cst.Assign or len(first.targets) != 1:
        return False
    if any(type(node) in (cst.Global, cst.Nonlocal) for node in order.binders(source, name, scope)):
        return False
    # What follows the change in a loop comes before its next one.
    loops = order.loops_around(source, last, first)
    start = source.span(first)[1]
    end = max([source.span(last)[0], *(source.span(loop)[1] for loop in loops)])
    if any(
        start <= source.span(each)[0] < end and not _continues(each, name)
        for each in order.binders(source, name, scope)
    ):
        return False
    uses = (
        n for n in syntax.variables(scope) if n.value == name and start <= source.span(n)[0] < end
    )
    is_bound = name in map(syntax.dotted, syntax.targets(first))
    return is_bound and all(_only_reads(facts, each) for each in uses)


def _continues(binder: cst.CSTNode, name: str) -> bool:
    """Whether a variable's new value is computed from its old one."""
    value = order.assigned_value(binder)
    reads = syntax.variables(value) if value else ()
    return type(binder) is cst.AugAssign or any(each.value == name for each in reads)


def _only_reads(facts: Facts, name: cst.Name) -> bool:
    parent = facts.parents[name]
    if type(parent) is not cst.Arg:
        return isinstance(parent, _READING)
    call = facts.parents[parent]
    steps = facts.steps_at(call)
    is_computed = all(not s.in_place and (s.op in ops.ROWS or s.op == "module") for s in steps)
    # `y = self.relu(y)` gives it no second name, even in place.
    return bool(steps) and (is_computed or is_assigned_to(facts, call, name.value))


def is_assigned_to(facts: Facts, node: cst.CSTNode, name: str) -> bool:
    statement = facts.parents[node]
    targets = syntax.targets(statement) if type(statement) is cst.Assign else ()
    return [syntax.dotted(each) for each in targets] == [name]


def _views(facts: Facts, found: Overwrite, *, is_repeated: bool) -> list[Data]:
    """Return the views of the tensor that are made before the change."""

    def sharing(data: Data) -> list[Data]:
        views = (u for u in data.users if u.operand is data and u.op in _MAY_SHARE)
        return [*next_versions(data), *views]

    places = facts.once(paths.positions)
    views = (
        each
        for each in reach([found.owner], sharing)
        if each.op in _MAY_SHARE and not each.in_place
    )
    return [each for each in views if is_repeated or places.get(each, 0) < places[found.write]]


def _is_kept(facts: Facts, view: Data, name: str) -> bool:
    """Whether a view outlives its expression under another name."""
    if view.site.source is not facts.source:
        return False
    node, parent = view.site.node, facts.parents[view.site.node]
    is_unpacked = type(node) is cst.Assign
    is_appended = type(parent) is cst.Arg and not facts.steps_at(facts.parents[parent])
    is_bound = not isinstance(parent, (*_READING, cst.Arg)) and not is_assigned_to(
        facts, node, name
    )
    return is_unpacked or is_appended or is_bound
