"""What stands in the way of making a Module's plain attribute a buffer, parameter or submodule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import Class
from gradlint.analysis.facts import Assignment
from gradlint.analysis.names import dotted_name
from gradlint.analysis.scopes import bindings_of
from gradlint.analysis.sites import Site
from gradlint.analysis.tables.premises import MODULE_MEMBERS
from gradlint.analysis.uses import order
from gradlint.analysis.uses.following import parent_of, uses
from gradlint.analysis.uses.search import Search, is_target

_OWN_LOOKUP = ("__setattr__", "__getattribute__", "__slots__", "__getstate__")


def can_register(assignment: Assignment) -> bool:
    """Whether the statement sets just this attribute, under a name that torch would take."""
    node, name = assignment.site.node, assignment.name
    is_single = order.assigned_value(node) and len(list(syntax.targets(node))) == 1
    # Python mangles `self.__name`, and torch's own state starts with an underscore.
    is_free = name not in MODULE_MEMBERS and not name.startswith(("__", "_modules", "_buffers"))
    return bool(is_single) and is_free and assignment.initialised


def has_only_known_bases(assignment: Assignment) -> bool:
    """Another base may own the name, or load checkpoints or run children in its own way."""
    cls = assignment.owner.cls
    return isinstance(cls, Class) and all(dotted_name(b) == "torch.nn.Module" for b in cls.outside)


def family_of(search: Search, assignment: Assignment) -> list[Site]:
    """Return the classes whose `self` may be an object on which the statement runs."""
    cls = assignment.owner.cls
    lineage = cls.lineage if isinstance(cls, Class) else []
    around = list(order.enclosing(*assignment.site))
    holder = [each.site for each in lineage if each.node in around]
    return search.family(holder or [each.site for each in lineage[:1]])


def objections(
    search: Search,
    assignment: Assignment,
    may_store: Callable[[Site, cst.BaseExpression], bool],
    breaking: Callable[[Iterator[Site]], Iterable[Site]],
) -> Iterator[Site]:
    """Yield what else claims the name, and the stores and uses that torch would then refuse."""
    name, family = assignment.name, family_of(search, assignment)
    for source, node in family:
        assert type(node) is cst.ClassDef
        members = bindings_of(source, node).by_name
        yield from (Site(source, members[n][0]) for n in (name, *_OWN_LOOKUP) if n in members)
    yield from mentions_in(family, ("__dict__", "vars"))

    def reads() -> Iterator[Site]:
        for site in search.of_attribute(name, family):
            statement = next(n for n in order.enclosing(*site) if _is_statement(n))
            if type(site.node) is cst.SimpleString:
                refused.append(site)
            elif not is_target(*site) or type(parent_of(site)) is cst.AugAssign:
                yield site
            elif statement is not assignment.site.node:
                value = order.assigned_value(statement)
                if value is None or not may_store(site, value):
                    refused.append(site)
            if refused:
                return

    refused: list[Site] = []
    yield from breaking(uses(search, reads()))
    yield from refused


def _is_statement(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.BaseSmallStatement | cst.BaseCompoundStatement)


def mentions_in(places: Iterable[Site], names: Iterable[str]) -> Iterator[Site]:
    """Yield the variables and attributes of these names inside some nodes."""
    wanted = set(names)
    for source, top in places:
        nodes = (node for node in syntax.walk(top) if type(node) is cst.Name)
        yield from (Site(source, node) for node in nodes if node.value in wanted)
