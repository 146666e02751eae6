"""Calling `set_epoch` before each pass over a loader."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import loaders
from gradlint.analysis.queries.loaders import Repetition
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import callee_name
from gradlint.analysis.syntax.search import class_of_self
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.data import Data, alternatives
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Fix
from gradlint.sources.source import Source


def set_epoch(facts: Facts, found: Repetition) -> Fix | None:
    source, site = facts.source, found.loop.site
    loop = site.node if site and site.source is source else None
    if type(loop) is not cst.For or type(loop.target) is not cst.Name:
        return None
    if callee_name(Site(source, _unwrapped(source, loop.iter, ()))) != "range":
        return None
    if found.sampler not in alternatives(found.loader.argument(3, "sampler") or found.loader):
        return None
    spelt = _loader_within(source, found, loop)
    if spelt is None:
        return None
    loader, place = spelt
    statement, epoch = order.statement_of(source, place), loop.target.value
    is_plain = type(statement) in (cst.For, cst.Expr, cst.Assign)
    if not is_plain or order.binding(source, epoch, statement) is not loop:
        return None
    if not order.surely_runs(source, place, statement) and type(statement) is not cst.For:
        return None
    name = source.code(loader)
    lines = [f"{name}.sampler.set_epoch({epoch})"]
    if not _surely_has_the_sampler(source, loader, found):
        test = f'if hasattr(getattr({name}, "sampler", None), "set_epoch"):'
        lines = [test, source.indent + lines[0]]
    edit = editing.insert_lines_before(source, statement, lines)
    return editing.whole("call set_epoch before each pass", [edit], safe=False)


def _unwrapped(source: Source, node: cst.CSTNode, also: tuple[str, ...]) -> cst.CSTNode:
    """Return what a progress bar, or one of the functions in `also`, is given."""
    while type(node) is cst.Call and node.args and not (node.args[0].star or node.args[0].keyword):
        site = Site(source, node)
        if not loaders.is_progress_bar(site) and callee_name(site) not in also:
            break
        node = node.args[0].value
    return node


def _loader_within(
    source: Source, found: Repetition, loop: cst.For
) -> tuple[cst.CSTNode, cst.CSTNode] | None:
    """Return an expression for the loader in the epoch loop, and the place where it is read."""
    step = found.start
    while (inner := step.operand) is not None and loaders.is_progress_bar(inner.site):
        step = inner
    site = step.site
    node = place = _unwrapped(*site, ("enumerate", "iter"))
    for call in reversed(step.context.calls):
        if loop in order.enclosing(site.source, place):
            break
        outer = _as_the_caller_has_it(Site(site.source, node), place, call)
        if outer is None:
            return None
        site, node, place = call, outer, call.node
    is_inside = site.source is source and loop in order.enclosing(source, place)
    is_own = is_inside and order.scope_of(source, place) is order.scope_of(source, loop)
    return (node, place) if is_own and _is_a_path(node) else None


def _is_a_path(node: cst.CSTNode) -> bool:
    return not any(type(each) in (cst.Call, cst.NamedExpr) for each in syntax.walk(node))


def _as_the_caller_has_it(loader: Site, place: cst.CSTNode, call: Site) -> cst.CSTNode | None:
    source, node = loader
    function = order.scope_of(source, place)
    if type(function) is not cst.FunctionDef or type(call.node) is not cst.Call:
        return None
    parameters = syntax.positional_parameters(function)
    is_method = type(order.scope_of(source, function)) is cst.ClassDef
    callee = call.node.func
    receiver = callee.value if type(callee) is cst.Attribute else None
    if syntax.dotted(callee).rpartition(".")[2] != function.name.value:
        return None
    if is_method and (
        function.decorators or not receiver or not class_of_self(call.source, receiver)
    ):
        return None
    if type(node) is cst.Name:
        parameter = order.binding(source, node.value, place)
        index = next((i for i, each in enumerate(parameters) if each is parameter), None)
        given = (
            None if index is None else editing.argument(call.node, index - is_method, node.value)
        )
        return given.value if given else None
    names = {variable.value for variable in syntax.variables(node)}
    sets_attributes = any(
        syntax.dotted(target) and source.code(node).startswith(syntax.dotted(target))
        for statement in syntax.statements(function.body.body)
        for target in syntax.targets(statement)
    )
    is_shared = is_method and source is call.source and names == {syntax.dotted(receiver)}
    return node if is_shared and not sets_attributes else None


def _surely_has_the_sampler(source: Source, loader: cst.CSTNode, found: Repetition) -> bool:
    call = editing.editable_call(source, found.loader.arguments)
    given = editing.argument(call, 3, "sampler") if call else None
    if given is None:
        return False
    return _is(source, loader, found.loader) and _is(source, given.value, found.sampler)


def _is(source: Source, node: cst.CSTNode, made: Data) -> bool:
    bound = order.binding(source, node.value, node) if type(node) is cst.Name else None
    return made.site.node in (node, order.assigned_value(bound))
