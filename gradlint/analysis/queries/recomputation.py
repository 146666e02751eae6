"""Whether checkpointed code does in the backward what it did in the forward."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import checkpointed, demands, ordering
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.torch import effects
from gradlint.analysis.torch.checkpoints import Reentrant
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Func, is_constant
from gradlint.sources.source import Source

_CHANGING_METHODS = words(
    "add append appendleft clear discard extend insert pop popitem popleft remove reverse update"
)
_REBINDING = (cst.For, cst.CompFor, cst.Global, cst.Nonlocal)
_SCOPES = (cst.FunctionDef, cst.Lambda, cst.Module)


def may_differ(facts: Facts, checkpoint: Data) -> bool:
    """Whether it may read a variable, an attribute, a mode or random state that has moved on."""
    keeps_draws = checkpoint.arguments.keyword("preserve_rng_state")
    if keeps_draws is not None and not is_constant(keeps_draws, True):
        return True
    for backward in demands.backwards_in(facts, checkpoint):
        if any(ordering.events_between(facts, checkpoint, backward, _sets_a_mode)):
            return True
        if ordering.is_before(checkpoint, backward):
            break
    return any(_reads_changing_state(facts, func) for func in _functions(facts, checkpoint))


def _sets_a_mode(event: Event) -> bool:
    return event.kind == effects.MODE


def _functions(facts: Facts, checkpoint: Data) -> set[Func]:
    assert type(checkpoint.detail) is Reentrant
    steps = list(checkpoint.detail.steps)
    modules = {step.layer for step in steps if step.op == "module"}
    for within in checkpointed.applied(facts):
        if any(call.module in modules for call in within):
            steps += within[-1].body.operations
    # A helper that only answers a question leaves no step.
    calls = (each for runs in facts.calls_of.values() for each in runs)
    contexts = [*(s.context for s in steps), *(c for c in calls if checkpoint.site in c.calls)]
    return {
        each.func for each in contexts if each.func and each.func is not checkpoint.context.func
    }


def _reads_changing_state(facts: Facts, func: Func) -> bool:
    changed = {word for source in {facts.source, func.source} for word in _changed_words(source)}
    attributes = (n.attr.value for n in syntax.walk(func.node.body) if type(n) is cst.Attribute)
    if not changed.isdisjoint(attributes):
        return True
    for name in syntax.variables(func.node.body):
        scope, binders = _home(func.source, name)
        is_own = scope is func.node or func.node in order.enclosing(func.source, scope)
        if not is_own and (name.value in changed or _is_rebound(func.source, binders, scope)):
            return True
    return False


def _home(source: Source, name: cst.Name) -> tuple[cst.CSTNode, list[cst.CSTNode]]:
    """Return a variable's scope, and what binds it there. A `nonlocal` counts as a global."""
    for scope in (each for each in order.enclosing(source, name) if type(each) in _SCOPES):
        binders = order.binders(source, name.value, scope)
        if any(type(each) in (cst.Global, cst.Nonlocal) for each in binders):
            return source.tree, binders
        if binders:
            return scope, binders
    return source.tree, []


def _is_rebound(source: Source, binders: list[cst.CSTNode], scope: cst.CSTNode) -> bool:
    variables = [each for each in binders if type(each) not in (cst.Import, cst.ImportFrom)]
    return len(variables) > 1 or any(
        type(each) in _REBINDING or order.loops_around(source, each, scope) for each in variables
    )


def _changed_words(source: Source) -> Iterator[str]:
    """Yield the attributes that are set, and the containers that change, outside constructors."""
    for node in order.parents(source):
        changed: cst.CSTNode | None = None
        if type(node) is cst.Attribute and node.attr.value in _CHANGING_METHODS:
            changed = node.value
        elif type(node) in (cst.Attribute, cst.Subscript) and is_target(source, node):
            changed = node
        while type(changed) is cst.Subscript:
            changed = changed.value
        scope = changed and order.scope_of(source, changed)
        if scope and not (type(scope) is cst.FunctionDef and scope.name.value == "__init__"):
            yield syntax.dotted(changed).rpartition(".")[2]
