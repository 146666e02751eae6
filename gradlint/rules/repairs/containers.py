"""The uses of a list or dict of layers that a ModuleList or ModuleDict does not allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.classes import is_layer
from gradlint.analysis.facts import Assignment, Facts
from gradlint.analysis.names import external
from gradlint.analysis.scopes import import_table
from gradlint.analysis.sites import Site
from gradlint.analysis.tables.premises import MODULE_DICT_MEMBERS
from gradlint.analysis.uses import order
from gradlint.analysis.uses.following import (
    called_at,
    is_only_tested,
    member_at,
    parent_of,
    passed_at,
    up,
    uses,
)
from gradlint.analysis.uses.search import Search, is_target

_ONLY_ITERATE = ("len", "enumerate", "zip", "reversed", "list", "tuple", "iter", "map", "print")


def is_a_key(key: object) -> bool:
    """Whether a ModuleDict takes it. Each key becomes an attribute."""
    is_name = isinstance(key, str) and key[:1] not in ("", "_") and "." not in key
    return is_name and key not in MODULE_DICT_MEMBERS


class ContainerUses:
    def __init__(self, facts: Facts, search: Search, assignment: Assignment, is_dict: bool) -> None:
        self._search = search
        self._is_dict = is_dict
        self._built = {module.site for module in facts.modules}
        # The analysis has seen all that the constructor itself puts in.
        function = order.scope_of(*assignment.site)
        is_init = type(function) is cst.FunctionDef and function.name.value == "__init__"
        self._constructor = function if is_init else None
        self._seen: set[Site] = set()

    def breaking(self, sites: Iterable[Site]) -> Iterator[Site]:
        for site in sites:
            parent = parent_of(site)
            if type(parent) is cst.Subscript and parent.value is site.node:
                yield from self._indexed(up(site), parent)
            elif isinstance(parent, cst.For | cst.CompFor):
                yield from self._given_their_own_optimizer(up(site), parent.target)
            elif not self._is_allowed(site):
                yield site

    def _indexed(self, item: Site, node: cst.Subscript) -> Iterator[Site]:
        index = node.slice[0].slice
        if is_target(*item):
            key = index.value if type(index) is cst.Index else None
            is_text = type(key) is cst.SimpleString and is_a_key(key.evaluated_value)
            value = order.assigned_value(parent_of(up(item)))
            if not (key and (is_text or not self._is_dict) and self._is_module(item, value)):
                yield item
        elif type(index) is cst.Slice:
            yield from self.breaking(uses(self._search, [item], self._seen))
        elif member_at(item).endswith("parameters"):
            yield item

    def _given_their_own_optimizer(self, loop: Site, target: cst.BaseExpression) -> Iterator[Site]:
        """An optimizer refuses a parameter that the module's `parameters()` now has too."""
        body = loop.node if type(loop.node) is cst.For else parent_of(loop)
        names = {name.value for name in syntax.variables(target)}
        sites = (Site(loop.source, name) for name in syntax.variables(body) if name.value in names)
        return (site for site in sites if member_at(site).endswith("parameters"))

    def _is_allowed(self, site: Site) -> bool:
        parent, call = parent_of(site), passed_at(site)
        if type(parent) is cst.Attribute:
            return self._has_method(up(site), parent.attr.value)
        if type(parent) is cst.AugAssign and parent.target is site.node:
            return type(parent.operator) is cst.AddAssign and self._are_modules(site, parent.value)
        if type(parent) is cst.ComparisonTarget and type(parent.operator) in (cst.In, cst.NotIn):
            return True
        if type(parent) is cst.Arg and call is not None:
            return parent.star == "*" or syntax.dotted(call.func) in _ONLY_ITERATE
        is_unpacked = type(parent) is cst.Assign and all(
            type(each.target) in (cst.Tuple, cst.List) for each in parent.targets
        )
        return is_unpacked or type(parent) is cst.StarredElement or is_only_tested(site)

    def _has_method(self, method: Site, name: str) -> bool:
        call = called_at(method)
        if call is None or type(call.node) is not cst.Call:
            return False
        if self._is_dict:
            return name in ("keys", "values", "items")
        last = call.node.args[-1].value if call.node.args else None
        if name == "extend":
            return self._are_modules(method, last)
        return name == "append" and self._is_module(method, last)

    def _are_modules(self, at: Site, node: cst.CSTNode | None) -> bool:
        if isinstance(node, cst.List | cst.Tuple):
            return all(self._is_module(at, element.value) for element in node.elements)
        return self._is_module(at, node.elt if isinstance(node, cst.BaseSimpleComp) else None)

    def _is_module(self, at: Site, node: cst.CSTNode | None) -> bool:
        source = at.source
        if order.scope_of(*at) is self._constructor:
            return True
        if type(node) is cst.Name:
            node = order.assigned_value(order.binding(source, node.value, node))
        if type(node) is not cst.Call or not order.names_one_function(source, node.func):
            return False
        head, dot, rest = syntax.dotted(node.func).partition(".")
        name = import_table(source).get(head, "?") + dot + rest
        return Site(source, node) in self._built or is_layer(external(name))
