"""Variables and attributes that are set, and that nothing in the file reads."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.facts import Assignment, Facts
from gradlint.sources.source import Source

_LOOKUPS = ("locals(", "globals(", "vars(", "__dict__")


def is_attribute_unread(facts: Facts, assignment: Assignment) -> bool:
    cls = assignment.owner.cls
    sources = {facts.source, *(each.source for each in cls.lineage)} if type(cls) is Class else ()
    return bool(sources) and not any(_may_read(each, assignment.name) for each in sources)


def only_sets_an_unread_variable(facts: Facts, site: Site) -> bool:
    """Whether an expression is a part of `name = ...`, which does nothing else, and is not read."""
    source, node = site
    statement = order.statement_of(source, node)
    value = order.assigned_value(statement)
    if value is None or any(type(n) in (cst.Call, cst.NamedExpr) for n in syntax.walk(value)):
        return False
    scope = order.scope_of(source, node)
    is_private = type(scope) is cst.FunctionDef or (scope is source.tree and _is_a_script(facts))
    return is_private and all(
        type(target) is cst.Name and not _may_read(source, target.value)
        for target in syntax.targets(statement)
    )


def _is_a_script(facts: Facts) -> bool:
    """A file that trains as soon as it is imported is not one that others take settings from."""
    places = (step.site for step in facts.ops(["backward"]) if step.site.source is facts.source)
    return any(
        order.scope_of(*place) is facts.source.tree
        and not any(
            type(around) is cst.If and "__name__" in facts.source.code(around.test)
            for around in facts.enclosing(place.node)
        )
        for place in places
    )


def _may_read(source: Source, name: str) -> bool:
    """Whether any variable or attribute of that name is read, or a string spells it."""
    if mentions(source.text, *_LOOKUPS):
        return True
    for node, parent in order.parents(source).items():
        if type(node) is cst.SimpleString and node.raw_value == name:
            return True
        if type(node) is not cst.Name or node.value != name:
            continue
        is_keyword = type(parent) is cst.Arg and parent.keyword is node
        whole = parent if type(parent) is cst.Attribute and parent.attr is node else node
        if not is_keyword and not is_target(source, whole):
            return True
    return False
