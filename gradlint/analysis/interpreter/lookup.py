"""What a name refers to: in scopes, in classes and in other files."""

from __future__ import annotations

import builtins
import re
from pathlib import Path
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.classes import Class
from gradlint.analysis.data import Data, current
from gradlint.analysis.interpreter import attributes, expressions, joins
from gradlint.analysis.names import Name, external
from gradlint.analysis.scopes import (
    Import,
    ProjectModule,
    Scope,
    bindings_of,
    bound_name,
    imported,
)
from gradlint.analysis.syntax import decorator_name
from gradlint.analysis.tables.namespaces import STAR_IMPORTS
from gradlint.analysis.values import UNKNOWN, Const, Func, Instance, Map, Ref, Seq, Value
from gradlint.sources.source import Source

if TYPE_CHECKING:
    from gradlint.analysis.interpreter.machine import Machine

_BUILTINS = {name: external(f"builtins.{name}") for name in dir(builtins) if name[0] != "_"}
_GLOBAL_STATEMENT = re.compile(r"\sglobal[ \t]+(\w[\w, \t]*)")


def variable(m: Machine, name: str) -> Value:
    scope = m.scope
    while True:
        value = scope.store.get(name)
        if value is None and scope.bindings is not None:
            value = _on_demand(m, scope, name)
        if value is not None:
            return resolve(m, value) if type(value) is Import else value
        if scope.parent is None:
            return _from_stars(m, scope, name) or _BUILTINS.get(name, UNKNOWN)
        scope = scope.parent


def resolve(m: Machine, name: Import) -> Value:
    if name.target is None:
        name.target = UNKNOWN  # what an import cycle sees
        path = m.project.locate(name.source, name.module, name.level)
        if path is not None:
            own = name.source.path == path / "__init__.py"
            module = ProjectModule(path)
            if name.name and own:
                name.target = _submodule(m, module, name.name)
            else:
                name.target = module_member(m, module, name.name) if name.name else module
        elif not name.level:
            outside = external(name.module)
            name.target = attributes.of_name(outside, name.name) if name.name else outside
    return name.target


def module_member(m: Machine, module: ProjectModule, name: str) -> Value:
    return _global_of(m, module, name) or _submodule(m, module, name)


def _submodule(m: Machine, module: ProjectModule, name: str) -> Value:
    path = module.path / name
    return ProjectModule(path) if m.project.is_module(path) else UNKNOWN


def _global_of(m: Machine, module: ProjectModule, name: str) -> Value | None:
    file = m.project.file_of(module.path)
    if file is None:
        return None
    if file not in m.modules:
        # A file that neither mentions the name nor imports a star cannot bind it.
        text = m.project.reader.text(file) or ""
        if name not in text and "import *" not in text:
            return None
    scope = scope_of_file(m, file)
    if scope is None:
        return None
    value = scope.store.get(name) or _on_demand(m, scope, name) or _from_stars(m, scope, name)
    return resolve(m, value) if type(value) is Import else value


def scope_of_file(m: Machine, file: Path) -> Scope | None:
    if file not in m.modules:
        source = m.project.reader.load(file)
        scope = None
        if source is not None:
            bindings = bindings_of(source, source.tree)
            scope = Scope(source, m.trail.store(), None, bindings)
            scope.stars = tuple(imported(source, star, None) for star in bindings.stars)
        m.modules[file] = scope
    return m.modules[file]


def _from_stars(m: Machine, scope: Scope, name: str) -> Value | None:
    stars = scope.stars
    if not stars:
        return None
    scope.stars = ()  # files may import each other's stars
    try:
        for star in reversed(stars):
            module = resolve(m, star)
            if type(module) is Name and name in STAR_IMPORTS.get(module.dotted, ()):
                return module.child(name)
            if type(module) is ProjectModule and (found := _global_of(m, module, name)):
                return found
        return None
    finally:
        scope.stars = stars


def _on_demand(m: Machine, scope: Scope, name: str) -> Value | None:
    assert scope.bindings is not None
    statements = scope.bindings.by_name.get(name)
    if statements is None:
        return None
    store = scope.store
    if scope.owner is None:
        store[name] = UNKNOWN  # what a definition in terms of itself sees
        if name in rebound_globals(scope.source):
            return UNKNOWN
    elif (scope, name) in m.evaluating:
        return None  # in a class body, `f = f` reads the global
    m.evaluating.add((scope, name))
    value: Value | None = None
    with m.elsewhere(scope):
        for statement in statements:
            new = _bound_by(m, statement, name)
            if new is None:
                continue
            if value is not None and statement not in scope.bindings.unconditional:
                new = joins.join(m, [value, new], m.site(statement))
            value = store[name] = new if scope.owner else _seen_from_outside(new)
    m.evaluating.discard((scope, name))
    return value


def _bound_by(m: Machine, statement: cst.CSTNode, name: str) -> Value | None:
    if type(statement) is cst.FunctionDef:
        accessors = (f"{name}.setter", f"{name}.deleter")
        if any(decorator_name(d) in accessors for d in statement.decorators):
            return None
        return Func(statement, m.scope, m.scope.owner)
    if type(statement) is cst.ClassDef:
        return define_class(m, statement)
    if type(statement) is cst.Import or type(statement) is cst.ImportFrom:
        assert not isinstance(statement.names, cst.ImportStar)
        alias = next(alias for alias in statement.names if bound_name(alias) == name)
        return imported(m.scope.source, statement, alias)
    if type(statement) is cst.AnnAssign and statement.value:
        return expressions.evaluate(m, statement.value)
    if type(statement) is cst.Assign and all(type(t.target) is cst.Name for t in statement.targets):
        return expressions.evaluate(m, statement.value)
    return UNKNOWN


def _seen_from_outside(value: Value) -> Value:
    """The rest of another file is not run, so its mutable globals may have changed."""
    if type(value) is Instance:
        return value if isinstance(value.cls, Class) and value.cls.is_function else UNKNOWN
    if type(value) is Ref:
        content = current(value)
        if type(content) is Map and all(type(v) in (Const, Name) for v in content.items):
            return Map(content.entries, exact=False)
        if type(content) is Seq:
            return joins.bag(content.kind, (*content.items, UNKNOWN))
    return UNKNOWN if type(value) in (Data, Ref) else value


def rebound_globals(source: Source) -> frozenset[str]:
    """Return the names that a function may rebind with `global`."""
    names: frozenset[str] | None = source.memo.get("global")
    if names is None:
        text = source.text if "global " in source.text else ""
        lists = (match[1].replace(",", " ").split() for match in _GLOBAL_STATEMENT.finditer(text))
        names = source.memo["global"] = frozenset(name for each in lists for name in each)
    return names


def define_class(m: Machine, node: cst.ClassDef) -> Class:
    bases = []
    for base in node.bases:
        generic = base.value
        bases.append(
            expressions.evaluate(m, generic.value if type(generic) is cst.Subscript else generic)
        )
    cls = Class(node, m.scope, m.trail.store(), bases)
    if cls.source is m.checked:
        m.definitions.setdefault(node, cls)
    return cls


def class_member(m: Machine, cls: Class, name: str, after: Class | None = None) -> Value | None:
    lineage = cls.lineage
    if after is not None:
        lineage = lineage[lineage.index(after) + 1 :] if after in lineage else after.lineage[1:]
    for ancestor in lineage:
        value = ancestor.scope.store.get(name) or _on_demand(m, ancestor.scope, name)
        if value is not None:
            return resolve(m, value) if type(value) is Import else value
    return None
