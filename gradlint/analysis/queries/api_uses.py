"""Where a file uses something that torch has removed or deprecated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import compatibility, receivers
from gradlint.analysis.queries.supported import support
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.aliases import called_at, member_at, up
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.tables import api
from gradlint.analysis.torch.tables.api import CALLED, GIVEN, MENTIONED, MISSING, Change
from gradlint.analysis.trace.arguments import KEYWORD_ONLY, Arguments
from gradlint.analysis.trace.data import usual_value
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import UNKNOWN, is_none

_METHODS = [
    change
    for name, changes in api.CHANGES.items()
    for change in changes
    if name.rpartition(".")[0] == api.TENSOR
]
_GONE_METHODS = [change for change in _METHODS if change.removed]
_NEXT = api.CHANGES["torch.utils.data.DataLoader.next"][0]
Filter = Callable[[Change], bool]


class Use(NamedTuple):
    """`site` is a call, a decorator's expression, an attribute, or one name of an import."""

    change: Change
    site: Site
    # As the file has it, where the table has a pattern or a shorter path.
    name: str
    # For a call that was run. A method's receiver comes first.
    arguments: Arguments | None = None
    is_method: bool = False

    @property
    def subject(self) -> str:
        change = self.change
        name = f".{self.name.rpartition('.')[2]}()" if self.is_method else self.name
        if change.when == MISSING:
            return f"`{name}` without `{change.keyword}`"
        if change.when == GIVEN and not change.keyword:
            return f"`{name}` with its factor first"
        if change.when == GIVEN:
            return f"`{change.argument.partition('@')[0]}` in `{name}`"
        return f"calling `{name}`" if name == "torch.fft" else f"`{name}`"


def removed(facts: Facts) -> Iterator[Use]:
    """Yield the uses that raise under a torch that the project allows."""

    def matters(change: Change) -> bool:
        return _is_gone(facts, change)

    iterators = (use for use in _of_iterators(facts) if matters(use.change))
    uses = (*_by_name(facts, matters), *_of_methods(facts, _GONE_METHODS, matters), *iterators)
    return (use for use in uses if not _is_excused(facts, use))


def deprecated(facts: Facts) -> Iterator[Use]:
    """Yield those that still work, and whose replacement every supported torch has."""

    def matters(change: Change) -> bool:
        if not change.deprecated or _is_gone(facts, change):
            return False
        warns = support(facts).reaches(change.deprecated.lstrip("~"))
        return warns and support(facts).can_rely_on(change.needs)

    decorators = (use for use in _decorators(facts, facts.source.tree.body) if matters(use.change))
    uses = (*_by_name(facts, matters), *_of_methods(facts, _METHODS, matters), *decorators)
    return (use for use in uses if not _is_excused(facts, use))


def _is_gone(facts: Facts, change: Change) -> bool:
    return bool(change.removed) and support(facts).reaches(change.removed)


def _is_excused(facts: Facts, use: Use) -> bool:
    if use.change.keyword == "return_complex" and receivers.may_be_complex(use.arguments):
        return True
    return compatibility.is_guarded(facts, use.site) or compatibility.is_patched(facts, use.name)


def _by_name(facts: Facts, matters: Filter) -> Iterator[Use]:
    source = facts.source
    for name, arguments in facts.outside_calls:
        for change in api.changes_to(name.dotted):
            is_hit = arguments.site.source is source and _is_hit(change, arguments)
            if is_hit and matters(change) and _has_one_callee(arguments):
                yield Use(change, arguments.site, name.dotted, arguments)
    for name, site in facts.outside_reads:
        gone = _mentioned(name.dotted)
        if gone and site.source is source and type(site.node) is cst.Attribute and matters(gone):
            yield from _read(gone, name.dotted, site)
    for site in facts.imports:
        if site.source is source:
            yield from (use for use in _imported(site) if matters(use.change))


def _has_one_callee(arguments: Arguments) -> bool:
    """A test of the version may have chosen among several."""
    source, node = arguments.site
    callee = node.func if type(node) is cst.Call else node
    is_a_base = type(callee) is cst.Attribute and callee.attr.value == "__init__"
    is_sure = type(node) is cst.Call and (is_a_base or order.names_one_function(source, callee))
    return is_sure and not arguments.contested


def _is_hit(change: Change, arguments: Arguments) -> bool:
    if change.when in (CALLED, MENTIONED):
        return change.when == CALLED
    position = KEYWORD_ONLY if change.position is None else change.position
    value = arguments.get(position, change.keyword)
    if change.when == MISSING:
        return value is None
    if change.keyword not in arguments.keywords and position >= len(arguments.positional):
        return False
    if wanted := change.argument.partition("=")[2]:
        return repr(getattr(usual_value(value), "value", UNKNOWN)) == wanted
    # None stands for a deprecated argument that is left out.
    return bool(change.removed) or not is_none(value)


def _mentioned(dotted: str) -> Change | None:
    changes = api.changes_to(dotted)
    return changes[0] if changes and changes[0].when == MENTIONED else None


def _read(change: Change, dotted: str, site: Site) -> Iterator[Use]:
    # A member may have gone before its module did.
    if (member := member_at(site)) and _mentioned(f"{dotted}.{member}"):
        return
    if not is_target(*site):
        is_rewritten = change.parameters and called_at(site)
        yield Use(change, up(site) if is_rewritten else site, dotted)


def _imported(site: Site) -> Iterator[Use]:
    node = site.node
    assert isinstance(node, cst.Import | cst.ImportFrom)
    module = syntax.dotted(node.module) if isinstance(node, cst.ImportFrom) else ""
    if getattr(node, "relative", ()) or (module and module.partition(".")[0] not in api.ROOTS):
        return
    for alias in [node] if isinstance(node.names, cst.ImportStar) else node.names:
        dotted = f"{module}.{syntax.dotted(getattr(alias, 'name', None))}".strip(".")
        while dotted and not _mentioned(dotted):
            dotted = dotted.rpartition(".")[0]
        if change := _mentioned(dotted):
            yield Use(change, Site(site.source, alias), dotted)


def _of_methods(facts: Facts, changes: list[Change], matters: Filter) -> Iterator[Use]:
    for change in changes:
        method = change.name.rpartition(".")[2]
        for step in facts.ops([method.removesuffix("_")]):
            is_hit = change.when == MENTIONED or _is_hit(change, step.arguments)
            is_ours = is_hit and step.site.source is facts.source
            if is_ours and receivers.is_method(step, method) and matters(change):
                yield Use(change, step.site, change.name, step.arguments, is_method=True)


def _of_iterators(facts: Facts) -> Iterator[Use]:
    for call in receivers.calls_on_loader_iterators(facts, "next"):
        if call.site.source is facts.source:
            yield Use(_NEXT, call.site, _NEXT.name, call.arguments, is_method=True)


def _decorators(facts: Facts, body: Sequence[cst.CSTNode]) -> Iterator[Use]:
    """The interpreter does not run them."""
    for statement in syntax.statements(body):
        if type(statement) is cst.FunctionDef or type(statement) is cst.ClassDef:
            for decorator in statement.decorators:
                dotted = full_name(facts.source, syntax.decorator_name(decorator))
                site = Site(facts.source, decorator.decorator)
                yield from (Use(c, site, dotted) for c in api.changes_to(dotted) if not c.argument)
            yield from _decorators(facts, statement.body.body)
